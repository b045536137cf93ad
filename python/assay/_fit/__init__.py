"""Trains a PyTorch module as PyTorch would, or not at all."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from .. import _program
from .._client import Client
from .._display import Display
from .._error import Error
from .._job import Job
from .._train import train
from . import check, state
from .capture import Capture, trace
from .objective import Loss, Objective, choose
from .rows import Arrays, Batch

__all__ = ["fit"]


def fit(
    module: nn.Module,
    data: Any,
    loss: Loss = None,
    *,
    test: Any = None,
    validation: Any = None,
    batch_size: int = 32,
    cluster: Client | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    cuda: bool = False,
    threads: int | None = None,
    resume: bool = False,
    yes: bool = False,
    **fields: Any,
) -> Job:
    """Trains a module, loads the trained weights into it, and returns the job.

    `data`, `test` and `validation` are each (inputs, labels) or a Dataset of such pairs. `inputs`
    is a tensor, or a tuple or dict of the module's arguments, and `labels` may be None. `loss` is
    a name from the job file, or a function of (output, labels). Other keywords are the job file's
    fields, such as `rounds` and `optimizer`.

    The job runs on `cluster` if that is given, with `yes` as in Client.submit. Otherwise it runs on
    this machine, with `cuda`, `threads` and `resume` as in train. Its files go to `out`, which is
    runs/ and the name of the module's class by default.

    Raises Error, and leaves the module as it was, unless the job succeeds.
    """
    while isinstance(module, nn.DataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # This is what torch.compile has wrapped.
    state.refuse_unfit(module)
    _check_arguments(batch_size, fields, cluster, cuda or resume or threads is not None)
    if out is None:
        out = Path("runs", re.sub(r"\W", "_", type(module).__name__))
    with tempfile.TemporaryDirectory(prefix="assay-fit-") as scratch:
        arrays = Arrays(Path(scratch, "data"), module)
        for split, rows in {"train": data, "validation": validation, "test": test}.items():
            if rows is not None or split == "train":
                arrays.write(split, rows, progress)
        with state.on_the_cpu(module):
            job_file, changing, counters, faults = _prepare(arrays, loss, batch_size, fields)
        if cluster is None:
            with _explaining(faults):
                job = train(
                    job_file, out, cuda=cuda, threads=threads, resume=resume, progress=progress
                )
        else:
            job = cluster.submit(job_file, yes=yes, progress=progress)
            # The download copies a base from the scratch folder, and so does not fetch it.
            with _explaining(faults):
                job.wait(progress=progress).download(out)
    steps = (job.kept_round or job.round) * job.spec.get("local", {}).get("steps", 1)
    counted = {name: count * steps for name, count in counters.items()}
    state.load(module, Path(job.directory or out, "model.safetensors"), changing, counted)
    return job


@contextmanager
def _explaining(faults: list[str]) -> Iterator[None]:
    """Adds to the error of a job that has diverged what else may have made its loss NaN."""
    try:
        yield
    except Error as error:
        if not faults or "diverged" not in str(error):
            raise
        causes = ", or ".join(faults)
        raise Error(f"{error}\nA batch may also have led to {causes}", error.result) from None


def _check_arguments(
    batch_size: object, fields: Mapping[str, Any], cluster: object, is_local: bool
) -> None:
    if not isinstance(batch_size, int) or not 1 <= batch_size <= 65536:
        raise Error(f"batch_size is {batch_size!r}, and must be a whole number from 1 to 65536")
    if "model" in fields:
        raise Error("fit makes the job's model from the module, so leave out model")
    if isinstance(fields.get("optimizer"), torch.optim.Optimizer | type | str):
        raise Error('optimizer must be written as in a job file, such as {"adam": {"lr": 0.001}}')
    options = fields.get("dataset", {})
    if not isinstance(options, Mapping) or not set(options) <= {"flip", "crop"}:
        raise Error("with fit, dataset may set only flip and crop; prepare the rows in PyTorch")
    if cluster is not None and not isinstance(cluster, Client):
        raise Error(f"cluster must be an assay.Client, as in assay.Client({cluster!r:.80})")
    if cluster is not None and is_local:
        raise Error("cuda, threads and resume are for this machine, so leave them out with cluster")


def _prepare(
    arrays: Arrays, loss: Loss, batch_size: int, fields: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str], dict[str, int], list[str]]:
    """Captures and checks the module, beside its arrays.

    Returns the job file, the names of the tensors that the job changes, how far one step moves
    each of the module's counters, and the capture's faults.
    """
    module, form, path = arrays.module, arrays.form, arrays.folder.with_name("model.onnx")
    batches = [arrays.batch(range(batch_size)), arrays.batch(range(-1, -batch_size - 1, -1))]
    with state.trying(module, training=True):
        trial = trace("trial", module, Objective(module, form).output, form.input_names, batches[0])
    seen = (trial.returned, form.unflatten(batches[0])[1], trial.last_operator)
    objective = choose(module, form, loss, seen, arrays.label_range)
    del trial, seen  # They hold a whole batch's activations.
    if any(fields.get("dataset", {}).values()):
        _check_augmentation(objective)
    held_out = (rows for split, rows in arrays.rows.items() if split != "train")
    capture = Capture(objective, batches, {rows % batch_size for rows in held_out} - {0})
    model_files = capture.save(path)

    dataset = {"source": arrays.folder, "inputs": objective.names}
    if objective.named:
        dataset["unseen_classes"] = True
        is_real = not {"mse", "l1"}.isdisjoint(objective.named)
        dataset |= {"label_kind": "real"} if is_real else {}
    job_file: dict[str, Any] = {
        "model": {"onnx": model_files},
        "loss": objective.named or {"graph": {}},
        "batch_size": batch_size,
    }
    _check(capture, objective, batches, arrays, {**job_file, "dataset": dataset}, _decays(fields))
    job_file |= {**fields, "dataset": {**dataset, **fields.get("dataset", {})}}
    if "test" not in arrays.rows:
        job_file["dataset"]["test"] = 0
    return job_file, capture.changing, capture.counters, capture.faults


def _check_augmentation(objective: Objective) -> None:
    """Refuses flip and crop where they would not move all of a row together."""
    if len(objective.names) > 1 or any(len(shape) > 1 for shape, _ in objective.form.kinds[1:]):
        raise Error(
            "flip and crop need a module with one input, a named loss, and labels that are no "
            "images; augment in the module's forward instead"
        )


def _decays(fields: Mapping[str, Any]) -> bool:
    """Reports whether a job's fields ask for weight decay, at any depth."""
    return any(
        key == "adamw"
        or (key in ("weight_decay", "weightDecay") and bool(value))
        or (isinstance(value, Mapping) and _decays(value))
        for key, value in fields.items()
    )


def _check(
    capture: Capture,
    objective: Objective,
    batches: list[Batch],
    arrays: Arrays,
    job_file: dict[str, Any],
    decays: bool,
) -> None:
    """Runs the batches through Assay and through PyTorch, and raises Error unless they agree."""
    probe = Arrays(arrays.folder.with_name("probe"), arrays.module)
    probe.form, rows = arrays.form, [torch.cat(parts) for parts in zip(*batches, strict=True)]
    probe.write_batch("test", rows)
    if objective.named:  # The probe must have as many classes as the job.
        rows[-1] = rows[-1].clone()
        rows[-1].view(-1)[0] = arrays.label_range()[1]
    probe.write_batch("train", rows)
    results = arrays.folder.with_name("probe.safetensors")
    job_file |= {"slots": 1, "dataset": {**job_file["dataset"], "source": probe.folder}}
    try:
        _program.run("probe", f"--out={results}", job=job_file, display=Display(False))
    except Error as error:
        raise Error(capture.locate(str(error))) from None
    probed = safetensors.torch.load_file(results)
    for i, batch in enumerate(batches):
        own = {k.removeprefix(f"{i}/"): v for k, v in probed.items() if k.startswith(f"{i}/")}
        check.compare(objective, batch, capture.statistics, own, decays)
