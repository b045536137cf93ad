"""Measures the bytes and the memory that a large frozen backbone takes."""

import contextlib
import re
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
import torch
from torch import nn
from users import LocalCluster

import assay

WIDTH, LAYERS = 4096, 6
BACKBONE_MIB = LAYERS * WIDTH * WIDTH * 4 >> 20


def written_mib(pid: int) -> float:
    """Returns how much a process has written so far, to files and to sockets together."""
    words = Path(f"/proc/{pid}/io").read_text().split()
    return int(words[words.index("wchar:") + 1]) / (1 << 20)


def unmapped_mib(pid: str = "self") -> Iterator[tuple[str, int]]:
    """Yields the role of a process and of each descendant, and its memory that maps no file."""
    folder = Path("/proc", pid)
    with contextlib.suppress(OSError):  # A process may end at any time.
        words = (folder / "cmdline").read_text().split("\0")
        role = next((word for word in words[1:] if not word.startswith("-")), "")
        found = re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())
        if found and (pid == "self" or "assay" in Path(words[0]).name):
            yield "python" if pid == "self" else role, int(found[1]) >> 10
        for children in folder.glob("task/*/children"):
            for child in children.read_text().split():
                yield from unmapped_mib(child)


@contextlib.contextmanager
def memory_peaks() -> Iterator[dict[str, int]]:
    """Yields the most MiB that each role has been seen to take, beyond what it took at first."""
    before, done = dict(unmapped_mib()), threading.Event()
    peaks: dict[str, int] = {}

    def sample() -> None:
        while not done.wait(0.02):
            for role, mib in unmapped_mib():
                peaks[role] = max(peaks.get(role, 0), mib - before.get(role, 0))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="bytes and memory are read from /proc")
def test_a_large_backbone_travels_once_and_is_never_copied(
    start_cluster: Callable[..., LocalCluster], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    layers = [nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)]
    backbone = nn.Sequential(*layers).requires_grad_(False)
    data = torch.randn(16, WIDTH), torch.arange(16) % 2

    def fit(seed: int, out: str, cluster: assay.Client | None = None) -> assay.Job:
        torch.manual_seed(seed)
        module = nn.Sequential(backbone, nn.Linear(WIDTH, 2))
        return assay.fit(module, data, rounds=3, slots=2, batch_size=2, out=out, cluster=cluster)

    assay.fit(nn.Linear(WIDTH, 2), data, rounds=1, slots=1, batch_size=2)  # This loads libraries.
    dev = start_cluster("--workers=1")
    leader = dev.description["coordinators"][0]["pid"]
    with memory_peaks() as peaks:
        local = fit(0, "local")
        at_start = written_mib(leader)
        first = fit(0, "first", dev.client)
        by_first = written_mib(leader) - at_start
        second = fit(1, "second", dev.client)
        by_second = written_mib(leader) - at_start - by_first
    rounds_mib = (first.json["bytes_up"] + first.json["bytes_down"]) / (1 << 20)
    print(f"{BACKBONE_MIB=} {by_first=:.1f} {by_second=:.1f} {rounds_mib=:.2f} {peaks=}")

    assert local.model_hash == first.model_hash != second.model_hash
    # The leader stores the backbone, and sends it to the worker and to the verifier. It writes a
    # fourth copy if it computes a task itself.
    assert 2 * BACKBONE_MIB < by_first < 4.1 * BACKBONE_MIB
    assert by_second < BACKBONE_MIB / 20
    assert rounds_mib < 1
    assert {"python", "train", "job", "coordinator", "worker"} <= set(peaks)
    assert max(peaks.values()) < BACKBONE_MIB / 2
