"""Translates PyTorch's operators to ONNX's, with the gradients that PyTorch gives them."""

from . import elementwise, indexing, layers, reductions
from .table import OPERATORS

__all__ = ["OPERATORS", "elementwise", "indexing", "layers", "reductions"]
