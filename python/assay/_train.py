"""Training on this machine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _program
from ._display import Display
from ._job import Job
from ._program import JobFile, Json
from ._results import History


def train(
    job: JobFile,
    out: str | os.PathLike[str] | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    cuda: bool = False,
    threads: int | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Job:
    """Trains a job on this machine, to the same bits as any cluster, and returns it.

    `job` is the path of a job file, or a dict of its fields, whose paths start from the working
    directory. The model, the metrics and a checkpoint go to `out`. That is runs/NAME for the file
    NAME.yaml by default, and runs/job for a dict. `resume` goes on from the checkpoint there.
    `set` overrides fields of the job, as {"optimizer.adam.lr": 0.01} does.
    Raises Error unless the job succeeds.
    """
    flags = _program.overrides(set)
    if out is not None:
        flags.append(f"--out={_program.as_path(out, 'out')}")
    if threads is not None:
        flags.append(f"--threads={threads}")
    if cuda:
        flags.append("--cuda")
    if resume:
        flags.append("--resume")
    display = Display(progress)
    result = _program.run("train", *flags, job=job, display=display, interrupted=_after_interrupt)
    display.warn(result["warnings"])
    return Job(result, History._from_metrics(Path(result["directory"], "metrics.csv")), display)


def _after_interrupt(result: Json) -> str:
    """Says what became of a local run after Ctrl-C."""
    if "directory" not in result:
        return "training was stopped; resume=True goes on from its last checkpoint, if it has one"
    directory = Path(result["directory"]).absolute()
    if result["state"] != "cancelled":
        return f"the job had already {result['state']}, and its files are in {directory}"
    return (
        f"training was stopped after round {result['round']} of {result['rounds']}; "
        f"its checkpoint is in {directory}, and the same call with resume=True goes on from there"
    )
