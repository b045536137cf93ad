"""Translates the operators that combine values along axes, and the losses."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .. import place
from ..graph import STOP_GRADIENT, Graph, Value
from .table import OPERATORS, translates

Axes = Sequence[int] | int | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """PyTorch means all axes by None and by the empty list."""
    listed = [axes] if isinstance(axes, int) else axes or range(x.rank)
    return [axis % x.rank for axis in listed if x.rank]


def _along(g: Graph, op: str, values: str, x: Value, axes: Axes) -> str:
    """Reduces values that have the shape of x. The reduced axes stay, with length 1."""
    return g(op, values, g.ints(_axes(x, axes))) if x.rank else values


def _reduce(
    op: str, g: Graph, out: Tensor, x: Value, axes: Axes = None, *_: object, **_more: object
) -> str:
    if out.dtype in (torch.bool, torch.uint8):  # ONNX Runtime reduces no such type.
        flags = g.cast(g.typed(x, out.dtype), torch.float32)
        return g.reshape(g.cast(_along(g, op, flags, x, axes), out.dtype), out.shape)
    return g.reshape(_along(g, op, g.typed(x, out.dtype), x, axes), out.shape)


def _position(op: str, g: Graph, out: Tensor, x: Value, axis: int | None = None, *_: object) -> str:
    values = g.typed(x, torch.float32)
    if axis is None or not x.rank:
        values, axis = g.reshape(values, [-1]), 0
    return g.reshape(g(op, values, axis=axis), out.shape)


def _extreme(
    kind: str, g: Graph, out: Sequence[Tensor], x: Value, axis: int | None = None, *_: object
) -> str | list[str]:
    """Along an axis, the first of the values that tie takes the whole gradient."""
    if axis is None:
        return _reduce("Reduce" + kind, g, out, x)
    positions = g("Arg" + kind, g.typed(x, torch.float32), axis=axis)
    values = g("GatherElements", x, positions, axis=axis)
    return [g.reshape(values, out[0].shape), g.reshape(positions, out[0].shape)]


OPERATORS.update(
    sum=partial(_reduce, "ReduceSum"),
    mean=partial(_reduce, "ReduceMean"),
    prod=partial(_reduce, "ReduceProd"),
    amax=partial(_reduce, "ReduceMax"),
    amin=partial(_reduce, "ReduceMin"),
    any=partial(_reduce, "ReduceMax"),
    all=partial(_reduce, "ReduceMin"),
    logsumexp=partial(_reduce, "ReduceLogSumExp"),
    argmax=partial(_position, "ArgMax"),
    argmin=partial(_position, "ArgMin"),
    max=partial(_extreme, "Max"),
    min=partial(_extreme, "Min"),
    _softmax=lambda g, _, x, axis, *_more: g("Softmax", x, axis=axis),
    _log_softmax=lambda g, _, x, axis, *_more: g("LogSoftmax", x, axis=axis),
)


@translates("topk")
def top(
    g: Graph, _: object, x: Value, count: int, axis: int = -1, largest: bool = True, *_more: object
) -> list[str]:
    if count > 1024:
        raise place.refusal(f"sorts {count} values, and the limit is 1,024")
    values = g.typed(x, torch.float32)
    positions = g.several(2, "TopK", values, g.ints([count]), axis=axis, largest=int(largest))[1]
    return [g("GatherElements", x, positions, axis=axis), positions]


@translates("sort")
def sort(
    g: Graph, out: object, x: Value, axis: int = -1, reverse: bool = False, **options: int
) -> list[str]:
    axis, reverse = options.get("dim", axis), bool(options.get("descending", reverse))
    return top(g, out, x, x.shape[axis], axis, reverse)


@translates("cumsum")
def running_sum(g: Graph, out: Tensor, x: Value, axis: int, **_: object) -> str:
    return g("CumSum", g.typed(x, out.dtype), g.typed(axis, torch.int64))


@translates("_safe_softmax")
def safe_softmax(g: Graph, out: Tensor, x: Value, axis: int, *_: object, **_more: object) -> str:
    """A row that is masked in full gives zeros."""
    zero, hidden = g.typed(0, out.dtype), g.typed(-math.inf, out.dtype)
    is_masked = g("Equal", _along(g, "ReduceMax", x.name, x, axis), hidden)
    return g("Where", is_masked, zero, g("Softmax", g("Where", is_masked, zero, x), axis=axis))


def _spread(
    is_root: bool,
    g: Graph,
    out: Tensor | Sequence[Tensor],
    x: Value,
    axes: Axes = None,
    correction: float | None = None,
    **_: object,
) -> list[str]:
    """Returns the variance or the standard deviation, and then the mean."""
    shape = out.shape if isinstance(out, Tensor) else out[0].shape
    mean = _along(g, "ReduceMean", x.name, x, axes)
    count = x.tensor.numel() / math.prod(shape) - (1 if correction is None else correction)
    total = _along(g, "ReduceL2" if is_root else "ReduceSumSquare", g("Sub", x, mean), x, axes)
    spread = g("Div", total, g.typed(math.sqrt(count) if is_root else count, x.dtype))
    return [g.reshape(spread, shape), g.reshape(mean, shape)]


translates("var", "var_mean")(partial(_spread, False))
translates("std", "std_mean")(partial(_spread, True))


@translates("linalg_vector_norm")
def norm(
    g: Graph,
    out: Tensor,
    x: Value,
    order: float = 2,
    axes: Axes = None,
    *_: object,
    **_dtype: object,
) -> str:
    if order in (1, 2):
        return _reduce(f"ReduceL{int(order)}", g, out, x, axes)
    if order == 0:
        counted = g.cast(g.cast(x, torch.bool), out.dtype)
        return g.reshape(_along(g, "ReduceSum", counted, x, axes), out.shape)
    if math.isinf(order):
        op = "ReduceMax" if order > 0 else "ReduceMin"
        return g.reshape(_along(g, op, g("Abs", x), x, axes), out.shape)
    total = _along(g, "ReduceSum", g("Pow", g("Abs", x), g.typed(order, out.dtype)), x, axes)
    return g.reshape(g("Pow", total, g.typed(1 / order, out.dtype)), out.shape)


_REDUCTIONS = ["none", "mean", "sum"]


@translates("nll_loss_forward", "nll_loss2d_forward")
def negative_log_likelihood(
    g: Graph,
    out: Sequence[Tensor],
    x: Value,
    labels: Value,
    weights: Value | None,
    reduction: int,
    ignored: int,
) -> str:
    rows = (x.name, g.typed(labels, torch.int64))
    if x.rank == 1:
        rows = (g.reshape(x, [1, -1]), g.reshape(rows[1], [1]))
    options = {"reduction": "sum" if reduction else "none", "ignore_index": ignored}
    loss = g("NegativeLogLikelihoodLoss", *rows, weights or "", **options)
    if _REDUCTIONS[reduction] == "mean":
        # If all labels are ignored, PyTorch gives the loss NaN and the gradient 0, and trains on.
        # NaN would end the job, so the loss is 0 here.
        zero, one = g.typed(0, x.dtype), g.typed(1, x.dtype)
        is_ignored = g("Equal", rows[1], g.typed(ignored, torch.int64))
        classes = g("Where", is_ignored, g.typed(0, torch.int64), rows[1])
        each = g("Where", is_ignored, zero, g("Gather", weights, classes) if weights else one)
        total = g("ReduceSum", each, keepdims=0)
        loss = g("Div", loss, g("Where", g("Equal", total, zero), one, total))
    return g.reshape(loss, out[0].shape)


@translates("binary_cross_entropy")
def binary_cross_entropy(
    g: Graph,
    out: Tensor,
    chances: Value,
    labels: Value,
    weights: Value | None = None,
    reduction: int = 1,
) -> str:
    """As in PyTorch, a chance of exactly 0 or 1 gives a finite loss."""
    zero, one, floor = (g.typed(number, out.dtype) for number in (0, 1, -100))

    def term(label: str, chance: str) -> str:
        possible = g("Less", zero, chance)
        log = g("Log", g("Where", possible, chance, one))
        return g("Mul", label, g("Where", possible, log, floor))

    for x in (chances, labels):
        g.forbid(g("Or", g("Less", x, zero), g("Less", one, x)), "a chance outside 0 to 1")
    fixed = g(STOP_GRADIENT, chances) if torch.is_grad_enabled() else chances.name
    rest = g("Sub", one, fixed)
    losses = g("Neg", g("Add", term(labels.name, fixed), term(g("Sub", one, labels), rest)))
    if torch.is_grad_enabled():  # PyTorch bounds the gradient of a chance near 0 or 1.
        divisor = g("Max", g("Mul", fixed, rest), g.typed(1e-12, out.dtype))
        slope = g(STOP_GRADIENT, g("Div", g("Sub", fixed, labels), divisor))
        losses = g("Add", losses, g("Mul", g("Sub", chances, fixed), slope))
    losses = g("Mul", losses, weights) if weights else losses
    if _REDUCTIONS[reduction] == "none":
        return losses
    return g("Reduce" + _REDUCTIONS[reduction].title(), losses, keepdims=0)
