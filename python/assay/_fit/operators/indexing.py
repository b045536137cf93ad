"""Translates the operators that pick, place and rearrange values."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .. import place
from ..graph import STOP_GRADIENT, Graph, Operand, Value
from .elementwise import where
from .table import OPERATORS, translates

OPERATORS.update(
    tril=lambda g, _, x, diagonal=0: g("Trilu", x, g.typed(diagonal, torch.int64), upper=0),
    triu=lambda g, _, x, diagonal=0: g("Trilu", x, g.typed(diagonal, torch.int64), upper=1),
)


def _from_the_start(g: Graph, index: Value) -> Value:
    """ONNX counts a negative index from the end, where most operators of PyTorch refuse it."""
    if not index.is_constant:
        g.forbid(g("Less", index, g.typed(0, index.dtype)), "a negative index")
    return index


@translates("gather")
def gather(g: Graph, _: Tensor, x: Value, axis: int, index: Value, **_more: object) -> str:
    return g("GatherElements", x, _from_the_start(g, index), axis=axis)


@translates("cat")
def concatenate(g: Graph, out: Tensor, parts: Sequence[Value], axis: int = 0) -> str:
    return g("Concat", *(g.typed(x, out.dtype) for x in parts if 0 not in x.shape), axis=axis)


@translates("stack")
def stack(g: Graph, out: Tensor, parts: Sequence[Value], axis: int = 0) -> str:
    shape = list(out.shape)
    shape[axis] = 1
    return g("Concat", *(g.reshape(g.typed(x, out.dtype), shape) for x in parts), axis=axis)


@translates("repeat")
def repeat(g: Graph, _: Tensor, x: Value, times: Sequence[int]) -> str:
    return g("Tile", g.reshape(x, [1] * (len(times) - x.rank) + x.shape), g.ints(times))


@translates("flip")
def flip(g: Graph, _: Tensor, x: Value, axes: Sequence[int]) -> str:
    backward, past_the_start = g.ints([-1] * len(axes)), g.ints([-(1 << 62)] * len(axes))
    return g("Slice", x, backward, past_the_start, g.ints(axes), backward)


@translates("constant_pad_nd")
def pad(g: Graph, out: Tensor, x: Value, pads: Sequence[int], value: float = 0) -> str:
    axes = g.ints(x.rank - 1 - i for i in range(len(pads) // 2))
    return g("Pad", x, g.ints([*pads[::2], *pads[1::2]]), g.typed(value, out.dtype), axes)


@translates("index_select")
def index_select(g: Graph, out: Tensor, x: Value, axis: int, index: Value) -> str:
    return g.reshape(g("Gather", x, _from_the_start(g, index), axis=axis), out.shape)


@translates("embedding")
def embedding(
    g: Graph,
    _: Tensor,
    table: Value,
    ids: Value,
    padding: int = -1,
    scale_by_frequency: bool = False,
    *_more: object,
) -> str:
    """The row that padding_idx names is read like any other, and gets no gradient."""
    if scale_by_frequency:
        raise place.refusal("sets scale_grad_by_freq, which Assay lacks")
    rows = g("Gather", table, _from_the_start(g, ids))
    if padding < 0 or not torch.is_grad_enabled():
        return rows
    is_padding = g.reshape(g("Equal", ids, g.typed(padding, ids.dtype)), [*ids.shape, 1])
    return g("Where", is_padding, g(STOP_GRADIENT, rows), rows)


def _scatter(
    reduction: str, g: Graph, out: Tensor, x: Value, axis: int, index: Value, source: Operand,
    reduce: str | None = None,
) -> str:  # fmt: skip
    if reduce not in (None, "add"):
        raise place.refusal(f"scatters with reduce={reduce!r}, which Assay lacks")
    values = g.typed(source, out.dtype)
    if isinstance(source, Value):
        values = g("Slice", values, g.ints([0] * index.rank), g.ints(index.shape))
    else:
        values = g.expand(values, index.shape)
    index = _from_the_start(g, index)
    return g("ScatterElements", x, index, values, axis=axis, reduction=reduce or reduction)


OPERATORS.update(scatter=partial(_scatter, "none"), scatter_add=partial(_scatter, "add"))


class _Selection:
    """The places that x[indices] picks, for a list of tensors and Nones."""

    def __init__(self, g: Graph, x: Value, indices: Sequence[Value | None]) -> None:
        listed: list[Value | None] = []
        for index in indices:
            if index is None or index.dtype not in (torch.bool, torch.uint8):
                listed.append(index)
            elif index.is_constant:
                positions = index.tensor.nonzero().unbind(1)
                listed += [Value(g.constant(each), each, is_constant=True) for each in positions]
            else:
                raise place.refusal(
                    "selects values with a mask, so a shape depends on the data; "
                    "multiply by the mask, or use torch.where"
                )
        self.indices = [index for index in listed if index is not None]
        self.axes = [axis for axis, index in enumerate(listed) if index is not None]
        others = [axis for axis in range(x.rank) if axis not in self.axes]
        # ONNX picks along the leading axes, so x is first brought into this order.
        self.order = self.axes + others
        self.shape = list(torch.broadcast_shapes(*(index.shape for index in self.indices)))
        # PyTorch leaves the picked axes in place if they are neighbours. This is its order of them.
        before = self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0
        picked, rank = len(self.shape), len(self.shape) + len(others)
        self.placed = [*range(picked, picked + before), *range(picked)]
        self.placed += range(picked + before, rank)
        self.picked_shape = self.shape + [x.shape[axis] for axis in others]

    def coordinates(self, g: Graph) -> str:
        whole = (g.expand(g.typed(index, torch.int64), self.shape) for index in self.indices)
        return g("Concat", *(g.reshape(index, [*self.shape, 1]) for index in whole), axis=-1)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


@translates("index", "_unsafe_index")
def pick(g: Graph, _: Tensor, x: Value, indices: Sequence[Value | None]) -> str:
    s = _Selection(g, x, indices)
    if len(s.axes) == 1:
        return g("Gather", x, s.indices[0], axis=s.axes[0])
    return g.transpose(g("GatherND", g.transpose(x, s.order), s.coordinates(g)), s.placed)


@translates("index_put", "_index_put_impl", "_unsafe_index_put")
def put(
    g: Graph,
    out: Tensor,
    x: Value,
    indices: Sequence[Value | None],
    values: Value,
    accumulate: bool = False,
    *_: object,
) -> str:
    mask = indices[-1]
    is_fill = math.prod(values.shape) == 1 and not accumulate and not any(indices[:-1])
    if is_fill and mask and mask.dtype == torch.bool:
        shape = mask.shape + [1] * (x.rank - mask.rank - len(indices) + 1)
        return where(g, out, Value(g.reshape(mask, shape), mask.tensor, False), values, x)
    s = _Selection(g, x, indices)
    shape = [s.picked_shape[axis] for axis in s.placed]
    whole = g.reshape(g.expand(g.typed(values, out.dtype), shape), shape)
    updates, reduction = g.transpose(whole, _inverse(s.placed)), "add" if accumulate else "none"
    y = g("ScatterND", g.transpose(x, s.order), s.coordinates(g), updates, reduction=reduction)
    return g.transpose(y, _inverse(s.order))
