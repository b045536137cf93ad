"""Sweeps: the manual's own lines, and the commands that they are made of."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import pytest
from users import DIGITS, ENDLESS, LocalCluster

import assay

MANUAL = (Path(__file__).parents[2] / "docs" / "sweeps.md").read_text()
SMALL = {**DIGITS, "rounds": 12, "batch_size": 8}


def block(language: str) -> str:
    """Returns the manual's sweep in a language, which may have at most five lines."""
    code: str = re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[0]
    assert len(code.splitlines()) <= 5
    return code


@pytest.fixture
def folder(
    shared_cluster: LocalCluster, program: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Path:
    """Is a working directory with a job.yaml, in which `assay` reaches the shared cluster."""
    (tmp_path / "job.yaml").write_text(json.dumps({**SMALL, "optimizer": {"adam": {"lr": 0.1}}}))
    (tmp_path / "assay").symlink_to(program)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("ASSAY_COORDINATOR", ",".join(shared_cluster.addresses))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def check_sweep(cluster: assay.Client, tag: str, folder: Path) -> None:
    """Checks that one of eight jobs has diverged, and that the best of the others is in `best`."""
    jobs = cluster.jobs(tags=tag)
    assert [job.state for job in jobs] == ["failed"] + 7 * ["succeeded"]
    assert "diverged" in jobs[0].reason
    ranked = sorted(jobs[1:], key=lambda job: job.validation_loss or 0)
    assert ranked[0].id not in (jobs[1].id, jobs[-1].id)
    assert json.loads((folder / "best" / "job.resolved.json").read_text()) == ranked[0].spec
    comparison = cluster.compare(tags=tag)
    assert [job.id for job in comparison.jobs] == [job.id for job in [*ranked, jobs[0]]]
    rates = [job.spec["optimizer"]["sgd"]["lr"] for job in comparison.jobs]
    assert comparison.settings == {"optimizer.sgd.lr": rates}
    for figure in ("spent", "train_loss", "test_loss", "validation_accuracy"):
        assert cluster.jobs(tags=tag, sort=figure)[-1].id == jobs[0].id
    bound = ranked[2].validation_loss
    assert len(cluster.jobs(tags=tag, where=f"validation_loss<={bound!r}")) == 3
    with pytest.raises(assay.Error, match=f"1 of the 8 jobs did not succeed: {jobs[0].id}"):
        cluster.wait(tags=tag)


def test_the_manuals_sweep_in_a_shell(cluster: assay.Client, folder: Path) -> None:
    done = subprocess.run(["sh", "-ec", block("sh")], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert re.search(r"ID +NAME +optimizer.sgd.lr +STATE +VALIDATION +TEST +SPENT", done.stdout)
    check_sweep(cluster, "lr", folder)


def test_the_manuals_sweep_in_python(cluster: assay.Client, folder: Path) -> None:
    names: dict[str, Any] = {"assay": assay}
    exec(block("python"), names)  # noqa: S102
    assert [job.state for job in names["jobs"]] == 7 * ["succeeded"] + ["failed"]
    check_sweep(cluster, "rates", folder)


def test_a_name_or_the_start_of_an_id_stands_for_one_job(cluster: assay.Client) -> None:
    first = cluster.submit(SMALL, set={"name": "try: #1"})
    assert cluster.job("try: #1").id == cluster.job(first.id[:8]).id == first.id
    with pytest.raises(assay.Error, match="there is no job"):
        cluster.job(first.id[:3])
    cluster.wait("try: #1")
    second = cluster.submit(SMALL, set={"name": "try: #1", "model.init.job": "try: #1"})
    assert second.spec["model"]["init"]["job"] == first.id
    with pytest.raises(assay.Error, match=f"any of 2 jobs.*{second.id}.*{first.id}"):
        cluster.job("try: #1")
    second.wait()


def test_a_quote_names_the_very_same_job(cluster: assay.Client, tmp_path: Path) -> None:
    table = tmp_path / "line.csv"
    table.write_text("x,y\n" + "".join(f"{x},{3 * x + 0.5}\n" for x in range(60)))
    # A quote does not know how this job's labels are scaled.
    job = {"dataset": {"source": table}, "model": {"linear": {}}, "rounds": 5, "slots": 2}
    other_scale = {"dataset.normalize_labels": {"mean": [1], "std": [2]}}
    cluster.submit(job, set=other_scale).wait()
    assert cluster.quote(job).same_job_id is None
    done = cluster.submit(job, tags="first").wait()
    quote = cluster.quote(job, set={"name": "again", "budget": "1"})
    assert quote.same_job_id == done.id
    assert cluster.quote(job, set={"seed": 2}).same_job_id is None
    longer = cluster.quote(job, set={"rounds": 5000})
    assert longer.same_job_id is None
    assert quote.seconds_measured
    assert longer.seconds == pytest.approx(1000 * quote.seconds, rel=0.11)
    with pytest.raises(assay.Error, match="none of these jobs has succeeded with a validation_l"):
        cluster.best(tags="first")


def test_only_a_running_job_has_time_left(cluster: assay.Client) -> None:
    job = cluster.submit(ENDLESS)
    try:
        seen = next(state for state in job.watch() if state.seconds_left is not None)
    finally:
        job.cancel()
    rows_left = (seen.rounds - seen.round) * seen.spec["slots"] * seen.spec["batch_size"]
    assert seen.seconds_left == pytest.approx(rows_left / seen.samples_per_second)
    assert job.seconds_left is None


def test_a_download_has_the_metrics_of_a_local_run(cluster: assay.Client, tmp_path: Path) -> None:
    cluster.submit(SMALL, set={"seed": 5}).wait().download(tmp_path / "cluster")
    assay.train(SMALL, tmp_path / "alone", set={"seed": 5})
    metrics = (tmp_path / "alone" / "metrics.csv").read_text()
    assert (tmp_path / "cluster" / "metrics.csv").read_text() == metrics
    assert metrics.count(",,\n") == 11  # Only one of the twelve rounds has a validation.
