"""Defines operators in terms of simpler ones, where PyTorch itself has no such definition."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """Starts within 0.08 of the angle. Each step cubes the error, in the gradient as well."""
    y, x = y * 1.0, x * 1.0
    is_origin = (x == 0) & (y == 0)
    y, x = y.masked_fill(is_origin, 0), x.masked_fill(is_origin, 1)
    angle = torch.where(y < 0, -math.pi / 2, math.pi / 2) * (1 - x / (x.abs() + y.abs()))
    for _ in range(3):
        cos, sin = angle.cos(), angle.sin()
        angle = angle + (y * cos - x * sin) / (x * cos + y * sin)
    return angle


def _other_leg(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).sqrt()


def _distances(a: Tensor, b: Tensor, order: float = 2, *_: object) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, -1)
    return lengths


def _running_product(x: Tensor, axis: int, dtype: torch.dtype | None = None) -> Tensor:
    products = list(x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)).unbind(axis))
    for i in range(1, len(products)):
        products[i] = products[i - 1] * products[i]
    return torch.stack(products, axis)


def _median(x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
    if axis is None:  # The values that tie share the gradient.
        is_median = x == _median(x.flatten(), 0)[0]
        return (x.masked_fill(~is_median, 0).sum() / is_median.sum()).to(x.dtype)
    middle = [part.narrow(axis, (x.shape[axis] - 1) // 2, 1) for part in x.sort(axis)]
    return middle if keepdim else [part.squeeze(axis) for part in middle]


DEFINITIONS: dict[str, Callable[..., Any]] = {
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, torch.ones(())),
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "acos": lambda x: _atan2(_other_leg(x), x),
    "sinh": lambda x: (x.expm1() - x.neg().expm1()) / 2,
    "cosh": lambda x: (x.exp() + x.neg().exp()) / 2,
    "trunc": lambda x: torch.where(x < 0, x.ceil(), x.floor()),
    "median": _median,
    "cumprod": _running_product,
    "_cdist_forward": _distances,
}
