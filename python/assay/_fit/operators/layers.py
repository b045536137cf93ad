"""Translates products, convolutions, pooling, resampling and normalisation."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .. import place
from ..graph import Graph, Value
from .elementwise import scale
from .table import OPERATORS, translates

translates("bmm", "mv", "dot")(lambda g, _, a, b: g("MatMul", a, b))


def _gemm(g: Graph, a: Value, b: Value, *bias: Value, **factors: float) -> str:
    """Reads a transposed operand where it lies, as every linear layer has one."""
    operands, flags = [], {}
    for flag, x in (("transA", a), ("transB", b)):
        maker = g.makers.get(x.name)
        is_transposed = maker is not None and maker.op == "Transpose"
        operands.append(maker.inputs[0] if maker and is_transposed else x.name)
        flags[flag] = int(is_transposed)
    return g("Gemm", *operands, *bias, **flags, **{k: float(v) for k, v in factors.items()})


OPERATORS.update(
    mm=lambda g, _, a, b: _gemm(g, a, b),
    addmm=lambda g, _, bias, a, b, **factors: _gemm(g, a, b, bias, **factors),
)


@translates("baddbmm")
def batched_product(
    g: Graph, out: Tensor, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1
) -> str:
    product = scale(g, out, g("MatMul", a, b), alpha)
    return g("Add", product, scale(g, out, bias.name, beta)) if beta else product


def _each(values: Sequence[int] | int, axes: int) -> list[int]:
    """PyTorch lets one number stand for all the axes of a window."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * (axes // len(listed))


@translates("convolution")
def convolution(
    g: Graph,
    _: Tensor,
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    output_pads: Sequence[int],
    groups: int,
) -> str:
    axes, operands = x.rank - 2, (x, weights, bias or "")
    window = {
        "strides": _each(strides, axes),
        "pads": 2 * _each(pads, axes),
        "dilations": _each(dilations, axes),
        "group": groups,
    }
    if is_transposed:
        return g("ConvTranspose", *operands, output_padding=_each(output_pads, axes), **window)
    return g("Conv", *operands, **window)


def _pool(
    op: str,
    axes: int,
    g: Graph,
    out: Tensor,
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int] | int,
    **attributes: object,
) -> str:
    images = x.name if x.rank == axes + 2 else g.reshape(x, [1, *x.shape])
    window = {"kernel_shape": _each(kernel, axes), "strides": _each(strides or kernel, axes)}
    y = g(op, images, pads=2 * _each(pads, axes), **window, **attributes)
    return y if x.rank == axes + 2 else g.reshape(y, out.shape)


def _max_pool(
    axes: int,
    g: Graph,
    out: Sequence[Tensor],
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] | int = 0,
    dilations: Sequence[int] | int = 1,
    ceil: bool = False,
) -> str:
    more = {"dilations": _each(dilations, axes), "ceil_mode": int(ceil)}
    return _pool("MaxPool", axes, g, out[0], x, kernel, strides, pads, **more)


def _average_pool(
    axes: int,
    g: Graph,
    out: Tensor,
    x: Value,
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    pads: Sequence[int] | int = 0,
    ceil: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> str:
    if divisor is not None:
        raise place.refusal("sets divisor_override, which Assay lacks")
    more = {"count_include_pad": int(counts_padding), "ceil_mode": int(ceil)}
    return _pool("AveragePool", axes, g, out, x, kernel, strides, pads, **more)


def _adaptive_max_pool(g: Graph, out: Sequence[Tensor], x: Value, size: Sequence[int]) -> str:
    lengths = list(zip(x.shape[-len(size) :], size, strict=True))
    if any(length % count for length, count in lengths):
        raise place.refusal("pools adaptively to a size that does not divide that of its input")
    return _max_pool(len(size), g, out, x, [length // count for length, count in lengths])


def _resample(name: str, axes: int, g: Graph, out: Tensor, x: Value, *settings: object) -> str:
    """Translates an operator that takes weighted means of its input, along one axis at a time.

    The weights are found by running the operator itself on each position of an axis.
    """
    y = x.name
    for axis in range(x.rank - axes, x.rank):
        length, inner = x.shape[axis], x.rank - 1 - axis
        if "pad" in name or "nearest" in name:  # These only pick, so one run shows what they pick.
            places = torch.arange(length, dtype=torch.float32).reshape(length, *[1] * inner)
            picked = getattr(torch.ops.aten, name)(places.expand(1, 1, *x.shape[-axes:]), *settings)
            picked = picked.movedim(-1 - inner, 0).flatten(1)[:, 0]
            y = g("Gather", y, g.constant(picked.long()), axis=axis)
            continue
        if length * max(math.prod(shape[-axes:]) for shape in (x.shape, out.shape)) > 1 << 29:
            raise place.refusal(f"calls {name} on a larger tensor than Assay can resample")
        shape = [length, *[1] * (axes - inner), length, *[1] * inner]
        probes = torch.eye(length).reshape(shape).expand(length, 1, *x.shape[-axes:])
        answers = getattr(torch.ops.aten, name)(probes.contiguous(), *settings)
        weights = answers.movedim(-1 - inner, 1).flatten(2)[:, :, 0]
        if weights.count_nonzero(0).max() == 1:
            y = g("Gather", y, g.constant(weights.argmax(0)), axis=axis)
        else:
            swap = list(range(x.rank))
            swap[axis], swap[-1] = swap[-1], axis
            y = g("MatMul", g.transpose(y, swap), g.constant(weights.to(out.dtype)))
            y = g.transpose(y, swap)
    return y


for _axes in (2, 3):
    OPERATORS[f"max_pool{_axes}d_with_indices"] = partial(_max_pool, _axes)
    OPERATORS[f"avg_pool{_axes}d"] = partial(_average_pool, _axes)
    OPERATORS[f"adaptive_max_pool{_axes}d"] = _adaptive_max_pool
for _axes, _smooth in enumerate((["linear"], ["bilinear", "bicubic"], ["trilinear"]), 1):
    _names = ["upsample_nearest", "_upsample_nearest_exact", "_adaptive_avg_pool"]
    _names += ["reflection_pad", "replication_pad", *(f"upsample_{mode}" for mode in _smooth)]
    for _name in _names:
        OPERATORS[f"{_name}{_axes}d"] = partial(_resample, f"{_name}{_axes}d", _axes)


def _or_filled(g: Graph, x: Value | None, shape: Sequence[int], number: float) -> str:
    return x.name if x else g.constant(torch.full(shape, number))


def _by_channel(g: Graph, y: str, x: Value, weights: Value | None, bias: Value | None) -> str:
    shape = [x.shape[1], *[1] * (x.rank - 2)]
    y = g("Mul", y, g.reshape(weights, shape)) if weights else y
    return g("Add", y, g.reshape(bias, shape)) if bias else y


def _standardized(g: Graph, values: str, axes: Sequence[int], like: Value, eps: float) -> str:
    centred = g("Sub", values, g("ReduceMean", values, g.ints(axes)))
    variance = g("ReduceMean", g("Mul", centred, centred), g.ints(axes))
    deviation = g("Sqrt", g("Add", variance, g.typed(eps, like.dtype)))
    return g("Mul", centred, g("Reciprocal", deviation))


@translates("native_batch_norm")
def batch_norm(
    g: Graph,
    _: Sequence[Tensor],
    x: Value,
    weights: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> str:
    if mean is None or variance is None:
        y = _standardized(g, x.name, [0, *range(2, x.rank)], x, eps)
        return _by_channel(g, y, x, weights, bias)
    factors = _or_filled(g, weights, mean.shape, 1.0), _or_filled(g, bias, mean.shape, 0.0)
    y = g("BatchNormalization", x, *factors, mean, variance, epsilon=eps, momentum=1.0 - momentum)
    if training:
        g.effects.append(y)
    return y


@translates("native_layer_norm")
def layer_norm(
    g: Graph,
    _: Sequence[Tensor],
    x: Value,
    shape: Sequence[int],
    weights: Value | None,
    bias: Value | None,
    eps: float,
) -> str:
    factors = _or_filled(g, weights, shape, 1.0), bias or ""
    return g("LayerNormalization", x, *factors, axis=-len(shape), epsilon=eps)


@translates("native_group_norm")
def group_norm(
    g: Graph,
    _: Sequence[Tensor],
    x: Value,
    weights: Value | None,
    bias: Value | None,
    rows: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> str:
    grouped = g.reshape(x, [rows, groups, channels // groups * pixels])
    y = g.reshape(_standardized(g, grouped, [2], x, eps), x.shape)
    return _by_channel(g, y, x, weights, bias)
