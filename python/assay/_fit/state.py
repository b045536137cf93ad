"""Keeps a module as the user gave it while it is tried out, and loads its trained weights."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import safetensors
import torch
from torch import Tensor, nn

from .._error import Error


def refuse_unfit(module: nn.Module) -> None:
    """Refuses a module whose parameters alone show that Assay would not train it rightly."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise Error(f"fit takes a plain torch.nn.Module, and was given a {type(module).__name__}")
    for name, p in module.named_parameters():
        if isinstance(p, nn.parameter.UninitializedParameter) or p.is_meta:
            raise Error(f"the parameter {name} has no values yet; run the module once first")
        if p.dtype != torch.float32:
            raise Error(f"{name} is {p.dtype}, and Assay trains float32; call module.float()")
        if p._backward_hooks or getattr(p, "_post_accumulate_grad_hooks", None):
            raise Error(f"{name} has a hook on its gradient, which Assay would not run")
    for name, part in module.named_modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise Error(f"{name} is TorchScript; give the module that it was made from")
        if part._backward_hooks or nn.modules.module._global_backward_hooks:
            raise Error(f"{name or 'the module'} has a backward hook, which Assay would not run")
    if torch.is_inference_mode_enabled():
        raise Error("nothing can be trained under torch.inference_mode(); call fit outside it")
    if not any(p.requires_grad for p in module.parameters()):
        raise Error("the module has no parameter that requires a gradient")
    if len({tensor.device for tensor in [*module.parameters(), *module.buffers()]}) > 1:
        raise Error("the module lies on several devices; move it to one")


@contextmanager
def on_the_cpu(module: nn.Module) -> Iterator[None]:
    device = next(module.parameters()).device
    module.cpu()
    try:
        yield
    finally:
        module.to(device)


def _uncompiled() -> AbstractContextManager[object]:
    """Makes torch.compile run the code as it is written. Importing the compiler takes seconds."""
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    stance: AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
    return stance


@contextmanager
def trying(module: nn.Module, *, training: bool) -> Iterator[None]:
    """Puts a module in one mode, and afterwards restores its modes, buffers and attributes.

    A module that is in training mode already keeps the modes of its parts, so that a BatchNorm in
    eval() stays frozen.
    """
    parts = [(part, dict(vars(part)), dict(part._buffers)) for part in module.modules()]
    held = [x for _, attributes, _ in parts for x in attributes.values() if type(x) is Tensor]
    held = [x for x in held if x.is_leaf and x.layout == torch.strided and x.is_contiguous()]
    values = [(buffer, buffer.detach().clone()) for buffer in [*module.buffers(), *held]]
    was_fast = torch.backends.mha.get_fastpath_enabled()
    try:
        if not (training and module.training):
            module.train(training)
        torch.backends.mha.set_fastpath_enabled(False)  # It gives zeros at padded positions.
        with torch.set_grad_enabled(training), torch.random.fork_rng(devices=[]), _uncompiled():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)
        for part, attributes, buffers in parts:
            for saved, present in ((attributes, vars(part)), (buffers, part._buffers)):
                present.clear()
                present.update(saved)
        for buffer, value in values:
            if buffer.shape != value.shape:
                buffer.data = value
            elif buffer.layout == torch.strided and not torch.equal(buffer, value):
                buffer.data.copy_(value)


def load(module: nn.Module, path: Path, names: list[str], steps: Mapping[str, int]) -> None:
    """Copies the named tensors of a file into a module, all or none, and adds to its counters."""
    own: dict[str, Tensor] = {**dict(module.named_parameters()), **dict(module.named_buffers())}
    with safetensors.safe_open(path, "pt") as file, torch.no_grad():
        stored = set(file.keys())
        for name in names:
            shape = file.get_slice(name).get_shape() if name in stored else None
            if name not in own or shape != list(own[name].shape):
                raise Error(f"{name} no longer fits the module; the trained weights are in {path}")
        for name in names:
            own[name].copy_(file.get_tensor(name))
        for name, count in steps.items():
            own[name] += count
