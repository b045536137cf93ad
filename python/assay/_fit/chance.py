"""Rewrites PyTorch's random operators in terms of two kinds of draw, uniform and normal.

The capture turns each draw into a node. The check replaces each with a fixed number.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# These are the numbers that `assay probe` puts in place of random ones.
_UNIFORM = 0.125
STEADY_DRAWS = {
    "RandomUniform": _UNIFORM,
    "RandomNormal": math.sqrt(-2 * math.log(1 - _UNIFORM)) * math.cos(2 * math.pi * _UNIFORM),
}

# A Draw returns a float32 tensor of a given shape from the ONNX operator of a given name.
Draw = Callable[[str, Sequence[int]], Tensor]


def _uniform(draw: Draw, shape: Sequence[int], low: float = 0, high: float = 1) -> Tensor:
    return draw("RandomUniform", shape) * (high - low) + low


def _normal(
    draw: Draw, shape: Sequence[int], mean: Tensor | float = 0, std: Tensor | float = 1, *_: object
) -> Tensor:
    return draw("RandomNormal", shape) * std + mean


def _bernoulli(draw: Draw, shape: Sequence[int], chance: Tensor | float = 0.5) -> Tensor:
    return draw("RandomUniform", shape) < chance


def _whole(draw: Draw, shape: Sequence[int], *bounds: int) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return (draw("RandomUniform", shape) * (high - low)).floor().clamp(max=high - low - 1) + low


def _exponential(draw: Draw, shape: Sequence[int], rate: float = 1) -> Tensor:
    # The result must not be zero, since gumbel_softmax takes its logarithm.
    return (1 - draw("RandomUniform", shape)).log().neg().clamp(min=2**-25) / rate


def _permutation(draw: Draw, shape: Sequence[int]) -> Tensor:
    # The check's draws are all equal, and the order of equal values is then reversed.
    return draw("RandomUniform", shape).argsort(stable=True).flip(0)


def _choices(
    draw: Draw, shape: Sequence[int], chances: Tensor, count: int, replacement: bool = False
) -> Tensor:
    """Each class waits for a time that falls with its chance, and the first to finish is chosen."""
    if replacement or count == 1:
        return (chances.unsqueeze(-2) / _exponential(draw, [*shape, chances.shape[-1]])).argmax(-1)
    speeds = chances / _exponential(draw, chances.shape)
    return speeds.argsort(stable=True, descending=True)[..., :count]


# Each entry gives the function that draws an operator's values, and the slice of the operator's
# arguments that the function takes.
_REWRITES: dict[str, tuple[Callable[..., Tensor], slice]] = {
    "rand": (_uniform, slice(0)),
    "rand_like": (_uniform, slice(0)),
    "uniform_": (_uniform, slice(1, None)),
    "randn": (_normal, slice(0)),
    "randn_like": (_normal, slice(0)),
    "normal": (_normal, slice(None)),
    "normal_": (_normal, slice(1, None)),
    "bernoulli": (_bernoulli, slice(-1, None)),
    "bernoulli_": (_bernoulli, slice(1, None)),
    "randint": (_whole, slice(-1)),
    "randint_like": (_whole, slice(1, None)),
    "multinomial": (_choices, slice(None)),
    "randperm": (_permutation, slice(0)),
    "exponential_": (_exponential, slice(1, None)),
}


def is_rewritten(name: str) -> bool:
    return name in _REWRITES


def rewritten(name: str, draw: Draw, args: Sequence[Any], like: Tensor) -> Tensor:
    """Returns the values of a random operator, whose own result has the shape of like."""
    rewrite, taken = _REWRITES[name]
    return rewrite(draw, like.shape, *args[taken]).to(like.dtype)


def steady(op: str, shape: Sequence[int]) -> Tensor:
    return torch.full(shape, STEADY_DRAWS[op], dtype=torch.float32)


class Watcher(TorchDispatchMode):
    """A base for classes that see every operator that PyTorch runs."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise PyTorch imports its compiler, which takes seconds.


class Steady(Watcher):
    """Runs PyTorch with a fixed number in place of every random one."""

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if is_rewritten(name):
            result.copy_(rewritten(name, steady, args, result))
        return result
