"""Finds what a module and its loss remember from one step to the next.

A counter may lie in an attribute, a container, a closure, a class or a global variable. It may
change what the module computes only after thousands of steps, which no check would see.
"""

import argparse
import functools
import itertools
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy
import torch
from torch import Tensor, nn

_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "assay", "tqdm"}
_NAMESPACES = nn.Module | types.SimpleNamespace | argparse.Namespace
# Of a container that is longer than this only the length is noted, and of a tensor nothing.
_LONGEST = 1 << 12
_MOST_OBJECTS = 1 << 18


def _is_own(thing: Any) -> bool:
    """Reports whether a class or a function comes from outside Python, PyTorch and NumPy."""
    return str(thing.__module__).partition(".")[0] not in _LIBRARIES


def _length(container: Any) -> int:
    """The methods of a dict's subclass are not called, since they may load things on demand."""
    return dict.__len__(container) if isinstance(container, dict) else len(container)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _variables(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable may have no value yet.
            yield name, cell.cell_contents
    # The globals of an installed library lead to all of it, and may load its parts on demand.
    if _is_own(function) and "site-packages" not in function.__code__.co_filename:
        known = function.__globals__
        yield from ((name, known[name]) for name in _names_in(function.__code__) if name in known)
        yield f"a default of {function.__name__}", function.__defaults__


def _parts(path: str, thing: Any) -> Iterator[tuple[str, object]]:
    """Yields what an object holds, each with a name for messages."""
    if isinstance(thing, types.ModuleType):
        return
    if isinstance(thing, types.FunctionType):
        yield from _variables(thing)
    elif isinstance(thing, types.MethodType):
        yield from ((path, thing.__self__), (path, thing.__func__))
    elif isinstance(thing, functools.partial):
        yield from ((path, part) for part in (thing.func, thing.args, thing.keywords))
    elif isinstance(thing, dict | list | tuple | deque) and _length(thing) <= _LONGEST:
        entries = dict.items(thing) if isinstance(thing, dict) else enumerate(thing)
        yield from ((f"{path}[{key!r:.40}]", part) for key, part in list(entries))
    if isinstance(thing, type):
        if not _is_own(thing):
            return
        path = thing.__name__
        yield path, thing.__bases__
    elif isinstance(thing, _NAMESPACES | types.FunctionType) or _is_own(type(thing)):
        yield path, type(thing)
    else:
        return
    attributes = dict(getattr(thing, "__dict__", {}))
    if isinstance(thing, nn.Module):
        attributes |= attributes.pop("_modules") | attributes.pop("_buffers")
        attributes.pop("num_batches_tracked", None)  # Capture follows this counter itself.
    yield from ((f"{path}.{name}".lstrip("."), part) for name, part in attributes.items())


def _summary(thing: Any) -> object:
    """Returns something that changes whenever an object does, apart from its parts."""
    if isinstance(thing, int | float | str | numpy.generic | itertools.count):
        return repr(thing)
    if isinstance(thing, dict | list | set | deque):
        return _length(thing)
    if isinstance(thing, random.Random):
        return None if isinstance(thing, random.SystemRandom) else thing.getstate()
    if isinstance(thing, numpy.random.Generator | numpy.random.RandomState):
        return pickle.dumps(thing)
    return None


def recall(
    roots: list[tuple[str, object]], is_traced: Callable[[Tensor], bool]
) -> dict[str, object]:
    """Returns a summary of each thing that can be reached from some named roots, by its name.

    A traced tensor is left out. If a later step reads it, then that step has another graph.
    """
    found: dict[str, object] = {}
    seen: dict[int, object] = {}
    pending: deque[tuple[str, Any]] = deque(roots)
    while pending and len(seen) < _MOST_OBJECTS:
        path, thing = pending.popleft()
        summary = _summary(thing)
        if type(thing) is Tensor and thing.layout == torch.strided and thing.numel() <= _LONGEST:
            summary = None if thing.is_meta or is_traced(thing) else repr(thing.tolist())
        if summary is not None:
            while path in found:  # Two functions may have variables of the same name.
                path += " "
            found[path] = summary
        if id(thing) not in seen:
            seen[id(thing)] = thing
            pending += _parts(path, thing)
    return found


def changes(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [name.strip() for name, now in after.items() if before.get(name, now) != now]
