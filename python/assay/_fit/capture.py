"""Captures a module and its loss as one ONNX file.

The file's main graph is the module in eval(), for any runtime. Its training_info holds the graph
of training, and for a loss that is a function, a graph that evaluates each size of batch.
"""

import inspect
import json
import pickle
import random
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy
import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from .._error import Error
from . import base, memory, place, state
from .functions import Functions
from .graph import ELEMENT_TYPES, OWN_DOMAIN, STOP_GRADIENT, Graph, element_type, encode
from .objective import Objective, outputs_of
from .rows import Batch
from .selected import Selected
from .tracer import CHANGES_STATE, REPEATS_DRAWS, Tracer

_FORMAT, _IR_VERSION, _OPSET = 1, 9, 20
_CANNOT = "Assay cannot train this module: "
_COUNTER = "num_batches_tracked"


@contextmanager
def _traceable() -> Iterator[None]:
    """Makes PyTorch and the libraries on it take the paths that can be recorded."""
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        # Libraries such as transformers then skip their shortcuts that look at the data.
        stack.enter_context(mock.patch("torch.compiler.is_compiling", lambda: True))
        stack.enter_context(mock.patch("torch.distributions.Distribution._validate_args", False))
        yield


@dataclass
class Trace:
    """One run of a module, as a graph."""

    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    returned: Any
    # The name that each output has in the graph.
    sources: list[str]
    statistics: dict[str, Tensor]
    draws: dict[bytes, place.Place]
    # What the roots that were given to trace hold after the run.
    remembered: dict[str, object]

    @property
    def last_operator(self) -> str:
        """The operator that makes the first output, apart from reshapes."""
        node = self.graph.makers.get(self.sources[0])
        while node and node.op == "Reshape":
            node = self.graph.makers.get(node.inputs[0])
        return node.op if node else ""

    def encode(self, name: str) -> onnx.GraphProto:
        nodes = [
            helper.make_node(
                node.op,
                node.inputs,
                node.outputs,
                domain=OWN_DOMAIN if node.op == STOP_GRADIENT else None,
                **node.attributes,
            )
            for node in self.graph.needed(self.sources)
        ]
        for source, output in zip(self.sources, self.outputs, strict=True):
            nodes.append(helper.make_node("Identity", [source], [output]))
        inputs, outputs = (
            [helper.make_tensor_value_info(k, element_type(t.dtype), t.shape) for k, t in x.items()]
            for x in (self.inputs, self.outputs)
        )
        return helper.make_graph(nodes, name, inputs, outputs)


def trace(
    name: str,
    module: nn.Module,
    run: Callable[[Batch], Any],
    names: list[str],
    batch: Batch,
    statistics: Iterable[str] = (),
    output: str = "output",
    roots: Iterable[tuple[str, object]] = (),
) -> Trace:
    """Records run on a batch, whose first tensors become the inputs with these names."""
    graph, buffers = Graph(name), dict(module.named_buffers())
    tracer, batch = Tracer(graph, buffers), [tensor.clone() for tensor in batch]
    for key, parameter in module.named_parameters():
        learns = parameter.requires_grad and torch.is_grad_enabled()
        tracer.define(parameter, key, learns=learns, is_state=True)
    for key in statistics:
        tracer.define(buffers[key], key, is_state=True)
    inputs = dict(zip(names, batch, strict=False))
    for key, tensor in inputs.items():
        tracer.define(tensor, key)
    inputs = {key: tensor.detach() for key, tensor in inputs.items()}  # These keep their shapes.
    generators = pickle.dumps((random.getstate(), numpy.random.get_state()))
    try:
        with _traceable(), Functions(tracer), tracer:
            returned = run(batch)
            if any(isinstance(x, Selected) for x in tree_leaves(returned)):
                raise tracer.refuse("returns x[mask], whose shape depends on the data")
    except Error:
        raise
    except Exception as error:
        raise tracer.refusal or Error(
            f"the module or its loss fails in PyTorch on a batch of {len(batch[0])}: "
            + place.failure(error)
        ) from error
    if tracer.refusal:
        raise tracer.refusal
    if generators != pickle.dumps((random.getstate(), numpy.random.get_state())):
        raise Error(
            _CANNOT + "it draws random numbers from Python or NumPy, which would be drawn only "
            "once; draw them with torch.rand"
        )
    tensors = outputs_of(returned)
    outputs = {output + (f"/{i}" if i else ""): tensor for i, tensor in enumerate(tensors)}
    sources = [tracer.read(tensor).name for tensor in tensors]
    if name != "main" and tensors[0].dtype == torch.float32:
        sources[0] = graph.guarded(sources[0])
    remembered = memory.recall(list(roots), tracer.is_traced)
    return Trace(
        graph, inputs, outputs, returned, sources, tracer.statistics, tracer.draws, remembered
    )


def _refuse_own_backward(result: Tensor) -> None:
    """Refuses a result whose gradient would pass through a backward function in Python."""
    pending, seen = [result.grad_fn], set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [earlier for earlier, _ in node.next_functions]
        if kind := getattr(node, "_forward_cls", None):
            code = inspect.unwrap(kind.backward).__code__
            raise Error(
                f"{_CANNOT}{kind.__name__} has its own backward function, at "
                f"{place.describe((code.co_filename, code.co_firstlineno))}; write it with "
                "ordinary operators and detach(), and turn off checkpointing and backward hooks"
            )


def _refuse_other_graph(first: Trace, second: Trace) -> None:
    """Refuses a module that has computed something else on its second batch."""
    nodes = (t.graph.needed(t.sources) for t in (first, second))
    for one, other in zip(*nodes, strict=False):
        if one != other:
            raise Error(
                f"{_CANNOT}at {place.describe(second.graph.places[other.outputs[0]])} it computes "
                "something else for its second batch than for its first, so it keeps state, or "
                "takes its data out of PyTorch"
            )


class Capture:
    """The graphs of an objective, and what each of the module's tensors is."""

    def __init__(self, objective: Objective, batches: list[Batch], last_batches: set[int]) -> None:
        """last_batches holds the sizes of the short batches that an evaluation has."""
        self.module = module = objective.module
        with state.trying(module, training=True):
            training = self._trace_training(objective, batches)
        self.statistics = list(training.statistics)
        self.traces = [training]
        for rows in [] if objective.named else [len(batches[0][0]), *sorted(last_batches)]:
            with state.trying(module, training=False):
                batch = [tensor[:rows] for tensor in batches[0]]
                arguments = (objective.loss, objective.names, batch, self.statistics, "loss")
                self.traces.append(trace(f"evaluation/{rows}", module, *arguments))
        with state.trying(module, training=False):
            names = objective.form.input_names
            self.main = trace("main", module, objective.output, names, batches[0], self.statistics)

    def _trace_training(self, objective: Objective, batches: list[Batch]) -> Trace:
        """Records two steps in a row, and refuses a module whose first step changes the next."""
        module, output = objective.module, "output" if objective.named else "loss"

        def run(batch: Batch) -> Tensor:
            if objective.named:
                return outputs_of(objective.output(batch))[0]
            return objective.loss(batch)

        roots = [("", module), ("loss", objective.function)]
        first = trace("training", module, run, objective.names, batches[0], (), output, roots)
        _refuse_own_backward(first.returned)
        before = {name: buffer.detach().clone() for name, buffer in module.named_buffers()}
        second = trace("training", module, run, objective.names, batches[1], (), output, roots)
        changed = memory.changes(first.remembered, second.remembered)
        # BatchNorm counts its batches. Each entry says how far one step moves such a counter.
        self.counters: dict[str, int] = {}
        for name, buffer in module.named_buffers():
            if name.endswith(_COUNTER):
                self.counters[name] = int(buffer - before[name])
            elif name not in second.statistics and not torch.equal(buffer, before[name]):
                changed.append(name)
        if changed:
            raise Error(_CANNOT + "each step " + CHANGES_STATE.format(changed[0]))
        _refuse_other_graph(first, second)
        for start, line in second.draws.items():
            if start in first.draws:
                raise Error(f"{_CANNOT}at {place.describe(line)} it {REPEATS_DRAWS}")
        return first

    @property
    def changing(self) -> list[str]:
        """The names of the tensors that training may change."""
        trained = [name for name, p in self.module.named_parameters() if p.requires_grad]
        own = {**dict(self.module.named_parameters()), **dict(self.module.named_buffers())}
        return [name for name in trained + self.statistics if own[name].numel()]

    def save(self, path: Path) -> dict[str, Any]:
        """Writes the ONNX file and any base beside it, and returns the job file's model.onnx."""
        model = helper.make_model(
            self.main.encode("main"),
            producer_name="assay",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(OWN_DOMAIN, 1)],
        )
        for t in self.traces:
            model.training_info.add().algorithm.CopyFrom(t.encode(t.graph.name.split("/")[0]))
        roles, persistent = {}, self.module.state_dict().keys()
        for name, p in self.module.named_parameters():
            roles[name] = ("parameter" if p.requires_grad else "frozen", p)
        for name, buffer in self.module.named_buffers():
            if name in self.statistics:
                roles[name] = ("statistic", buffer)
            elif name in persistent and buffer.dtype in ELEMENT_TYPES and name not in self.counters:
                roles[name] = ("buffer", buffer)
        roles = {name: entry for name, entry in roles.items() if entry[1].numel()}
        files: dict[str, Any] = {"path": path}
        frozen = {name: tensor for name, (role, tensor) in roles.items() if role == "frozen"}
        if sum(tensor.nbytes for tensor in frozen.values()) > base.MOST_INLINE_BYTES:
            roles |= {name: ("base", tensor) for name, tensor in frozen.items()}
            files["base"] = {"path": path.with_suffix(".base.safetensors")}
        size = sum(tensor.nbytes for role, tensor in roles.values() if role != "base")
        if size > 1280 << 20:
            raise Error(
                f"the module's trained parameters and buffers take {size >> 20} MiB, and the limit "
                "is 1,280; freeze more of it with requires_grad_(False)"
            )
        if "base" in files:
            base.write(files["base"]["path"], frozen)
        for name, (role, tensor) in roles.items():
            if role == "base":
                kind = element_type(tensor.dtype)
                model.graph.initializer.add(name=name, data_type=kind, dims=tensor.shape)
            else:
                model.graph.initializer.append(encode(name, tensor))
        constants: dict[str, onnx.TensorProto] = {}
        for t in [self.main, *self.traces]:
            read = {name for node in t.graph.needed(t.sources) for name in node.inputs}
            constants |= {k: v for k, v in t.graph.constants.items() if k in read or k in t.sources}
        model.graph.initializer.extend(constants.values())
        described = {"format": _FORMAT, "roles": {name: role for name, (role, _) in roles.items()}}
        helper.set_model_props(model, {"assay.capture": json.dumps(described)})
        path.write_bytes(model.SerializeToString())
        return files

    @property
    def faults(self) -> list[str]:
        """The first few things that would make the loss NaN, if a later batch gave rise to them."""
        g = self.traces[0].graph
        found = (f"{fault} at {place.describe(g.places[flag])}" for flag, fault in g.faults.items())
        return list(dict.fromkeys(found))[:4]

    def locate(self, message: str) -> str:
        """Replaces each name of a node in the program's message with the line that it came from."""
        places = {k: v for t in [self.main, *self.traces] for k, v in t.graph.places.items()}

        def line(match: re.Match[str]) -> str:
            return f"at {place.describe(places[match[1]])}" if match[1] in places else match[0]

        return re.sub(r'"(/[\w/]+\.0)"', line, message)
