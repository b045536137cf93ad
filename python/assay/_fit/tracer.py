"""Records the operators that PyTorch runs on a real batch, as the nodes of a graph.

The tracer sits beneath autograd, where it sees each operand's requires_grad and whether gradients
are on. So detach, no_grad and frozen parameters all reach the graph by one rule. An operator whose
operands are all constant is only run, and its result is a constant too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves, tree_map_only

from .._error import Error
from . import chance, place, views
from .graph import STOP_GRADIENT, Graph, Value
from .operators import DEFINITIONS, OPERATORS
from .views import Layout

READS_A_VALUE = (
    "reads a tensor's value in Python, so what it computes may depend on its data; "
    "use torch.where in place of a branch"
)
CHANGES_STATE = "changes {}, and Assay keeps no state but weights and BatchNorm's statistics"
REPEATS_DRAWS = (
    "repeats random numbers, by seeding or restoring a generator, and Assay would draw new ones; "
    "draw them once, and keep them in a buffer"
)

# A decomposition that nests deeper than this has come back to its own operator.
_DEEPEST = 12

# An operator with a kernel of this kind only calls other operators.
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# The results of these operators depend on no value of their operands.
_SHAPED_LIKE = {
    *("empty_like", "zeros_like", "ones_like", "full_like"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}


@dataclass
class _Base:
    """A tensor that is not constant, with the memory that it and its views share."""

    tensor: Tensor  # Holding the tensor keeps its memory from being used again.
    layout: Layout
    # The name of the tensor's present values in the graph, or None if the graph lacks them.
    name: str | None
    learns: bool  # whether a gradient can flow from the tensor to a parameter
    is_state: bool  # whether the tensor is one of the module's own


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _memory(tensor: Tensor) -> int:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise place.refusal("computes with a sparse or nested tensor, which Assay lacks")
    return int(tensor.untyped_storage().data_ptr())


class Tracer(chance.Watcher):
    """Adds nodes to a graph for all that PyTorch computes from the tensors given to define."""

    def __init__(self, graph: Graph, buffers: dict[str, Tensor]) -> None:
        super().__init__()
        self.graph = graph
        # The buffers that BatchNorm has moved, by their names.
        self.statistics: dict[str, Tensor] = {}
        # The first refusal is kept, since the module may catch the exception.
        self.refusal: Error | None = None
        # The line of each random operator, by the state in which it found its generator.
        self.draws: dict[bytes, place.Place] = {}
        self._buffers = buffers
        self._bases: dict[int, list[_Base]] = {}
        self._decomposing: list[object] = []
        self._paused = False

    def define(
        self, tensor: Tensor, name: str | None, *, learns: bool = False, is_state: bool = False
    ) -> None:
        """Says that a new tensor, which is no view of a known one, has this name in the graph."""
        if tensor.numel() == 0:
            return
        layout, neighbours = Layout.of(tensor), self._bases.setdefault(_memory(tensor), [])
        shares = (n.layout.offset < layout.end and layout.offset < n.layout.end for n in neighbours)
        if not layout.is_dense or any(shares):
            raise Error(
                f"Assay cannot train this module: {name} shares memory with another tensor, or "
                "has gaps; tie weights by assigning the Parameter itself, or else clone it"
            )
        learns = learns and tensor.is_floating_point()
        neighbours.append(_Base(tensor, layout, name, learns, is_state))

    def _base(self, tensor: Tensor) -> _Base | None:
        for base in self._bases.get(_memory(tensor), []) if tensor.numel() else []:
            if tensor.dtype != base.tensor.dtype:
                raise place.refusal("views the bits of a tensor as another type")
            if base.layout.offset <= tensor.storage_offset() < base.layout.end:
                return base
        return None

    def is_traced(self, tensor: Tensor) -> bool:
        return self._base(tensor) is not None

    def learns(self, tensor: Tensor) -> bool:
        """Reports whether a gradient would flow back from a use of the tensor at this moment."""
        base = self._base(tensor)
        recorded = bool(self._decomposing) or torch.is_grad_enabled() and tensor.requires_grad
        return base is not None and base.learns and recorded

    def read(self, tensor: Tensor, *, detach: bool = False) -> Value:
        """Returns a tensor's present values. Call it while the tracer is paused or handling."""
        base = self._base(tensor)
        if base is None:
            return Value(self.graph.constant(tensor), tensor, is_constant=True)
        if base.name is None:
            raise place.refusal(
                "uses a by-product that Assay does not compute, such as the indices of a pooling, "
                "a running statistic that has just changed, the data of a PackedSequence, or the "
                "result of pad_packed_sequence without total_length"
            )
        name = base.name
        if base.learns and (detach or not self.learns(tensor)):
            name = self.graph(STOP_GRADIENT, name)
        name = views.read(self.graph, name, base.layout, Layout.of(tensor))
        return Value(name, tensor, is_constant=False)

    def forbid(self, is_wrong: Tensor, problem: str) -> None:
        """Refuses this batch if any of these truth values is true, and fails any later such one."""
        with self.paused():
            if is_wrong.any():
                raise self.refuse(f"meets {problem}")
            if self.is_traced(is_wrong):
                self.graph.forbid(self.read(is_wrong).name, problem)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets operators run without being recorded."""
        was, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = was

    def refuse(self, problem: str) -> Error:
        self.refusal = self.refusal or place.refusal(problem)
        return self.refusal

    def __torch_dispatch__(
        self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if self._paused:
            return func(*args, **kwargs or {})
        try:
            return self._handle(func, args, kwargs or {})
        except Error as error:
            self.refusal = self.refusal or error
            raise

    def _handle(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, operands = func.overloadpacket.__name__, _tensors((args, kwargs))
        if chance.is_rewritten(name):
            return self._record(func, args, kwargs, self._draw)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise place.refusal(f"draws random numbers with {name}, which Assay lacks")
        strays = [x for x in operands if x.requires_grad and x.is_leaf and not self.is_traced(x)]
        if torch.is_grad_enabled() and any(x.numel() for x in strays):
            raise place.refusal(
                "uses a tensor that requires a gradient, but is no parameter of the module; "
                "move it into the module, or freeze it with requires_grad_(False)"
            )
        if name in _SHAPED_LIKE or not any(map(self.is_traced, operands)):
            result = func(*args, **kwargs)
            return result.zero_() if "empty" in name else result  # so that captures repeat
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        only_views = func.is_view or torch.Tag.inplace_view in func.tags and "resize" not in name
        if name != "set_" and (only_views or name.lstrip("_") in ("unsafe_view", "unsafe_split")):
            return func(*args, **kwargs)
        if func.namespace == "prims":  # PyTorch's decompositions end in these.
            with self:
                return func.impl_aten(*args, **kwargs)
        if torch.Tag.data_dependent_output in func.tags:
            raise place.refusal(READS_A_VALUE)
        if func.namespace == "aten" and name.removesuffix("_") in OPERATORS:
            return self._record(func, args, kwargs, self._translate)
        return self._record(func, args, kwargs, self._decompose)

    def _record(
        self,
        func: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        prepare: Callable[..., Callable[[Any], Sequence[str | None]]],
    ) -> Any:
        """Runs an operator, and gives its results their names in the graph.

        prepare reads the operands before the operator may change them. It returns the function
        that adds the nodes once the result is known.
        """
        name = func.overloadpacket.__name__
        settings = {key: value for key, value in kwargs.items() if key != "out"}
        target = args[0] if name.endswith("_") else kwargs.get("out")
        learns = not chance.is_rewritten(name) and any(map(self.learns, _tensors((args, settings))))
        finish = prepare(func, args, settings)
        base = self._writable(target) if target is not None and target.numel() else None
        result = func(*args, **kwargs)
        outputs = _tensors(result)
        if not any(output.numel() for output in outputs):
            return result
        names = [*finish(result), *[None] * len(outputs)]
        if base is None:
            for output, output_name in zip(outputs, names, strict=False):
                self.define(output, output_name, learns=learns)
        else:
            self._write(base, Layout.of(target), str(names[0]))
            base.learns = base.learns or learns and base.tensor.is_floating_point()
        return result

    def _write(self, base: _Base, view: Layout, part: str) -> None:
        g, whole = self.graph, str(base.name)
        if base.learns and not self._decomposing and not torch.is_grad_enabled():
            # Under no_grad the values change, and the gradient passes as if they had not.
            old = views.read(g, whole, base.layout, view)
            part = g("Add", part, g("Sub", old, g(STOP_GRADIENT, old)))
        base.name = views.write(g, whole, base.layout, view, part)

    def _writable(self, target: Tensor) -> _Base:
        """Returns the base of a tensor that is about to change in place."""
        base = self._base(target)
        if base is None:
            whole = target.new_empty(0).set_(target.untyped_storage())
            if Layout.of(target).is_dense and target.numel() == whole.numel():
                whole = target.detach()
            self.define(whole, self.graph.constant(whole))
            return self._writable(target)
        if base.is_state:
            raise place.refusal(CHANGES_STATE.format(base.name))
        if base.learns and not self._decomposing and not target.requires_grad:
            raise place.refusal(
                "changes a tensor in place where autograd does not see it; change a clone instead"
            )
        return base

    def _translate(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[Any], Sequence[str | None]]:
        name = func.overloadpacket.__name__.removesuffix("_")
        moves_statistics = name == "native_batch_norm" and args[5] and args[3] is not None
        if moves_statistics:
            args = [*args[:3], self._statistic(args[3]), self._statistic(args[4]), *args[5:]]
        values, settings = tree_map_only(Tensor, self.read, (args, kwargs))

        def finish(result: Any) -> Sequence[str | None]:
            names = OPERATORS[name](self.graph, result, *values, **settings)
            return [names] if isinstance(names, str) else names

        return finish

    def _statistic(self, tensor: Tensor) -> Value:
        """Returns a running statistic that BatchNorm is about to move."""
        for name, buffer in self._buffers.items():
            if buffer is tensor:
                if name not in self.statistics:
                    self.define(buffer, None, is_state=True)
                self.statistics[name] = buffer
                return Value(name, buffer, is_constant=False)
        raise place.refusal("keeps running statistics that are not the buffers of a BatchNorm")

    def _copies(self, operands: object, *, detach: bool = False) -> Any:
        """Copies the traced operands, with the flow of their gradients settled beforehand."""

        def copy(tensor: Tensor) -> Tensor:
            if not self.is_traced(tensor):
                return tensor
            twin, learns = tensor.detach().clone(), self.learns(tensor) and not detach
            self.define(twin, self.read(tensor, detach=detach).name, learns=learns)
            return twin

        return tree_map_only(Tensor, copy, operands)

    @contextmanager
    def _recording_parts(self, func: object) -> Iterator[None]:
        """Records the simpler operators that stand in for func."""
        self._decomposing.append(func)
        try:
            with self:
                yield
        finally:
            self._decomposing.pop()

    def _decompose(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[Any], Sequence[str | None]]:
        """Records PyTorch's own definition of an operator in terms of simpler ones."""
        name = func.overloadpacket.__name__
        if torch.Tag.dynamic_output_shape in func.tags:
            raise place.refusal(
                f"calls {name}, whose result has a shape that depends on the data; "
                "multiply by a mask, or use torch.where"
            )
        own = DEFINITIONS.get(name.removesuffix("_")) if func.namespace == "aten" else None
        definition = own or decomposition_table.get(func)
        if definition is None or len(self._decomposing) > _DEEPEST:
            outermost = [*self._decomposing, func][0]
            raise place.refusal(f"calls the operator {outermost}, which Assay lacks")
        args, kwargs = self._copies((args, kwargs))
        if name.endswith("_") and not self.is_traced(args[0]):
            args = [args[0].clone(), *args[1:]]
        with self._recording_parts(func):
            parts = _tensors(definition(*args, **kwargs))
            with self.paused():
                names = [self.read(part).name for part in parts]
        return lambda _: names

    def _draw(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[Any], Sequence[str | None]]:
        """Records a random operator. As in PyTorch, no gradient flows through it."""
        args = self._copies(args, detach=True)
        generator = kwargs.get("generator") or torch.default_generator
        start = generator.get_state().numpy().tobytes()

        def draw(op: str, shape: Sequence[int]) -> Tensor:
            with self.paused():
                tensor = chance.steady(op, shape)
                drawn = self.graph(op, shape=[tensor.numel()])
                self.define(tensor, self.graph.reshape(drawn, shape))
            return tensor

        def finish(result: Tensor) -> Sequence[str | None]:
            if start in self.draws:
                raise place.refusal(REPEATS_DRAWS)
            if start != generator.get_state().numpy().tobytes():
                self.draws[start] = place.here()
            with self._recording_parts(func):
                values = chance.rewritten(func.overloadpacket.__name__, draw, args, result)
            result.copy_(values)
            return [self.read(values).name]

        return finish
