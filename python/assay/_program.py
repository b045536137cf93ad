"""Finds and runs the native program, through its flags --json and --events."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from ._display import Display
from ._error import Error

Json = dict[str, Any]
# A JobFile is the path of a job file, or that file's fields.
JobFile = str | os.PathLike[str] | Mapping[str, Any]


def path() -> str:
    """Returns the path of the program: that in ASSAY_PROGRAM, or else the package's own."""
    if chosen := os.environ.get("ASSAY_PROGRAM"):
        return chosen
    carried = Path(__file__).with_name("_bin") / ("assay.exe" if os.name == "nt" else "assay")
    if not carried.exists():
        raise Error(
            f"{carried} is missing; install the package with pip, "
            "or set ASSAY_PROGRAM to the program that make build writes"
        )
    return str(carried)


def _program_says(result: Json) -> str:
    return str(result.get("error", "interrupted"))


def run(
    *args: str,
    job: JobFile | None = None,
    env: Mapping[str, str] | None = None,
    display: Display | None = None,
    interrupted: Callable[[Json], str] = _program_says,
) -> Json:
    """Runs a command, and returns its JSON result. Raises Error if the command fails.

    `job` becomes the command's last argument, and `env` adds to its environment. On Ctrl-C the
    command is stopped, and `interrupted` turns its result into the KeyboardInterrupt's text.
    """
    jobs = stream(*args, job=job, env=env, display=display, interrupted=interrupted)
    with contextlib.closing(jobs):
        while True:
            try:
                next(jobs)
            except StopIteration as end:
                result: Json = end.value
                return result


def stream(
    *args: str,
    job: JobFile | None = None,
    env: Mapping[str, str] | None = None,
    display: Display | None = None,
    interrupted: Callable[[Json], str] = _program_says,
) -> Generator[Json, None, Json]:
    """Is like run, but yields each state of a job that the command reports before its result."""
    fields = None
    if isinstance(job, Mapping):
        args, fields = (*args, "-"), _encode(job)
    elif job is not None:
        args = (*args, "--", _job_path(job))
    with tempfile.TemporaryFile() as stdout:
        command = _Command(args, env or {}, stdout, display or Display())
        try:
            if fields is not None:
                command.send(fields)
            yield from command.jobs()
        except KeyboardInterrupt:
            command.stop()
            raise KeyboardInterrupt(interrupted(command.result())) from None
        finally:
            command.stop()
        if command.status != 0:
            raise Error(command.failure(), command.result())
        return command.result()


def as_path(value: str | os.PathLike[str], name: str) -> str:
    """Returns an argument as a path with ~ expanded. Raises Error if it is no path."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise Error(f"{name} is {value!r}, and must be a path")
    return os.path.expanduser(value)


def overrides(settings: Mapping[str, Any] | None) -> list[str]:
    """Returns the flags that override fields of a job, given by keys such as optimizer.adam.lr."""
    if settings is not None and not isinstance(settings, Mapping):
        raise Error(f"set must be a dict, and not a {type(settings).__name__}")
    flags = []
    for key, value in (settings or {}).items():
        plain = json.loads(_encode({key: value})).popitem()[1]
        text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        flags.append(f"--set={key}={text}")
    return flags


def _job_path(job: str | os.PathLike[str]) -> str:
    name = as_path(job, "a job that is not a dict")
    return os.path.join(os.curdir, name) if name == "-" else name  # - means standard input.


def _encode(job: Mapping[str, Any]) -> str:
    """Returns a job's fields as one line of JSON, which is a valid job file."""

    def plain(value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Decimal):
            return f"{value:f}"
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays have this.
            return value.tolist()
        raise TypeError(f"a job file cannot hold {value!r:.80}")

    try:
        return json.dumps(job, default=plain)
    except (TypeError, ValueError) as error:
        raise Error(f"the job cannot be used: {error}") from None


class _Command:
    """One process of the program. It also stops by itself if this process dies."""

    def __init__(
        self, args: tuple[str, ...], env: Mapping[str, str], stdout: IO[bytes], display: Display
    ) -> None:
        program = path()
        try:
            self._process = subprocess.Popen(
                [program, "--json", "--events", *args],
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            raise Error(f"{program} cannot be run: {error}") from None
        self._stdout = stdout
        self._display = display
        self._error = ""
        self._other_output: list[str] = []  # A crash, for one, is not reported as an event.
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def status(self) -> int | None:
        """The exit status, or None while the process runs."""
        return self._process.returncode

    def _read(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as lines:
            for line in lines:
                self._lines.put(line)

    def _events(self) -> Iterator[Json]:
        """Yields the process's events until it closes its standard error."""
        while self._reader.is_alive() or not self._lines.empty():
            try:
                line = self._lines.get(timeout=0.02)  # On Windows, Ctrl-C ends no endless wait.
            except queue.Empty:
                continue
            event = _parse(line)
            if "event" in event:
                yield event
            else:
                self._other_output.append(line.decode(errors="replace"))

    def jobs(self, stopping: bool = False) -> Iterator[Json]:
        """Acts on the process's events until it ends, and yields the jobs among them.

        A caller that is slow gets only the latest state of the job.
        """
        latest = None
        for event in self._events():
            match event["event"]:
                case "note":
                    self._display.note(event["text"])
                case "progress":
                    self._display.show(event["text"], event.get("done", 0), event.get("total", 0))
                case "question" if not stopping:
                    self.send(" ".join(self._display.ask(event["text"]).split()))
                case "error":
                    self._error = event["text"]
                case "job":
                    latest = event["job"]
            if latest is not None and self._lines.empty():
                yield latest
                latest = None
        self._process.wait()
        if latest is not None:
            yield latest

    def send(self, line: str) -> None:
        """Writes a line to the process, unless that has ended."""
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.write(line.encode(errors="replace") + b"\n")
            self._process.stdin.flush()

    def stop(self) -> None:
        """Interrupts the process if it still runs, and waits for it. Another Ctrl-C kills it."""
        assert self._process.stdin is not None
        try:
            if self.status is None and not sys.is_finalizing():  # By then no thread runs.
                self.send("interrupt")
                for _ in self.jobs(stopping=True):
                    pass
        except KeyboardInterrupt:
            pass
        finally:
            self._process.kill()
            self._process.wait()
            with contextlib.suppress(OSError):
                self._process.stdin.close()
            self._display.clear()

    def result(self) -> Json:
        """Returns what the ended process has printed on standard output."""
        self._stdout.seek(0)
        return _parse(self._stdout.read())

    def failure(self) -> str:
        """Returns the message with which the process has failed."""
        if message := self._error or self.result().get("error"):
            return str(message)
        status = self.status or 0
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"the program {ending}\n{''.join(self._other_output[:40])}".strip()


def _parse(text: bytes) -> Json:
    """Returns the JSON object in a text, or an empty one if the text is anything else."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
