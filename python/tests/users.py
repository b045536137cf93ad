"""What the tests of train and of Client share: a small job, a cluster and a user's script."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import assay

DIGITS: dict[str, Any] = {
    "dataset": {"name": "mnist-small"},
    "model": {"linear": {}},
    "rounds": 40,
    "slots": 3,
    "validate_every": 10,
}
ENDLESS = {**DIGITS, "rounds": 1_000_000}


@dataclass
class LocalCluster:
    """A running `assay dev`. `description` is what that command writes to cluster.json."""

    description: dict[str, Any]

    @property
    def addresses(self) -> list[str]:
        return [coordinator["addr"] for coordinator in self.description["coordinators"]]

    @property
    def client(self) -> assay.Client:
        return assay.Client(self.addresses)


@contextlib.contextmanager
def script(code: str, folder: Path, until: str) -> Iterator[subprocess.Popen[bytes]]:
    """Runs Python code in a process group of its own, and waits for a text on standard error."""
    # A process that a shell has started in the background would ignore SIGINT.
    start = "import assay, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    with subprocess.Popen(
        [sys.executable, "-c", start + code],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stderr is not None
        try:
            seen = b""
            while until.encode() not in seen:
                more = os.read(process.stderr.fileno(), 4096)
                assert more, seen.decode()
                seen += more
            yield process
        finally:
            process.kill()


def last_words(process: subprocess.Popen[bytes]) -> str:
    """Waits for a script, checks that it has left no process, and returns its last line."""
    _, log = process.communicate(timeout=60)
    try:
        os.killpg(process.pid, 0)
    except ProcessLookupError:
        return log.decode().splitlines()[-1]
    raise AssertionError("a process of the script is still running")
