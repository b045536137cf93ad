"""Calls to a cluster."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _program
from ._display import Display
from ._error import Error
from ._job import Comparison, Job, Target, after_interrupted_submission, submission_flags
from ._program import JobFile, Json
from ._results import Balance, Quote

# Texts is one text, or several.
Texts = str | Iterable[str]


class Client:
    """A client of a cluster, for one account. Every call carries on through a failover.

    `address` is a coordinator's HOST:PORT, or a list of them. A cluster with TLS takes its `join`
    string and an account's `token`. What is left out comes from the ASSAY_ variables or from the
    login that `assay login` has stored, which `context` may name. Making a Client calls nobody.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        join: str | None = None,
        token: str | None = None,
        context: str | os.PathLike[str] | None = None,
    ) -> None:
        flags = []
        if address is not None:
            addresses = address if isinstance(address, list | tuple) and address else [address]
            flags += [f"--coordinator={_text(one, 'address')}" for one in addresses]
        if context is not None:
            flags.append(f"--context={os.path.abspath(_program.as_path(context, 'context'))}")
        # Every user of a machine can read a command line, so the secrets go in variables.
        secrets = {
            f"ASSAY_{name.upper()}": _text(value, name)
            for name, value in (("join", join), ("token", token))
            if value is not None
        }
        self._target = Target(tuple(flags), secrets)

    def submit(
        self,
        job: JobFile,
        *,
        set: Mapping[str, Any] | None = None,
        tags: Texts = (),
        yes: bool = False,
        request_id: str | None = None,
        progress: bool = True,
    ) -> Job:
        """Uploads a job's files, submits the job, and returns it without waiting for it.

        `job` is the path of a job file, or a dict of its fields, whose paths start from the working
        directory. If the job costs real money, the sum is shown. A person at a terminal or in a
        notebook is then asked, unless `yes` is true. Calls with the same `request_id` submit only
        one job, so that a script can retry. `set` overrides fields of the job, as
        {"optimizer.adam.lr": 0.01} does, and `tags` adds to the job's tags.
        """
        flags = [*submission_flags(yes, request_id), *_program.overrides(set), *_flags("tag", tags)]
        display = Display(progress)
        result = _program.run(
            *("job", "submit", *self._target.flags, *flags),
            job=job,
            env=self._target.secrets,
            display=display,
            interrupted=after_interrupted_submission,
        )
        return Job(result, self._target, display)

    def quote(self, job: JobFile, *, set: Mapping[str, Any] | None = None) -> Quote:
        """Returns what a job would cost, and about how long it would take."""
        args = ("job", "quote", *self._target.flags, *_program.overrides(set))
        return Quote._from_json(_program.run(*args, job=job, env=self._target.secrets))

    def job(self, id: str) -> Job:
        """Returns the job with this id, this start of an id, or this name."""
        args = ("job", "status", *self._target.flags, "--", _text(id, "the job's id"))
        return Job(_program.run(*args, env=self._target.secrets), self._target, Display())

    def jobs(
        self,
        *,
        tags: Texts = (),
        states: Texts = (),
        name: str | None = None,
        where: Texts = (),
        sort: str | None = None,
        limit: int | None = None,
    ) -> list[Job]:
        """Returns the jobs that the account may see, the newest first, or the best by `sort` first.

        A job must have all the `tags`, be in one of the `states`, and meet each condition in
        `where`, such as "test_accuracy>0.9". `sort` is a figure such as "validation_loss".
        """
        flags = [*_flags("tag", tags), *_flags("state", states), *_flags("where", where)]
        given = {"name": name, "sort": sort, "limit": limit}
        flags += [f"--{flag}={value}" for flag, value in given.items() if value is not None]
        return self._jobs_in(self._run("list", *flags))

    def best(self, figure: str = "validation_loss", *, tags: Texts = ()) -> Job:
        """Returns the job with all these tags that has succeeded with the best such figure."""
        return self._jobs_in(self._run("list", f"--best={figure}", *_flags("tag", tags)))[0]

    def wait(
        self,
        jobs: Iterable[Job | str] = (),
        *,
        tags: Texts = (),
        allow_failures: bool = False,
        accept_suspect_tasks: bool = False,
        progress: bool = True,
    ) -> list[Job]:
        """Follows these jobs, and those with all the `tags`, to their ends, and returns them.

        Once all have ended, it raises Error unless all have succeeded, or with `allow_failures`
        unless one has. It brings each Job that it was given up to date.
        """
        given = _several(jobs)
        flags = [
            *_flags("tag", tags),
            f"--allow-failures={allow_failures}",
            f"--accept-suspect-tasks={accept_suspect_tasks}",
        ]

        def ended(result: Json) -> list[Job]:
            # The program prints a single job by itself.
            found = result.get("jobs", [result] if "state" in result else [])
            latest = {one["id"]: one for one in found}
            for job in given:
                if isinstance(job, Job) and job.id in latest:
                    job._update(latest[job.id])
            return self._jobs_in({"jobs": found})

        try:
            return ended(self._run("wait", *flags, "--", *_ids(given), display=Display(progress)))
        except Error as error:
            ended(error.result or {})
            raise

    def compare(
        self, jobs: Iterable[Job | str] = (), *, tags: Texts = (), sort: str | None = None
    ) -> Comparison:
        """Ranks these jobs and those with all the `tags`, and finds the settings that differ."""
        flags = [*_flags("tag", tags), *_flags("sort", () if sort is None else sort)]
        result = self._run("compare", *flags, "--", *_ids(jobs))
        values = {k: [job["settings"][k] for job in result["jobs"]] for k in result["settings"]}
        return Comparison(self._jobs_in(result), values, result["sorted_by"])

    def _run(self, command: str, *args: str, display: Display | None = None) -> Json:
        """Runs a subcommand of `assay job`."""
        line = ("job", command, *self._target.flags, *args)
        return _program.run(*line, env=self._target.secrets, display=display)

    def _jobs_in(self, result: Json) -> list[Job]:
        return [Job(one, self._target, Display()) for one in result["jobs"]]

    def balance(self) -> Balance:
        """Returns the account's money."""
        result = _program.run("wallet", *self._target.flags, env=self._target.secrets)
        return Balance._from_json(result)


def _several(values: object) -> list[object]:
    """Returns an argument that is one value or several as a list."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [values]


def _flags(name: str, values: Texts) -> list[str]:
    """Returns a flag for each value."""
    return [f"--{name}={_text(value, name)}" for value in _several(values)]


def _ids(jobs: object) -> list[str]:
    """Returns the arguments that stand for some jobs."""
    return [job.id if isinstance(job, Job) else _text(job, "a job's id") for job in _several(jobs)]


def _text(value: object, name: str) -> str:
    """Returns an argument that must be text. An empty one would choose the stored login."""
    if not isinstance(value, str):
        raise Error(f"{name} must be a str, and not a {type(value).__name__}")
    if not value.strip():
        raise Error(f"{name} is empty")
    return value.strip()
