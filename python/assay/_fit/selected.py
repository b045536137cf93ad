"""Stands in for x[mask], whose length depends on the data, until a sum or a mean removes it."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from .tracer import Tracer

_REFUSAL = (
    "selects values with a mask, so a shape depends on the data; take only a sum, a mean or a loss "
    "of them, or else multiply by the mask"
)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")
_OPERATORS = [f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r")]
_OPERATORS += [f"__{name}__" for name in ("neg", "abs", "lt", "le", "gt", "ge", "eq", "ne")]
_BY_VALUE = {
    *_OPERATORS,
    *("add", "sub", "mul", "div", "pow", "neg", "abs", "square", "sqrt", "exp", "log", "log1p"),
    *("clamp", "relu", "sigmoid", "tanh", "float", "long", "detach", "contiguous"),
}
# Each of these has the argument `reduction`, and treats each row by itself.
_LOSSES = {
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "cross_entropy", "nll_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
}


class Selected:
    """Has a row for each entry of the mask. Those that are not kept repeat one that is."""

    def __init__(self, tracer: Tracer, rows: Tensor, kept: Tensor) -> None:
        self._tracer, self._rows, self._kept = tracer, rows, kept

    @staticmethod
    def of(tracer: Tracer, x: Tensor, mask: Tensor) -> "Selected":
        rows, kept = x.flatten(0, mask.dim() - 1), mask.flatten()
        # Other values might give NaN, as in a logarithm.
        spare = rows.detach().index_select(0, kept.float().argmax().reshape(1))
        return Selected(tracer, Selected(tracer, rows, kept)._or(spare), kept)

    def _or(self, other: Tensor | int, rows: Tensor | None = None) -> Tensor:
        rows = self._rows if rows is None else rows
        return torch.where(self._kept.reshape(-1, *[1] * (rows.dim() - 1)), rows, other)

    def _refuse(self, *_: object) -> NoReturn:
        raise self._tracer.refuse(_REFUSAL)

    __len__ = __getitem__ = __iter__ = __bool__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("dtype", "device"):
            return getattr(self._rows, name)
        if name not in {*_BY_VALUE, "sum", "mean"}:
            self._refuse()
        return partial(self._call, name, getattr(Tensor, name), self)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        values = (*args, *(kwargs or {}).values())
        parts = (x for v in values for x in (v if isinstance(v, list | tuple) else [v]))
        first = next(x for x in parts if isinstance(x, cls))
        return first._call(func.__name__, func, *args, **kwargs or {})

    def _whole(self, x: Any) -> Any:
        """Returns what takes the place of an operand."""
        if isinstance(x, Tensor) and x.dim() >= self._rows.dim() and x.numel() > 1:
            self._refuse()
        if not isinstance(x, Selected):
            return x
        if x._kept is not self._kept:
            if x._kept.shape != self._kept.shape:
                self._refuse()
            self._tracer.forbid(x._kept != self._kept, "two selections by masks that differ")
        return x._rows

    def _call(self, name: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if name in ("sum", "mean") and len(args) == 1 and not kwargs:
            return self._reduce(self._rows, name, torch.ones_like(self._rows))
        if name == "__setitem__":
            return self._assign(*args)
        if name in _LOSSES:
            return self._loss(func, inspect.signature(func).bind(*args, **kwargs).arguments)
        ranks = {x._rows.dim() for x in (*args, *kwargs.values()) if isinstance(x, Selected)}
        if name not in _BY_VALUE or len(ranks) > 1:
            self._refuse()
        rows = func(*map(self._whole, args), **{k: self._whole(v) for k, v in kwargs.items()})
        return Selected(self._tracer, rows, self._kept)

    def _assign(self, x: Tensor, mask: object, _: object) -> None:
        """Computes x[mask] = self."""
        if not isinstance(mask, Tensor) or mask.dtype != torch.bool:
            self._refuse()
        rows = x.flatten(0, mask.dim() - 1)
        if rows.shape != self._rows.shape:
            self._refuse()
        rows = self._whole(Selected(self._tracer, rows, mask.flatten()))
        x.copy_(self._or(rows).reshape(x.shape))

    def _reduce(self, rows: Tensor, reduction: str, weights: Tensor) -> Any:
        """The mean of no rows is 0 in place of NaN. Its gradient is 0, as in PyTorch."""
        if reduction == "none":
            return Selected(self._tracer, rows, self._kept)
        total, count = self._or(0, rows).sum(), self._or(0, weights).sum()
        return total if reduction == "sum" else total / count.masked_fill(count == 0, 1)

    def _loss(self, func: Callable[..., Any], given: dict[str, Any]) -> Any:
        reduction = given.get("reduction", "mean")
        is_plain = given.get("size_average") is None and given.get("reduce") is None
        are_selected = all(isinstance(given[key], Selected) for key in ("input", "target"))
        by_class = func.__name__ in ("cross_entropy", "nll_loss")
        if not is_plain or not are_selected or given.get("weight") is not None and not by_class:
            self._refuse()
        if not by_class and given["input"]._rows.shape != given["target"]._rows.shape:
            self._refuse()
        given = {key: self._whole(value) for key, value in given.items()}
        losses, labels = func(**given | {"reduction": "none"}), given["target"]
        weights = torch.ones_like(losses)
        if by_class and not labels.is_floating_point():
            weights = labels != given.get("ignore_index", -100)
            if given.get("weight") is not None:
                weights = weights * given["weight"][labels * weights]
        return self._reduce(losses, reduction, weights)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: self._call(name, getattr(Tensor, name), self, *others)


for _name in _OPERATORS:
    setattr(Selected, _name, _operator(_name))
