"""Translates the operators that work on each value by itself."""

import math
from functools import partial

import torch
from torch import Tensor

from .. import place
from ..graph import Graph, Operand, Value
from .table import OPERATORS, translates


def _direct(op: str, g: Graph, out: Tensor, *operands: Operand) -> str:
    return g(op, *(g.typed(x, out.dtype) for x in operands))


def _compare(op: str, g: Graph, _: Tensor, a: Value, b: Operand) -> str:
    common = torch.result_type(a.tensor, b.tensor if isinstance(b, Value) else b)
    common = torch.int64 if common == torch.bool else common
    return g(op, g.typed(a, common), g.typed(b, common))


def _logical(op: str, g: Graph, out: Tensor, *operands: Operand) -> str:
    if out.dtype != torch.bool:
        raise place.refusal("works on the bits of whole numbers, which Assay does not")
    return _direct(op, g, out, *operands)


for _op in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "HardSwish", "Log", "Mish", "Neg"):
    OPERATORS[_op.lower()] = partial(_direct, _op)
for _op in ("Reciprocal", "Relu", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh"):
    OPERATORS[_op.lower()] = partial(_direct, _op)
for _op in ("And", "Or", "Xor", "Not"):
    translates(f"logical_{_op.lower()}", f"bitwise_{_op.lower()}")(partial(_logical, _op))
OPERATORS.update(
    sgn=partial(_direct, "Sign"),
    _prelu_kernel=partial(_direct, "PRelu"),
    eq=partial(_compare, "Equal"),
    lt=partial(_compare, "Less"),
    le=partial(_compare, "LessOrEqual"),
    gt=partial(_compare, "Greater"),
    ge=partial(_compare, "GreaterOrEqual"),
    ne=lambda g, out, a, b: g("Not", _compare("Equal", g, out, a, b)),
    isnan=lambda g, _, x: g("IsNaN", x),
    isinf=lambda g, _, x: g("IsInf", x),
    rsqrt=lambda g, out, x: g("Reciprocal", _direct("Sqrt", g, out, x)),
    silu=lambda g, _, x: g("Mul", x, g("Sigmoid", x)),
    gelu=lambda g, _, x, approximate="none": g("Gelu", x, approximate=approximate),
    hardsigmoid=lambda g, _, x: g("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    leaky_relu=lambda g, _, x, slope=0.01: g("LeakyRelu", x, alpha=float(slope)),
    log_sigmoid_forward=lambda g, _, x: g("Neg", g("Softplus", g("Neg", x))),
    log2=lambda g, out, x: scale(g, out, _direct("Log", g, out, x), 1 / math.log(2)),
    log10=lambda g, out, x: scale(g, out, _direct("Log", g, out, x), 1 / math.log(10)),
    tan=lambda g, out, x: g("Div", _direct("Sin", g, out, x), _direct("Cos", g, out, x)),
    fmod=lambda g, out, a, b: g("Mod", g.typed(a, out.dtype), g.typed(b, out.dtype), fmod=1),
    zero=lambda g, out, _: g.expand(g.typed(0, out.dtype), out.shape),
)


def scale(g: Graph, like: Tensor, x: str, factor: float) -> str:
    return x if factor == 1 else g("Mul", x, g.typed(factor, like.dtype))


def _exact(g: Graph, out: Tensor, y: str) -> str:
    """Returns y, and refuses whole numbers that float32, in which Assay computes, would round."""
    if out.dtype in (torch.int32, torch.int64):
        if out.long().abs().max() >= 1 << 24:
            raise place.refusal("computes whole numbers beyond 2^24, which Assay would round")
        is_large = g("GreaterOrEqual", g("Abs", y), g.typed(1 << 24, out.dtype))
        g.forbid(is_large, "a whole number beyond 2^24")
    return y


@translates("clone", "_to_copy", "lift_fresh_copy", "alias_copy")
def convert(g: Graph, out: Tensor, x: Value, **_: object) -> str:
    return g.typed(x, out.dtype)


@translates("copy", "fill")
def fill(g: Graph, out: Tensor, _: Value, source: Operand, *_more: object) -> str:
    values = g.typed(source, out.dtype)
    if isinstance(source, Value) and source.shape == list(out.shape):
        return values
    return g.expand(values, out.shape)


@translates("add")
def add(g: Graph, out: Tensor, a: Operand, b: Operand, alpha: float = 1) -> str:
    op = "Or" if out.dtype == torch.bool else "Add"
    y = g(op, g.typed(a, out.dtype), scale(g, out, g.typed(b, out.dtype), alpha))
    return _exact(g, out, y)


@translates("sub")
def subtract(g: Graph, out: Tensor, a: Operand, b: Operand, alpha: float = 1) -> str:
    return g("Sub", g.typed(a, out.dtype), scale(g, out, g.typed(b, out.dtype), alpha))


@translates("rsub")
def subtract_from(g: Graph, out: Tensor, a: Operand, b: Operand, alpha: float = 1) -> str:
    return subtract(g, out, b, a, alpha)


@translates("mul")
def multiply(g: Graph, out: Tensor, a: Operand, b: Operand) -> str:
    return _exact(g, out, _direct("And" if out.dtype == torch.bool else "Mul", g, out, a, b))


@translates("div")
def divide(g: Graph, out: Tensor, a: Operand, b: Operand, rounding_mode: str | None = None) -> str:
    if rounding_mode is None:
        return _direct("Div", g, out, a, b)
    dividend, divisor = g.typed(a, out.dtype), g.typed(b, out.dtype)
    rest = remainder(g, out, a, b) if rounding_mode == "floor" else OPERATORS["fmod"](g, out, a, b)
    quotient = g("Div", g("Sub", dividend, str(rest)), divisor)
    return g("Round", quotient) if out.is_floating_point() else quotient


@translates("floor_divide")
def floor_divide(g: Graph, out: Tensor, a: Operand, b: Operand) -> str:
    return divide(g, out, a, b, "floor")


@translates("remainder")
def remainder(g: Graph, out: Tensor, a: Operand, b: Operand) -> str:
    divisor = g.typed(b, out.dtype)
    rest = g("Mod", g.typed(a, out.dtype), divisor, fmod=int(out.is_floating_point()))
    if not out.is_floating_point():
        return rest
    differs = g("Less", g("Mul", g("Sign", rest), divisor), g.typed(0, out.dtype))
    return g("Where", differs, g("Add", rest, divisor), rest)


@translates("round")
def nearest(g: Graph, out: Tensor, x: Value, decimals: int = 0) -> str:
    return scale(g, out, g("Round", scale(g, out, x.name, 10**decimals)), 10**-decimals)


@translates("pow")
def power(g: Graph, out: Tensor, base: Operand, exponent: Operand) -> str:
    return _exact(g, out, _direct("Pow", g, out, base, exponent))


@translates("log1p")
def log1p(g: Graph, out: Tensor, x: Value) -> str:
    """Adds back what rounding took from 1 + x."""
    one, small = g.typed(1, out.dtype), g.typed(x, out.dtype)
    total = g("Add", small, one)
    lost = g("Sub", small, g("Sub", total, one))
    divisor = g("Max", total, g.typed(2**-24, out.dtype))
    return g("Add", g("Log", total), g("Div", lost, divisor))


@translates("expm1")
def expm1(g: Graph, out: Tensor, x: Value) -> str:
    """Uses tanh(x / 2) * (exp(x) + 1), which keeps its precision near zero."""
    above = g("Add", _direct("Exp", g, out, x), g.typed(1, out.dtype))
    return g("Mul", g("Tanh", scale(g, out, g.typed(x, out.dtype), 0.5)), above)


@translates("where")
def where(g: Graph, out: Tensor, condition: Value, a: Operand, b: Operand) -> str:
    chosen = g.typed(condition, torch.bool)
    if out.dtype == torch.bool:  # ONNX Runtime has no Where for this type.
        ones = g("Where", chosen, g.typed(a, torch.int64), g.typed(b, torch.int64))
        return g.cast(ones, torch.bool)
    return g("Where", chosen, g.typed(a, out.dtype), g.typed(b, out.dtype))


@translates("masked_fill")
def masked_fill(g: Graph, out: Tensor, x: Value, mask: Value, value: Operand) -> str:
    return where(g, out, mask, value, x)


def _extreme(op: str, g: Graph, out: Tensor, a: Value, b: Value) -> str:
    """Two values that tie share the gradient."""
    if not out.is_floating_point():
        return _direct(op, g, out, a, b)
    x, y = g.typed(a, out.dtype), g.typed(b, out.dtype)
    mean = g("Add", scale(g, out, x, 0.5), scale(g, out, y, 0.5))
    return g("Where", g("Equal", x, y), mean, g(op, x, y))


OPERATORS.update(maximum=partial(_extreme, "Max"), minimum=partial(_extreme, "Min"))


@translates("clamp", "clamp_min")
def clamp(
    g: Graph, out: Tensor, x: Value, least: Operand | None = None, most: Operand | None = None
) -> str:
    """A value that lies on a bound keeps its gradient."""
    y = g.typed(x, out.dtype)
    for beyond, bound in (("Less", least), ("Greater", most)):
        if bound is not None:
            y = g("Where", g(beyond, y, g.typed(bound, out.dtype)), g.typed(bound, out.dtype), y)
    return y


@translates("clamp_max")
def clamp_max(g: Graph, out: Tensor, x: Value, most: Operand) -> str:
    return clamp(g, out, x, None, most)


@translates("hardtanh")
def hardtanh(g: Graph, out: Tensor, x: Value, least: float = -1, most: float = 1) -> str:
    """A value that lies on a bound has no gradient."""
    low, high = g.typed(least, out.dtype), g.typed(most, out.dtype)
    return g("Where", g("Less", low, x), g("Where", g("Less", x, high), x, high), low)


@translates("elu")
def elu(
    g: Graph, out: Tensor, x: Value, alpha: float = 1, factor: float = 1, input_factor: float = 1
) -> str:
    stretched = g("Elu", scale(g, out, x.name, input_factor), alpha=float(alpha * input_factor))
    return scale(g, out, stretched, factor / input_factor)


@translates("celu")
def celu(g: Graph, out: Tensor, x: Value, alpha: float = 1) -> str:
    """PyTorch's decomposition has the gradient NaN for large values."""
    return elu(g, out, x, alpha, 1, 1 / alpha)


@translates("softplus")
def softplus(g: Graph, out: Tensor, x: Value, beta: float = 1, threshold: float = 20) -> str:
    steep = scale(g, out, x.name, beta)
    is_linear = g("Greater", steep, g.typed(threshold, out.dtype))
    return g("Where", is_linear, x, scale(g, out, g("Softplus", steep), 1 / beta))
