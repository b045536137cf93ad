"""Holds the table of the ATen operators that have a translation to ONNX."""

from collections.abc import Callable, Sequence
from typing import TypeVar

# A Translation takes the graph, the operator's real result, and the operator's own arguments with
# a Value in place of each tensor. It returns the name of the result, or one for each result. A
# result that it leaves out, or gives as None, may not be used.
Translation = Callable[..., str | Sequence[str | None]]

OPERATORS: dict[str, Translation] = {}

_T = TypeVar("_T", bound=Translation)


def translates(*names: str) -> Callable[[_T], _T]:
    """Registers the translation of these operators, which also serves their forms in place."""

    def register(translation: _T) -> _T:
        OPERATORS.update(dict.fromkeys(names, translation))
        return translation

    return register
