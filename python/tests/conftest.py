"""The fixtures of the package's tests: the program, and real clusters on loopback."""

import contextlib
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from users import LocalCluster

import assay

ROOT = Path(__file__).parents[2]


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("long") and not os.environ.get("ASSAY_TEST_LONG"):
        pytest.skip("make test-long runs this")


@pytest.fixture(scope="session", autouse=True)
def program(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """Is the path of the program: that in ASSAY_PROGRAM, or else one built from the checkout.

    It also hides the user's own login and settings, so that no test can reach the user's cluster.
    """
    folder = tmp_path_factory.mktemp("program")
    path = os.environ.get("ASSAY_PROGRAM")
    if not path:
        path = str(folder / "assay")
        subprocess.run(["go", "build", "-o", path, "./cmd/assay"], cwd=ROOT, check=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("COORDINATOR", "JOIN", "TOKEN", "CONFIG", "OUT"):
            patch.delenv(f"ASSAY_{name}", raising=False)
        patch.setenv("ASSAY_CONTEXT", str(folder / "no-login.json"))
        patch.setenv("ASSAY_PROGRAM", os.path.abspath(path))
        patch.setenv("PYTHONPATH", str(ROOT / "python"))  # Some tests start another Python.
        yield os.path.abspath(path)


@contextlib.contextmanager
def _dev(program: str, folder: Path, flags: tuple[str, ...]) -> Iterator[LocalCluster]:
    # Under --events the cluster stops when its standard input is closed, even if pytest is killed.
    command = [program, "dev", "--json", "--events", f"--dir={folder}", "--coordinators=1"]
    with subprocess.Popen(
        [*command, "--workers=3", *flags], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as dev:
        assert dev.stdout is not None
        description = json.loads(dev.stdout.readline())
        assert "error" not in description, description["error"]
        yield LocalCluster(description)


@pytest.fixture(scope="session")
def shared_cluster(
    program: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[LocalCluster]:
    """Is one coordinator, three honest workers and a verifier, which all tests share."""
    with _dev(program, tmp_path_factory.mktemp("cluster"), ()) as running:
        yield running


@pytest.fixture(scope="session")
def cluster(shared_cluster: LocalCluster) -> assay.Client:
    """Is a client of the shared cluster."""
    return shared_cluster.client


@pytest.fixture
def start_cluster(
    program: str, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., LocalCluster]]:
    """Starts a cluster for one test, with more flags of `assay dev`.

    For example, start_cluster("--attack=sign_flip:1@5").client reaches a cluster with a cheat.
    """
    with contextlib.ExitStack() as stack:
        yield lambda *flags: stack.enter_context(
            _dev(program, tmp_path_factory.mktemp("cluster"), flags)
        )
