"""Joins a module and its loss into one function of a batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

from .._error import Error
from .rows import Batch, Form

# A Loss is a name from the job file, that field of the job file, or a function of the module's
# output and the labels.
Loss = str | Mapping[str, Any] | Callable[[Any, Any], Tensor] | None

_NAMES = ("cross_entropy", "binary_cross_entropy", "mse", "l1")
_MOST_CLASSES = 1 << 16


def outputs_of(output: Any) -> list[Tensor]:
    """Returns the tensors in what a module returns. The logits come first, if they are named."""
    if isinstance(output, Mapping):
        output = [output[key] for key in sorted(output, key=lambda key: key != "logits")]
    tensors = [x for x in tree_leaves(output) if isinstance(x, Tensor) and x.numel()]
    if not tensors:
        raise Error(f"the module returns a {type(output).__name__}, which holds no tensor")
    return tensors


@dataclass(frozen=True)
class Objective:
    """A module with its loss. Exactly one of function and named is set."""

    module: nn.Module
    form: Form
    function: Callable[[Any, Any], Tensor] | None = None
    # The job file's field `loss`, for a loss that the program computes and reports accuracy for.
    named: dict[str, dict[str, Any]] | None = None
    # The ONNX operator that makes the module's output. A named loss includes a last activation.
    last_operator: str = ""

    @property
    def names(self) -> list[str]:
        """The fields that are inputs of the graphs."""
        return self.form.input_names if self.named else self.form.names

    def output(self, batch: Batch) -> Any:
        inputs, _ = self.form.unflatten(batch)
        return self.module(**inputs) if isinstance(inputs, dict) else self.module(*inputs)

    def loss(self, batch: Batch) -> Tensor:
        output, (_, labels) = self.output(batch), self.form.unflatten(batch)
        loss = (self.function or self._named_loss)(output, labels)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.is_floating_point():
            found = f"a tensor of the shape {list(loss.shape)}" if torch.is_tensor(loss) else loss
            raise Error(
                f"the loss is {found!s:.100}, and must be a tensor of one real number; "
                "give loss a function of (output, labels) that returns a mean"
            )
        return loss

    def _named_loss(self, output: Any, labels: Tensor) -> Tensor:
        """Computes the job file's loss in PyTorch, for the check."""
        ((name, options),) = (self.named or {}).items()
        scores, weights = outputs_of(output)[0], options.get("class_weights")
        if name == "cross_entropy":
            scores = scores.reshape(labels.numel(), -1)
            if weights is not None:
                weights = torch.ones(scores.shape[1])
                weights[: len(options["class_weights"])] = torch.tensor(options["class_weights"])
            return functional.cross_entropy(
                scores.log() if self.last_operator == "Softmax" else scores,
                labels.flatten().long(),
                weights,
                label_smoothing=options.get("label_smoothing", 0),
            )
        scores, labels = scores.reshape(labels.shape), labels.float()
        if name != "binary_cross_entropy":
            return getattr(functional, f"{name}_loss")(scores, labels)
        if self.last_operator == "Sigmoid":
            no, yes = (1 - scores).log(), scores.log()
        else:
            no, yes = functional.logsigmoid(-scores), functional.logsigmoid(scores)
        no_weight, yes_weight = weights if weights is not None else (1, 1)
        return -(no_weight * (1 - labels) * no + yes_weight * labels * yes).mean()


def _own_loss(output: Any, _: None) -> Any:
    """Takes the loss from a module that returns it, alone or under the name loss."""
    return output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)


def _name_for(loss: Any, scores: Tensor, labels: Tensor) -> str:
    """Returns the name under which the program has the very same loss, or ""."""
    is_mean = getattr(loss, "reduction", None) == "mean"
    is_plain = type(loss) is nn.CrossEntropyLoss and is_mean and loss.weight is None
    if loss is functional.cross_entropy or is_plain and loss.ignore_index < 0:
        fits = scores.dim() == 2 and labels.dim() == 1 and labels.dtype == torch.int64
        return "cross_entropy" if fits else ""
    if scores.shape != labels.shape or not labels.is_floating_point():
        return ""
    if loss is functional.mse_loss or type(loss) is nn.MSELoss and is_mean:
        return "mse"
    return "l1" if loss is functional.l1_loss or type(loss) is nn.L1Loss and is_mean else ""


def choose(
    module: nn.Module,
    form: Form,
    loss: Loss,
    trial: tuple[Any, Any, str],
    label_range: Callable[[], tuple[float, float]],
) -> Objective:
    """Returns the objective for fit's argument `loss`.

    trial holds the module's output for a batch, the batch's labels, and the operator that made the
    output. A function of PyTorch's that the program has by name is replaced by that name.
    """
    output, labels, last_operator = trial
    if loss is None and labels is None:
        return Objective(module, form, function=_own_loss)
    if isinstance(loss, type):
        raise Error(f"loss is the class {loss.__name__}; give an instance, {loss.__name__}()")
    if callable(loss):
        are_tensors = isinstance(output, Tensor) and isinstance(labels, Tensor)
        name = _name_for(loss, output, labels) if are_tensors else ""
        options = {}
        if name == "cross_entropy":
            least, greatest = label_range()
            is_same = last_operator != "Softmax" and least >= 0 and 0 < greatest < _MOST_CLASSES
            name = name if is_same else ""
            options["label_smoothing"] = getattr(loss, "label_smoothing", 0.0)
        if name:
            return Objective(module, form, named={name: options})
        return Objective(module, form, function=loss)
    if not isinstance(labels, Tensor):
        raise Error(
            "this loss needs one tensor of labels; give loss a function of (output, labels)"
        )
    scores = outputs_of(output)[0]
    has_classes_last = scores.dim() <= 2 or scores.shape[:-1].numel() == labels.numel()
    has_classes_second = scores.dim() > 2 and scores[:, 0].shape == labels.shape
    is_unsure = loss is None and has_classes_second
    if loss is None:
        loss = "mse" if labels.is_floating_point() else "cross_entropy"
    named = dict(loss) if isinstance(loss, Mapping) else {str(loss): {}}
    if len(named) != 1 or not set(named) <= set(_NAMES):
        raise Error(f"loss is {loss!r:.100}, and must be a function or one of {', '.join(_NAMES)}")
    if "cross_entropy" in named and (is_unsure or not has_classes_last):
        raise Error(
            f"the output has the shape {list(scores.shape)} and the labels {list(labels.shape)}; "
            'give loss=F.cross_entropy if the classes lie on the second axis, and "cross_entropy" '
            "if they lie on the last"
        )
    if not all(options is None or isinstance(options, Mapping) for options in named.values()):
        raise Error(f"loss is {loss!r:.100}, and its settings must be a dict")
    named = {name: dict(options or {}) for name, options in named.items()}
    return Objective(module, form, named=named, last_operator=last_operator)
