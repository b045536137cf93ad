"""A job, on a cluster or on this machine."""

import contextlib
import copy
import os
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self

from . import _program
from ._display import Display, is_attended
from ._error import Error
from ._program import Json
from ._results import Coverage, History, xmr

State = Literal["waiting", "running", "paused", "succeeded", "failed", "cancelled"]


@dataclass(frozen=True)
class Target:
    """The flags and the variables that name a cluster and an account to the program."""

    flags: tuple[str, ...]
    secrets: Mapping[str, str] = field(repr=False)


@dataclass(init=False, repr=False)
class Job:
    """A job as it was last seen. Its methods bring the fields up to date.

    A score is None until it has been measured, and money is in XMR. `json` has every field that
    `assay job status --json` prints.
    """

    id: str
    name: str
    tags: list[str]
    owner: str
    state: State
    reason: str
    round: int
    rounds: int
    kept_round: int | None
    """With `keep: best`, the rounds that the resulting model was trained for."""
    model_hash: str
    train_loss: float | None
    validation_loss: float | None
    validation_accuracy: float | None
    test_loss: float | None
    test_accuracy: float | None
    samples_per_second: float
    seconds_left: float | None
    """About how long the remaining rounds take. It is None unless the job is running."""
    tasks: int
    audits: int
    rewinds: int
    convicted: list[str]
    suspect_tasks: int
    coverage: Coverage | None
    """How much of the model a cluster has recomputed. A job on this machine has None."""
    budget: Decimal
    spent: Decimal
    play_money: bool
    transcript_hash: str
    submit_time: datetime | None
    end_time: datetime | None
    classes: list[str]
    confusion_matrix: list[list[int]]
    warnings: list[str]
    spec: dict[str, Any]
    """The job file with every default filled in."""
    directory: Path | None
    """The folder with the job's files: a local run's, or that of the last download."""
    json: dict[str, Any]

    def __init__(self, result: Json, origin: Target | History, display: Display) -> None:
        """`train` and `Client` make jobs. `origin` is the cluster, or a local run's history."""
        self._origin = origin
        self._display = display
        self.directory = None
        self._update(result)

    def _update(self, result: Json) -> None:
        for name in (f.name for f in fields(self) if f.name in result):
            setattr(self, name, result[name])
        self.budget, self.spent = xmr(result["budget"]), xmr(result["spent"])
        self.submit_time, self.end_time = _time(result["submit_time"]), _time(result["end_time"])
        self.kept_round = result.get("kept_round")
        self.confusion_matrix = result["confusion_matrix"] or []
        coverage = result.get("coverage")
        self.coverage = Coverage._from_json(coverage) if coverage else None
        if "directory" in result:
            self.directory = Path(result["directory"]).absolute()
        self.json = result

    def __repr__(self) -> str:
        names = ("id", "state", "round", "rounds", "test_loss", "test_accuracy", "model_hash")
        known = (f"{n}={getattr(self, n)!r}" for n in names if getattr(self, n) not in (None, ""))
        return f"Job({', '.join(known)})"

    def refresh(self) -> Self:
        """Fetches the job's present state, and returns the job."""
        if isinstance(self._origin, Target):
            self._update(self._run("status"))
        return self

    def wait(self, *, progress: bool = True, accept_suspect_tasks: bool = False) -> Self:
        """Follows the job to its end, through failovers, and returns it.

        Raises Error unless the job succeeds. It also does so if the model rests on unchecked work
        of a convicted peer, unless `accept_suspect_tasks` is true.
        """
        for _ in self.watch(progress=progress, accept_suspect_tasks=accept_suspect_tasks):
            pass
        return self

    def watch(
        self, *, progress: bool = False, accept_suspect_tasks: bool = False
    ) -> Generator[Self, None, None]:
        """Is like wait, but yields a copy of the job whenever it changes, and at its end.

        The job goes on if the loop is left early.
        """
        if not isinstance(self._origin, Target):
            yield copy.copy(self)
            return
        self._display.progress = progress
        flags = (*self._origin.flags, *_accepting(accept_suspect_tasks))
        states = _program.stream(
            *("job", "wait", *flags, "--", self.id),
            env=self._origin.secrets,
            display=self._display,
            interrupted=self._after_interrupt,
        )
        with contextlib.closing(states):
            for state in states:
                self._update(state)
                yield copy.copy(self)
        self._display.warn(self.warnings)

    def _after_interrupt(self, result: Json) -> str:
        if "state" in result:
            self._update(result)
            return f"job {self.id} had already ended, and has the state {self.state}"
        return goes_on(self.id)

    def cancel(self) -> Self:
        """Ends the job, keeps what it has finished, and returns it."""
        self._update(self._run("cancel"))
        return self

    def extend(
        self,
        rounds: int,
        *,
        budget: Decimal | str | None = None,
        yes: bool = False,
        request_id: str | None = None,
        accept_suspect_tasks: bool = False,
    ) -> "Job":
        """Submits a new job that goes on from this one's end, and returns it without waiting.

        The new job has `rounds` in all, and pays only for those that this job has not done.
        `budget` is in XMR, and `yes` and `request_id` are as in Client.submit.
        """
        if not isinstance(self._origin, Target):
            raise Error(
                "the job has run on this machine; train it with more rounds and resume=True"
            )
        flags = [*submission_flags(yes, request_id), *_accepting(accept_suspect_tasks)]
        if budget is not None:
            flags.append(
                f"--budget={budget:f}" if isinstance(budget, Decimal) else f"--budget={budget}"
            )
        display = Display()
        result = _program.run(
            *("job", "extend", *self._origin.flags, f"--rounds={rounds}", *flags, "--", self.id),
            env=self._origin.secrets,
            display=display,
            interrupted=after_interrupted_submission,
        )
        return Job(result, self._origin, display)

    def download(
        self,
        directory: str | os.PathLike[str],
        *,
        with_data: bool = False,
        with_checkpoints: bool = False,
        accept_suspect_tasks: bool = False,
    ) -> Path:
        """Saves the job's model, job file and transcript, and returns the folder's path.

        `with_data` saves the shards too, and `with_checkpoints` the kept checkpoints.
        """
        out = Path(_program.as_path(directory, "the directory")).absolute()
        flags = [
            f"--out={out}",
            f"--with-data={with_data}",
            f"--with-checkpoints={with_checkpoints}",
        ]
        self._update(self._run("download", *flags, *_accepting(accept_suspect_tasks)))
        self.directory = out
        return out

    def history(self) -> History:
        """Returns the job's training losses, validations and incidents."""
        if isinstance(self._origin, History):
            return self._origin
        return History._from_json(self._run("history"))

    def _run(self, command: str, *flags: str) -> Json:
        """Runs a subcommand of `assay job` on this job."""
        if not isinstance(self._origin, Target):
            place = f", and its files are in {self.directory}" if self.directory else ""
            raise Error(f"there is nothing to {command}: the job has run on this machine{place}")
        args = ("job", command, *self._origin.flags, *flags, "--", self.id)
        stopped = f"assay job {command} {self.id} was cut off, and may be repeated"
        return _program.run(*args, env=self._origin.secrets, interrupted=lambda _: stopped)


@dataclass(frozen=True)
class Comparison:
    """Jobs from the best to the worst, with the settings in which they differ."""

    jobs: list[Job]
    settings: dict[str, list[Any]]
    """For each setting that differs, its value in each of `jobs`, or None where a job lacks it."""
    sorted_by: str

    def __str__(self) -> str:
        rows = [["id", "state", self.sorted_by, *self.settings]]
        for i, job in enumerate(self.jobs):
            values = [getattr(job, self.sorted_by), *(one[i] for one in self.settings.values())]
            rows.append([job.id, job.state, *("-" if v is None else str(v) for v in values)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def goes_on(job_id: str) -> str:
    """Says what becomes of a cluster's job after Ctrl-C."""
    return (
        f"job {job_id} goes on in the cluster; on a Client, job({job_id!r}).wait() follows it, "
        f"and job({job_id!r}).cancel() ends it"
    )


def after_interrupted_submission(result: Json) -> str:
    """Says what became of a submission after Ctrl-C."""
    if "id" in result:
        return goes_on(result["id"])
    if result.get("outcome_unknown"):
        return (
            "the cluster may have taken the job; "
            f"a retry is safe only with request_id={result['request_id']!r}"
        )
    if "error" in result:
        return "no job was submitted"
    return "the submission was cut off; Client.jobs() shows whether the cluster has taken the job"


def submission_flags(yes: bool, request_id: str | None) -> list[str]:
    """Returns the flags with which the program submits a job, and does not wait for it."""
    flags = ["--wait=false"]
    if yes or not is_attended():
        flags.append("--yes")
    if request_id is not None:
        flags.append(f"--request-id={request_id}")
    return flags


def _accepting(suspect_tasks: bool) -> list[str]:
    return ["--accept-suspect-tasks"] if suspect_tasks else []


def _time(text: str) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
