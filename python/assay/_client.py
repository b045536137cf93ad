"""Calls to a cluster."""

import os
from collections.abc import Sequence

from . import _program
from ._display import Display
from ._error import Error
from ._job import Job, Target, after_interrupted_submission, submission_flags
from ._program import JobFile
from ._results import Balance, Quote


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
        yes: bool = False,
        request_id: str | None = None,
        progress: bool = True,
    ) -> Job:
        """Uploads a job's files, submits the job, and returns it without waiting for it.

        `job` is the path of a job file, or a dict of its fields, whose paths start from the working
        directory. If the job costs real money, the sum is shown. A person at a terminal or in a
        notebook is then asked, unless `yes` is true. Calls with the same `request_id` submit only
        one job, so that a script can retry.
        """
        flags = submission_flags(yes, request_id)
        display = Display(progress)
        result = _program.run(
            *("job", "submit", *self._target.flags, *flags),
            job=job,
            env=self._target.secrets,
            display=display,
            interrupted=after_interrupted_submission,
        )
        return Job(result, self._target, display)

    def quote(self, job: JobFile) -> Quote:
        """Returns what a job would cost."""
        args = ("job", "quote", *self._target.flags)
        return Quote._from_json(_program.run(*args, job=job, env=self._target.secrets))

    def job(self, id: str) -> Job:
        """Returns the job with this id."""
        args = ("job", "status", *self._target.flags, "--", _text(id, "the job's id"))
        return Job(_program.run(*args, env=self._target.secrets), self._target, Display())

    def jobs(self) -> list[Job]:
        """Returns the jobs that the account may see, the newest first."""
        result = _program.run("job", "list", *self._target.flags, env=self._target.secrets)
        return [Job(one, self._target, Display()) for one in result["jobs"]]

    def balance(self) -> Balance:
        """Returns the account's money."""
        result = _program.run("wallet", *self._target.flags, env=self._target.secrets)
        return Balance._from_json(result)


def _text(value: object, name: str) -> str:
    """Returns an argument that must be text. An empty one would choose the stored login."""
    if not isinstance(value, str):
        raise Error(f"{name} must be a str, and not a {type(value).__name__}")
    if not value.strip():
        raise Error(f"{name} is empty")
    return value.strip()
