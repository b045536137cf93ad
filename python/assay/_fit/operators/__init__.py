"""Translates PyTorch's operators to ONNX's, with the gradients that PyTorch gives them."""

from . import elementwise, indexing, layers, reductions
from .definitions import DEFINITIONS
from .table import OPERATORS

__all__ = ["DEFINITIONS", "OPERATORS", "elementwise", "indexing", "layers", "reductions"]
