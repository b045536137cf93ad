"""Turns reads and writes of PyTorch's views into nodes.

A view is a shape, strides and an offset within the memory of another tensor, its base. Working
from those numbers covers every operator that makes a view, and every change in place.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from . import place
from .graph import Graph


@dataclass(frozen=True)
class Layout:
    """Where a tensor's values lie in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Tensor) -> "Layout":
        return Layout(tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset())

    @property
    def axes(self) -> list[int]:
        """The axes along which the values differ, from the outermost in memory to the innermost."""
        moving = [i for i, length in enumerate(self.shape) if length > 1 and self.strides[i]]
        return sorted(moving, key=lambda axis: -self.strides[axis])

    @property
    def runs(self) -> list[tuple[int, int]]:
        """The length and the stride of each of those axes."""
        return [(self.shape[axis], self.strides[axis]) for axis in self.axes]

    @property
    def end(self) -> int:
        return self.offset + _span(self.runs)

    @property
    def is_dense(self) -> bool:
        return _span(self.runs) == math.prod(self.shape) and not _overlaps(self.runs)


def _span(runs: list[tuple[int, int]]) -> int:
    return 1 + sum((length - 1) * stride for length, stride in runs)


def _overlaps(runs: list[tuple[int, int]]) -> bool:
    return any(_span(runs[i + 1 :]) > stride for i, (_, stride) in enumerate(runs))


@dataclass(frozen=True)
class _Cut:
    """One step from a base toward a view: a reshape, and then a slice along one axis.

    The slice may reach past the end of the axis, in which case no value there is used.
    """

    shape: tuple[int, ...]
    axis: int
    start: int
    end: int

    def take(self, g: Graph, x: str) -> str:
        x, spare = g.reshape(x, self.shape), self.end - self.shape[self.axis]
        if spare > 0:
            x = g("Pad", x, g.ints([0, spare]), "", g.ints([self.axis]))
        return g.slice(x, self.axis, self.start, self.end)

    def put(self, g: Graph, x: str, part: str) -> str:
        """Returns x with a part in place of what take would return."""
        x, length = g.reshape(x, self.shape), self.shape[self.axis]
        shape = [*self.shape[: self.axis], self.end - self.start, *self.shape[self.axis + 1 :]]
        pieces = [g.reshape(part, shape)]
        if self.end > length:
            pieces = [g.slice(pieces[0], self.axis, 0, length - self.start)]
        if self.start > 0:
            pieces.insert(0, g.slice(x, self.axis, 0, self.start))
        if self.end < length:
            pieces.append(g.slice(x, self.axis, self.end, length))
        return g("Concat", *pieces, axis=self.axis)


def _cuts(base: Layout, view: Layout) -> list[_Cut]:
    """Returns the steps that leave only the view's values, in the order of their memory."""
    cuts, offset, room = [], view.offset - base.offset, math.prod(base.shape)
    outer: tuple[int, ...] = ()
    runs = view.runs
    for i, (length, stride) in enumerate(runs):
        if room % stride == 0 and offset % stride + _span(runs[i + 1 :]) <= stride:
            first = offset // stride
            cuts.append(_Cut((*outer, room // stride, stride), i, first, first + length))
            offset %= stride
        else:
            cuts.append(_Cut((*outer, room), i, offset, offset + length * stride))
            offset = 0
        outer, room = (*outer, length), stride
    cuts.append(_Cut((*outer, room), len(runs), offset, offset + 1))
    return [cut for cut in cuts if (cut.start, cut.end) != (0, cut.shape[cut.axis])]


def _to_memory_order(g: Graph, x: str, layout: Layout) -> str:
    if layout.axes == sorted(layout.axes):
        return x
    others = [axis for axis in range(len(layout.shape)) if axis not in layout.axes]
    return g.transpose(x, layout.axes + others)


def _from_memory_order(g: Graph, x: str, layout: Layout) -> str:
    axes = layout.axes
    if axes != sorted(axes):
        x = g.reshape(x, [length for length, _ in layout.runs])
        x = g.transpose(x, [axes.index(axis) for axis in sorted(axes)])
    distinct = tuple(length if i in axes else 1 for i, length in enumerate(layout.shape))
    if axes == sorted(axes) or len(axes) < len(distinct):
        x = g.reshape(x, distinct)
    return x if distinct == layout.shape else g.expand(x, layout.shape)


def read(g: Graph, x: str, base: Layout, view: Layout) -> str:
    """Returns the values of a view, given the values x of its base."""
    if view == base:
        return x
    if view.offset == base.offset and len(view.shape) == len(base.shape):
        base_axes, view_axes = (list(zip(v.shape, v.strides, strict=True)) for v in (base, view))
        if sorted(base_axes) == sorted(view_axes) and len(set(base_axes)) == len(base_axes):
            return g.transpose(x, [base_axes.index(axis) for axis in view_axes])
    x = _to_memory_order(g, x, base)
    if _overlaps(view.runs):  # as in the windows of Tensor.unfold
        size = math.prod(base.shape)
        if size > 1 << 24:
            raise place.refusal("takes overlapping windows of a tensor of over 2^24 values")
        places = torch.arange(size).as_strided(view.shape, view.strides, view.offset - base.offset)
        return g("Gather", g.reshape(x, [size]), g.constant(places))
    for cut in _cuts(base, view):
        x = cut.take(g, x)
    return _from_memory_order(g, x, view)


def write(g: Graph, x: str, base: Layout, view: Layout, part: str) -> str:
    """Returns the values of a base, which were x, after a part has been written to a view of it."""
    if view == base:
        return part
    if _overlaps(view.runs) or math.prod(length for length, _ in view.runs) < math.prod(view.shape):
        raise place.refusal("writes to a view whose values share memory")
    cuts, wholes = _cuts(base, view), [_to_memory_order(g, x, base)]
    for cut in cuts:
        wholes.append(cut.take(g, wholes[-1]))
    part = _to_memory_order(g, part, view)
    for cut, whole in reversed(list(zip(cuts, wholes, strict=False))):
        part = cut.put(g, whole, part)
    return _from_memory_order(g, part, base)
