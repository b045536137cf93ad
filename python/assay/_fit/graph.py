"""Builds ONNX graphs node by node."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch import Tensor

from . import place

ELEMENT_TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
    torch.int64: onnx.TensorProto.INT64,
    torch.int32: onnx.TensorProto.INT32,
    torch.int16: onnx.TensorProto.INT16,
    torch.int8: onnx.TensorProto.INT8,
    torch.uint8: onnx.TensorProto.UINT8,
    torch.bool: onnx.TensorProto.BOOL,
}

# The one operator that ONNX lacks. It passes its input on, and no gradient back.
STOP_GRADIENT, OWN_DOMAIN = "StopGradient", "assay"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that an operator reads, with the name of the same values in the graph."""

    name: str
    tensor: Tensor
    # Whether the tensor is the same for every batch and for all weights.
    is_constant: bool

    @property
    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    @property
    def rank(self) -> int:
        return len(self.tensor.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype


# An Operand is what an operator of PyTorch takes where it accepts a tensor or a number.
Operand = Value | float | int | bool


@dataclass(frozen=True)
class Node:
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


def element_type(dtype: torch.dtype) -> int:
    if dtype not in ELEMENT_TYPES:
        raise place.refusal(f"computes with {dtype}, which Assay lacks")
    return int(ELEMENT_TYPES[dtype])


def encode(name: str, tensor: Tensor) -> onnx.TensorProto:
    """Returns a copy of a tensor in ONNX's format."""
    flat = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
    return onnx.TensorProto(
        name=name,
        data_type=element_type(tensor.dtype),
        dims=tensor.shape,
        raw_data=flat.view(torch.uint8).numpy().tobytes(),
    )


class Graph:
    """The nodes of one graph, and the constants that they read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[Node] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        # The node that makes each value, and the line of the user's code that it came from.
        self.makers: dict[str, Node] = {}
        self.places: dict[str, place.Place] = {}
        # The values that matter even if no output depends on them.
        self.effects: list[str] = []
        # What each flag of a fault means. See forbid.
        self.faults: dict[str, str] = {}
        self._lists: dict[tuple[int, ...], str] = {}

    def several(self, count: int, op: str, *inputs: str | Value, **attributes: object) -> list[str]:
        """Adds a node with so many outputs, and returns their names."""
        outputs = [f"/{self.name}/{len(self.nodes)}.{i}" for i in range(count)]
        names = tuple(x.name if isinstance(x, Value) else x for x in inputs)
        self.nodes.append(Node(op, names, tuple(outputs), attributes))
        self.makers.update(dict.fromkeys(outputs, self.nodes[-1]))
        self.places[outputs[0]] = place.here()
        return outputs

    def __call__(self, op: str, *inputs: str | Value, **attributes: object) -> str:
        """Adds a node with one output, and returns the output's name."""
        return self.several(1, op, *inputs, **attributes)[0]

    def constant(self, tensor: Tensor) -> str:
        """Adds a tensor's present values. An axis along which they repeat is stored only once."""
        distinct = tensor.detach()
        for axis, length in enumerate(tensor.shape if tensor.numel() > 16 else ()):
            first = distinct.narrow(axis, 0, 1)
            if length > 1 and torch.equal(distinct, first.expand_as(distinct)):
                distinct = first
        name = self._store(distinct)
        if distinct.shape == tensor.shape:
            return name
        return self("Expand", name, self.ints(tensor.shape))

    def _store(self, tensor: Tensor) -> str:
        encoded = encode("", tensor)
        encoded.name = "/constant/" + hashlib.sha256(encoded.SerializeToString()).hexdigest()[:24]
        self.constants[encoded.name] = encoded
        return str(encoded.name)

    def ints(self, values: Iterable[int]) -> str:
        """Adds a list of whole numbers, such as a shape."""
        key = tuple(values)
        if key not in self._lists:
            self._lists[key] = self._store(torch.tensor(key, dtype=torch.int64))
        return self._lists[key]

    def typed(self, x: Operand, dtype: torch.dtype) -> str:
        """Returns a tensor or a number as a value of this type."""
        if not isinstance(x, Value):
            exact = torch.float64 if isinstance(x, float) else torch.int64
            return self._store(torch.tensor(x, dtype=exact).to(dtype))
        return x.name if x.dtype == dtype else self.cast(x, dtype)

    def cast(self, x: str | Value, dtype: torch.dtype) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: str | Value, shape: Sequence[int]) -> str:
        maker = self.makers.get(x.name if isinstance(x, Value) else x)
        if maker and maker.op == "Reshape":
            x = maker.inputs[0]
        return self("Reshape", x, self.ints(shape))

    def expand(self, x: str | Value, shape: Sequence[int]) -> str:
        return self("Expand", x, self.ints(shape))

    def transpose(self, x: str | Value, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return x.name if isinstance(x, Value) else x
        return self("Transpose", x, perm=list(order))

    def slice(self, x: str | Value, axis: int, start: int, end: int) -> str:
        return self("Slice", x, self.ints([start]), self.ints([end]), self.ints([axis]))

    def forbid(self, is_wrong: str, problem: str) -> None:
        """Says that no batch may make any of these truth values true.

        This is for data on which PyTorch would raise an exception, or Assay would round.
        """
        flag = self("ReduceMax", self.cast(is_wrong, torch.float32), keepdims=0)
        self.faults[flag] = problem

    def guarded(self, x: str) -> str:
        """Returns x, or NaN for a batch that is forbidden, so that the job fails."""
        if not self.faults:
            return x
        maker = self.makers.get(x)
        if maker and maker.op in ("Reshape", "Softmax", "Sigmoid"):  # A named loss looks for these.
            first, *others = maker.inputs
            return self(maker.op, self.guarded(first), *others, **maker.attributes)
        zero, nan = (self.typed(number, torch.float32) for number in (0, torch.nan))
        is_wrong = self("Less", zero, self("Sum", *self.faults))
        return self("Add", x, self("Where", is_wrong, nan, zero))

    def needed(self, outputs: Iterable[str]) -> list[Node]:
        """Returns the nodes that these outputs and the graph's effects depend on, in order."""
        wanted, nodes = {*outputs, *self.effects}, []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.outputs):
                wanted.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]
