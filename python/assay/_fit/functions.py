"""Handles the functions of PyTorch that the tracer cannot see, or would see only in pieces."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .recurrent import Recurrent
from .selected import Selected
from .tracer import CHANGES_STATE, READS_A_VALUE, Tracer

_LEAVE_PYTORCH = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__}
_MAKE_TENSORS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
_SELECT = {Tensor.__getitem__, Tensor.masked_select, torch.masked_select}
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__


class Functions(TorchFunctionMode):
    """Stands above autograd while a Tracer records."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer, self.recurrent = tracer, Recurrent(tracer)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.is_autocast_enabled("cpu"):
            raise self.tracer.refuse("runs under autocast, and Assay trains in float32; remove it")
        if Selected in types:
            return Selected.__torch_function__(func, types, args, kwargs)
        if func in _LEAVE_PYTORCH and self.tracer.is_traced(args[0]):
            raise self.tracer.refuse(READS_A_VALUE)
        if func in _MAKE_TENSORS:  # These read the tensors in a list without the tracer seeing it.
            lists = [x for x in (*args, *kwargs.values()) if isinstance(x, list | tuple)]
            if any(isinstance(x, Tensor) and self.tracer.is_traced(x) for x in tree_leaves(lists)):
                raise self.tracer.refuse("reads tensors' values in Python; use torch.stack")
        if func == _SET_DATA and any(map(self.tracer.is_traced, args)):
            raise self.tracer.refuse(CHANGES_STATE.format("a tensor by assigning to its .data"))
        if func is Tensor.register_hook:
            raise self.tracer.refuse("registers a hook on a gradient, which Assay would not run")
        if func is functional.one_hot and len(args) + len(kwargs) == 2:
            return self._one_hot(*args, **kwargs)
        if func is functional.embedding_bag and args[0].dim() == 2:
            return self._bag(*args, **kwargs)
        selects = func in _SELECT and len(args) == 2 and self._is_mask(*args)
        if selects and (func is Tensor.__getitem__ or args[0].shape == args[1].shape):
            return Selected.of(self.tracer, *args)
        return self.recurrent.record(func, args) or func(*args, **kwargs)

    def _is_mask(self, x: object, index: object) -> bool:
        """Reports whether an index is a mask on the leading axes of x that depends on the data."""
        if not isinstance(x, Tensor) or not isinstance(index, Tensor) or index.dtype != torch.bool:
            return False
        fits = index.dim() > 0 and index.shape == x.shape[: index.dim()]
        return fits and self.tracer.is_traced(index)

    def _one_hot(self, input: Tensor, num_classes: int) -> Tensor:
        """PyTorch's own one_hot reads the labels in Python, to check them."""
        if num_classes < 0:
            return functional.one_hot(input, num_classes)
        self.tracer.forbid((input < 0) | (input >= num_classes), "a class out of range")
        return (input.unsqueeze(-1) == torch.arange(num_classes)).long()

    def _bag(self, ids: Tensor, table: Tensor, **options: Any) -> Tensor:
        """Records an EmbeddingBag whose bags are the rows of ids."""
        lookup = ("padding_idx", "max_norm", "norm_type", "scale_grad_by_freq")
        rows = functional.embedding(ids, table, **{key: options[key] for key in lookup})
        padding = options["padding_idx"]
        kept = (ids != (-1 if padding is None else padding % len(table))).unsqueeze(2)
        if options["per_sample_weights"] is not None:
            rows = rows * options["per_sample_weights"].unsqueeze(2)
        if options["mode"] == "max":
            return rows.where(kept, -torch.inf).max(1).values.where(kept.any(1), 0)
        total = rows.where(kept, 0).sum(1)
        return total if options["mode"] == "sum" else total / kept.sum(1).clamp(min=1)
