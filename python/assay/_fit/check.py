"""Compares Assay's loss and gradients with PyTorch's own, before anything is paid for."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .._error import Error
from . import place, state
from .chance import Steady
from .objective import Objective
from .rows import Batch

# A result may differ from PyTorch's by this share of its own norm.
_TOLERANCE = 2e-4
# Rounding can also turn a ReLU on or off, or be all that a gradient consists of. So a result that
# differs by more is held against how far PyTorch's own moves when each weight moves by this share.
_NUDGE, _NUDGED_TOLERANCE = 1e-5, 4


def _results(objective: Objective, batch: Batch, statistics: list[str]) -> dict[str, Tensor]:
    """Returns what PyTorch computes from a batch, under the names that `assay probe` uses."""
    module = objective.module
    trained = {name: p for name, p in module.named_parameters() if p.requires_grad and p.numel()}
    with state.trying(module, training=True):
        with Steady():  # Under checkpointing, the backward pass draws again.
            loss = objective.loss([tensor.clone() for tensor in batch])
            if not loss.requires_grad:
                raise Error("the loss depends on no parameter that requires a gradient")
            found = torch.autograd.grad(loss, list(trained.values()), allow_unused=True)
        results = {"loss": loss.detach().reshape(())}
        gradients = zip(trained, found, strict=True)
        results |= {f"gradient/{name}": g for name, g in gradients if g is not None}
        results |= {f"statistic/{name}": module.get_buffer(name).clone() for name in statistics}
    with state.trying(module, training=False), Steady():
        loss = objective.loss([tensor.clone() for tensor in batch])
    results["evaluation_loss"] = loss.reshape(())
    return {name: result.to_dense().double() for name, result in results.items()}


def _nudged(
    objective: Objective, batch: Batch, statistics: list[str], sign: int
) -> dict[str, Tensor]:
    """Returns the results for weights that have each been moved by a little."""
    generator = torch.Generator().manual_seed(0)
    originals = [(p, p.data) for p in objective.module.parameters()]
    try:
        for p, values in originals:
            p.data = values * (1 + sign * _NUDGE * torch.randn(p.shape, generator=generator))
        return _results(objective, batch, statistics)
    finally:
        for p, values in originals:
            p.data = values


def _describe(name: str) -> str:
    kind, _, tensor = name.partition("/")
    return {
        "loss": "the loss",
        "evaluation_loss": "the loss in eval()",
        "gradient": f"the gradient of {tensor}",
        "statistic": f"the running statistic {tensor}",
    }[kind]


def compare(
    objective: Objective,
    batch: Batch,
    statistics: list[str],
    probed: Mapping[str, Tensor],
    decays: bool,
) -> None:
    """Raises an Error that names the first of Assay's results that is not PyTorch's.

    Weight decay shrinks a parameter whose gradient is zero, and not one that has no gradient. So
    the two count as different if the job decays its weights.
    """
    try:
        wanted = _results(objective, batch, statistics)
    except (RuntimeError, IndexError, ValueError) as error:
        raise Error(f"the module or its loss fails in PyTorch: {place.failure(error)}") from error
    for name in sorted(wanted.keys() ^ probed.keys()):
        if decays and not (wanted[name] if name in wanted else probed[name]).any():
            raise Error(
                f"{_describe(name)} is always zero, and weight decay would not treat that "
                "parameter as in PyTorch; freeze it with requires_grad_(False)"
            )
        wanted.setdefault(name, torch.zeros(()))
    nudged: list[dict[str, Tensor]] = []
    norms = (float(x.norm()) for name, x in wanted.items() if name.startswith("gradient/"))
    largest = max(norms, default=0)
    for name, want in wanted.items():
        if not want.isfinite().all():
            raise Error(f"{_describe(name)} is not finite in PyTorch, before any training")
        got = probed[name].double() if name in probed else torch.zeros_like(want)
        distance, norm = float((got - want).norm()), float(want.norm())
        allowed = _TOLERANCE * norm + 1e-7 * (largest if name.startswith("gradient/") else 1)
        if distance <= allowed:
            continue
        nudged = nudged or [_nudged(objective, batch, statistics, sign) for sign in (1, -1)]
        moved = max(float((results.get(name, want) - want).norm()) for results in nudged)
        if not distance <= allowed + _NUDGED_TOLERANCE * moved:
            raise Error(
                f"Assay would not train this module as PyTorch does: {_describe(name)} has the "
                f"norm {norm:.4g} in PyTorch, and Assay's lies {distance:.4g} from it"
            )
