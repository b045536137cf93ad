"""Tests of assay.train."""

import fcntl
import os
import re
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from users import DIGITS, ENDLESS, last_words, script

import assay


def test_a_dict_and_a_file_give_the_same_model(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    rows = (f"{i % 7},{i % 5},{'ab'[i % 7 > 3]}\n" for i in range(200))
    Path("données 😀.csv").write_text("x,z,label\n" + "".join(rows))
    Path("-mine.yaml").write_text(
        "dataset: {source: données 😀.csv}\nmodel: {linear: {}}\nrounds: 5"
    )
    fields = {"dataset": {"source": Path("données 😀.csv")}, "model": {"linear": {}}, "rounds": 5}
    from_dict, from_file = assay.train(fields, threads=1), assay.train("-mine.yaml")
    assert len(from_dict.model_hash) == 64
    assert from_dict.model_hash == from_file.model_hash
    assert from_dict.directory == tmp_path / "runs" / "job"
    assert from_file.directory == tmp_path / "runs" / "-mine"
    assert (from_file.directory / "model.safetensors").exists()


def test_a_local_job_has_its_results_and_history(tmp_path: Path) -> None:
    job = assay.train(DIGITS, tmp_path)
    assert (job.state, job.round, job.rounds, job.spec["slots"]) == ("succeeded", 40, 40, 3)
    assert job.test_accuracy is not None and job.test_accuracy > 0.5
    assert job.wait() is job
    history = job.history()
    assert [point.round for point in history.losses] == list(range(1, 41))
    assert history.losses[-1].loss == pytest.approx(job.train_loss)
    assert [point.round for point in history.validations] == [10, 20, 30]
    with pytest.raises(assay.Error, match=f"its files are in {re.escape(str(tmp_path))}"):
        job.download(tmp_path / "copy")


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ({**DIGITS, "slot": 3}, {}, '^slot: unknown key; did you mean "slots"'),
        ({**DIGITS, "rounds": -1}, {}, "^rounds: is"),
        ({**DIGITS, "name": object()}, {}, "a job file cannot hold <object"),
        ({**DIGITS, "name": "x" * 2**21}, {}, "the job is over"),
        ({**DIGITS, "optimizer": {"sgd": {"lr": 1e30}}}, {}, "diverged in round"),
        ("none.yaml", {}, "none.yaml"),
        (["job.yaml"], {}, "must be a path"),
        (None, {}, "needs JOB.yaml"),
        (DIGITS, {"threads": "many"}, "threads"),
    ],
)
def test_a_bad_job_is_an_error(
    job: dict[str, Any], options: dict[str, Any], message: str, tmp_path: Path
) -> None:
    with pytest.raises(assay.Error, match=message):
        assay.train(job, tmp_path, **options)


def test_notes_and_warnings_show_once_even_without_a_bar(
    tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    job = assay.train({**DIGITS, "optimizer": {"sgd": {"lr": 1e-9}}}, tmp_path, progress=False)
    assert job.warnings
    assert capsys.readouterr().err.splitlines() == [f"warning: {text}" for text in job.warnings]
    assay.train(DIGITS, tmp_path, progress=False)
    assert "the earlier run is kept in" in capsys.readouterr().err


# A terminal signals the whole group of processes, and some editors signal only Python.
@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_ctrl_c_leaves_a_checkpoint(send: Callable[[int, int], None], tmp_path: Path) -> None:
    with script(f"assay.train({ENDLESS}, 'run')", tmp_path, until="of 1000000, loss") as process:
        send(process.pid, signal.SIGINT)
        said = last_words(process)
    found = re.match(r"KeyboardInterrupt: training was stopped after round (\d+) of", said)
    assert found and f"checkpoint is in {tmp_path / 'run'}," in said
    longer = {**DIGITS, "rounds": int(found[1]) + 2}
    assert assay.train(longer, tmp_path / "run", resume=True).round == longer["rounds"]
    assert not (tmp_path / "run" / "previous").exists()


def test_the_program_stops_when_python_is_killed(tmp_path: Path) -> None:
    with script(f"assay.train({ENDLESS}, 'run')", tmp_path, until="of 1000000, loss") as process:
        process.kill()
    with (tmp_path / "run" / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # The program holds this lock until it ends.
    rounds = len((tmp_path / "run" / "metrics.csv").read_text().splitlines()) - 1
    assert 0 < rounds < ENDLESS["rounds"]
