"""Handles the functions of PyTorch that the tracer cannot see, or would see only in pieces."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .tracer import READS_A_VALUE, Tracer

_LEAVE_PYTORCH = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__}

# Each entry gives ONNX's operator, the order in which it takes PyTorch's gates, and its attributes.
_RECURRENT: dict[object, tuple[str, list[int], dict[str, Any]]] = {
    torch.lstm: ("LSTM", [0, 3, 1, 2], {}),
    torch.gru: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    torch.rnn_tanh: ("RNN", [0], {}),
}


class Functions(TorchFunctionMode):
    """Stands above autograd while a Tracer records."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _LEAVE_PYTORCH and self.tracer.is_traced(args[0]):
            raise self.tracer.refuse(READS_A_VALUE)
        if func is Tensor.register_hook:
            raise self.tracer.refuse("registers a hook on a gradient, which Assay would not run")
        if func is functional.one_hot and len(args) + len(kwargs) == 2:
            return self._one_hot(*args, **kwargs)
        if func is functional.embedding_bag and args[0].dim() == 2:
            return self._bag(*args, **kwargs)
        if func in _RECURRENT and isinstance(args[3], bool):  # The sequences are not packed.
            states = args[1] if func is torch.lstm else [args[1]]
            if len({state.shape for state in states}) == 1:  # The LSTM has no projection.
                return self._recurrent(func, args[0], states, *args[2:])
        return func(*args, **kwargs)

    def _one_hot(self, input: Tensor, num_classes: int) -> Tensor:
        """PyTorch's own one_hot reads the labels in Python, to check them."""
        if num_classes < 0:
            return functional.one_hot(input, num_classes)
        return (input.unsqueeze(-1) == torch.arange(num_classes)).long()

    def _bag(self, ids: Tensor, table: Tensor, **options: Any) -> Tensor:
        """Records an EmbeddingBag whose bags are the rows of ids."""
        lookup = ("padding_idx", "max_norm", "norm_type", "scale_grad_by_freq")
        rows = functional.embedding(ids, table, **{key: options[key] for key in lookup})
        padding = options["padding_idx"]
        kept = (ids != (-1 if padding is None else padding % len(table))).unsqueeze(2)
        if options["per_sample_weights"] is not None:
            rows = rows * options["per_sample_weights"].unsqueeze(2)
        if options["mode"] == "max":
            return rows.where(kept, -torch.inf).max(1).values.where(kept.any(1), 0)
        total = rows.where(kept, 0).sum(1)
        return total if options["mode"] == "sum" else total / kept.sum(1).clamp(min=1)

    def _recurrent(
        self,
        func: Callable[..., Any],
        x: Tensor,
        states: Sequence[Tensor],
        weights: Sequence[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        """Records a recurrent network as one node for each layer, however long its sequences."""
        directions, each = 1 + bidirectional, len(weights) // layers
        x, finals = x.transpose(0, 1) if batch_first else x, []
        for layer in range(layers):
            x = functional.dropout(x, dropout if layer > 0 else 0, training)
            starts = [state[layer * directions :][:directions] for state in states]
            x, *ends = self._layer(func, x, starts, weights[layer * each :][:each], has_biases)
            finals.append(ends)
        return x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))

    def _layer(
        self,
        func: Callable[..., Any],
        x: Tensor,
        starts: Sequence[Tensor],
        weights: Sequence[Tensor],
        has_biases: bool,
    ) -> list[Tensor]:
        tracer, (op, gates, attributes) = self.tracer, _RECURRENT[func]
        directions, _, width = starts[0].shape
        ordered = [torch.cat([w.chunk(len(gates))[gate] for gate in gates]) for w in weights]
        each = len(weights) // directions
        stacked = [torch.stack(ordered[i::each]) for i in range(each)]
        operands = [x, *stacked[:2], torch.cat(stacked[2:], 1) if has_biases else None, None]
        operands += starts
        with tracer.paused():
            g, start = tracer.graph, starts if func is torch.lstm else starts[0]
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
