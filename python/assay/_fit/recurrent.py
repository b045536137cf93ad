"""Records recurrent layers as one node each, on padded or on packed sequences."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .tracer import Tracer

# Each entry gives ONNX's operator, the order in which it takes PyTorch's gates, and its attributes.
_KINDS: dict[object, tuple[str, list[int], dict[str, Any]]] = {
    torch.lstm: ("LSTM", [0, 3, 1, 2], {}),
    torch.gru: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    torch.rnn_tanh: ("RNN", [0], {}),
}


class Recurrent:
    """Keeps the padded form of each packed sequence, whose own data nothing else may read."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        # The sequences with time first, and their lengths, by the id of the packed data.
        self._packed: dict[int, tuple[Tensor, Tensor]] = {}

    def record(self, func: Any, args: Sequence[Any]) -> tuple[Tensor, ...] | None:
        """Returns the results of a call, or None if it is not one for this class."""
        if func is torch._pack_padded_sequence and self.tracer.is_traced(args[1]):
            x, lengths = args[0].transpose(0, 1) if args[2] else args[0], args[1]
            self.tracer.forbid((lengths < 1) | (lengths > len(x)), "a length out of range")
            # With one batch size, pad_packed_sequence asks for one step unless it has total_length.
            return self._pack(x, lengths), torch.tensor([len(lengths)])
        if func is torch._pad_packed_sequence and id(args[0]) in self._packed:
            return self._pad(args[0], *args[2:])
        if func not in _KINDS:
            return None
        is_packed = id(args[0]) in self._packed
        if not is_packed and not isinstance(args[3], bool):
            return None
        states = args[1 + is_packed] if func is torch.lstm else [args[1 + is_packed]]
        if len({state.shape for state in states}) > 1:  # The LSTM has a projection.
            return None
        if not is_packed:
            return self._layers(func, args[0], None, states, *args[2:])
        x, lengths = self._packed[id(args[0])]
        x, *finals = self._layers(func, x, lengths, states, *args[3:])
        return self._pack(x, lengths), *finals

    def _unreadable(self, like: Tensor) -> Tensor:
        with self.tracer.paused():
            blank = torch.zeros(like.shape, dtype=like.dtype)
            self.tracer.define(blank, None)
        return blank

    def _pack(self, x: Tensor, lengths: Tensor) -> Tensor:
        data = self._unreadable(x[0])
        self._packed[id(data)] = x, lengths
        return data

    def _pad(
        self, data: Tensor, batch_first: bool, padding: float, steps: int
    ) -> tuple[Tensor, Tensor]:
        x, lengths = self._packed[id(data)]
        if steps == 1 and len(x) > 1:  # The result is as long as the batch's longest sequence.
            return self._unreadable(x.transpose(0, 1) if batch_first else x), lengths
        if steps < len(x):
            self.tracer.forbid(lengths > steps, "a length beyond total_length")
        x = torch.cat([x, x.new_zeros(max(steps - len(x), 0), *x.shape[1:])])[:steps]
        is_over = torch.arange(steps).unsqueeze(1) >= lengths
        x = x.masked_fill(is_over.reshape(*is_over.shape, *[1] * (x.dim() - 2)), padding)
        return x.transpose(0, 1) if batch_first else x, lengths

    def _layers(
        self,
        func: Callable[..., Any],
        x: Tensor,
        lengths: Tensor | None,
        states: Sequence[Tensor],
        weights: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool = False,
    ) -> tuple[Tensor, ...]:
        """Records a recurrent network as one node for each layer, however long its sequences."""
        directions, each = 1 + bidirectional, len(weights) // layers
        x, finals = x.transpose(0, 1) if batch_first else x, []
        for layer in range(layers):
            x = functional.dropout(x, dropout if layer > 0 else 0, training)
            starts = [state[layer * directions :][:directions] for state in states]
            own = weights[layer * each :][:each]
            x, *ends = self._layer(func, x, lengths, starts, own, has_biases)
            finals.append(ends)
        return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))

    def _layer(
        self,
        func: Callable[..., Any],
        x: Tensor,
        lengths: Tensor | None,
        starts: Sequence[Tensor],
        weights: Sequence[Tensor],
        has_biases: bool,
    ) -> list[Tensor]:
        tracer, (op, gates, attributes) = self.tracer, _KINDS[func]
        directions, _, width = starts[0].shape
        ordered = [torch.cat([w.chunk(len(gates))[gate] for gate in gates]) for w in weights]
        each = len(weights) // directions
        stacked = [torch.stack(ordered[i::each]) for i in range(each)]
        operands = [x, *stacked[:2], torch.cat(stacked[2:], 1) if has_biases else None]
        operands += [None if lengths is None else lengths.int(), *starts]
        with tracer.paused():
            g, start = tracer.graph, starts if func is torch.lstm else starts[0]
            # The tracer needs only the results' shapes, so the lengths do not matter here.
            results = func(x, start, weights, has_biases, 1, 0.0, True, directions == 2, False)
            results = [result.clone() for result in results]
            names = g.several(
                len(results),
                op,
                *("" if operand is None else tracer.read(operand) for operand in operands),
                hidden_size=width,
                direction="bidirectional" if directions == 2 else "forward",
                **attributes,
            )
            names[0] = g.reshape(g.transpose(names[0], [0, 2, 1, 3]), results[0].shape)
            learns = any(tracer.learns(operand) for operand in operands if operand is not None)
            for result, name in zip(results, names, strict=True):
                tracer.define(result, name, learns=learns)
        return results
