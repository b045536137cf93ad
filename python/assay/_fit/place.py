"""Finds the line of the user's code that a refusal is about."""

import inspect
import linecache
import os
import traceback

import torch

from .._error import Error

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__))
)

# A Place is a file and the number of a line in it.
Place = tuple[str, int]


def here() -> Place:
    """Returns the innermost line on the stack that belongs neither to PyTorch nor to Assay."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def failure(error: Exception) -> str:
    """Returns an exception as text, with the innermost line of the user's code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [(f.filename, f.lineno or 0) for f in frames if not f.filename.startswith(_LIBRARIES)]
    return f"{type(error).__name__}: {error}" + (f", at {describe(own[-1])}" if own else "")


def describe(place: Place) -> str:
    """Returns a place as FILE:LINE, followed by the line's text if that can be read."""
    text = linecache.getline(*place).strip()
    return f"{place[0]}:{place[1]}" + (f" (`{text}`)" if text else "")


def refusal(problem: str) -> Error:
    """Returns the error for something that the module is doing at this moment."""
    return Error(f"Assay cannot train this module: at {describe(here())} it {problem}")
