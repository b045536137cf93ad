"""Tests of assay.Client, on real clusters."""

import os
import pty
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from users import DIGITS, ENDLESS, LocalCluster, last_words, script

import assay
from assay import _program


def test_a_job_from_its_quote_to_its_download(cluster: assay.Client, tmp_path: Path) -> None:
    quote = cluster.quote(DIGITS)
    assert quote.play_money
    assert quote.total == quote.work + quote.audits + quote.fee > 0
    job = cluster.submit(DIGITS)
    assert job.budget == quote.total
    assert job.wait() is job
    local = assay.train(DIGITS, tmp_path / "local")
    assert (job.state, job.model_hash) == ("succeeded", local.model_hash)
    assert quote.least <= job.spent <= quote.total
    assert job.submit_time and job.end_time and job.submit_time <= job.end_time
    assert cluster.job(job.id).model_hash == job.model_hash
    assert cluster.jobs()[0].id == job.id
    assert cluster.balance().play_money

    saved = job.download(tmp_path / "saved") / "model.safetensors"
    assert saved.read_bytes() == (tmp_path / "local" / "model.safetensors").read_bytes()
    there, here = job.history(), local.history()
    assert there.losses[-1].round == 40
    for theirs, ours in zip(there.validations[:3], here.validations, strict=True):
        assert theirs.round == ours.round
        assert theirs.loss == pytest.approx(ours.loss)
        assert theirs.accuracy == pytest.approx(ours.accuracy)


def test_an_extension_is_a_longer_job(cluster: assay.Client, tmp_path: Path) -> None:
    short = {**DIGITS, "keep": "best", "rounds": 12}
    parent = cluster.submit(short).wait()
    job, again = (parent.extend(25, budget=Decimal("1E+1"), request_id="more") for _ in range(2))
    assert parent.id != job.id == again.id
    assert job.budget == 10
    assay.train(short, tmp_path)
    local = assay.train({**short, "rounds": 25}, tmp_path, resume=True)
    assert (job.wait().model_hash, job.kept_round) == (local.model_hash, local.kept_round)
    assert job.kept_round and job.kept_round > 12
    with pytest.raises(assay.Error, match="resume=True"):
        local.extend(30)


def test_a_job_that_does_not_succeed_is_an_error(cluster: assay.Client) -> None:
    job = cluster.submit({**ENDLESS, "budget": Decimal("1E+3")})
    assert job.budget == 1000
    assert next(state for state in job.watch() if state.round > 0).state == "running"
    assert job.refresh().state == "running"  # Leaving the loop has not ended the job.
    job.cancel()
    with pytest.raises(assay.Error, match="has not succeeded") as failure:
        job.wait()
    assert job.state == failure.value.result["state"] == "cancelled"


def test_a_request_id_submits_one_job(cluster: assay.Client) -> None:
    first, again = (cluster.submit(DIGITS, request_id="once") for _ in range(2))
    assert first.id == again.id


def test_refusals_are_errors(cluster: assay.Client) -> None:
    with pytest.raises(assay.Error, match="--help"):
        cluster.job("--help")  # This is an id, and not a flag.
    with pytest.raises(assay.Error, match="^slots: "):
        cluster.submit({**DIGITS, "slots": 0})


@pytest.mark.parametrize("arguments", [{"token": ""}, {"join": " "}, {"address": []}, {"token": 1}])
def test_an_empty_argument_does_not_choose_the_stored_login(arguments: dict[str, Any]) -> None:
    with pytest.raises(assay.Error, match=f"^{next(iter(arguments))} "):
        assay.Client(**arguments)


def test_ctrl_c_names_the_job_that_goes_on(shared_cluster: LocalCluster, tmp_path: Path) -> None:
    code = f"assay.Client({shared_cluster.addresses}).submit({ENDLESS}).wait()"
    with script(code, tmp_path, until="of 1000000, loss") as process:
        os.killpg(process.pid, signal.SIGINT)
        said = last_words(process)
    found = re.match(r"KeyboardInterrupt: job (\S+) goes on .*job\('\1'\).cancel\(\)", said)
    assert found, said
    job = shared_cluster.client.job(found[1])
    assert job.state == "running"
    job.cancel()


def test_a_job_is_followed_through_a_cheat_and_a_killed_leader(
    start_cluster: Callable[..., LocalCluster], tmp_path: Path
) -> None:
    local = start_cluster("--coordinators=3", "--attack=sign_flip:1@5")
    flag = f"--coordinator={','.join(local.addresses)}"
    status = _program.run("cluster", "status", flag)
    leader = local.description["coordinators"][local.addresses.index(status["leader"])]
    fields = {**DIGITS, "audit_rate": 1}
    cost = local.client.quote(fields).total
    # The job runs out of money midway, so that it cannot end before the leader is killed.
    job = local.client.submit({**fields, "budget": round(cost / 2, 12)})
    states = job.watch()
    assert any(state.state == "paused" for state in states)
    os.kill(leader["pid"], signal.SIGKILL)
    assert local.client.job(job.id).id == job.id  # A new call waits for the new leader.
    _program.run("job", "top-up", job.id, f"{cost:f}", flag)
    assert [state.state for state in states][-1] == "succeeded"
    assert job.model_hash == assay.train(fields, tmp_path).model_hash
    cheats = [worker["id"] for worker in local.description["workers"] if worker["attack"]]
    assert job.convicted == cheats == [incident.peer_id for incident in job.history().incidents]
    assert not any(incident.dismissed for incident in job.history().incidents)
    assert job.coverage is not None
    assert 0 < job.coverage.recomputed == job.coverage.tasks <= job.tasks
    assert job.coverage.escape_chances == {1: 0, 10: 0, 100: 0}


def test_a_token_is_on_no_command_line(
    program: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    _program.run("init", f"--dir={tmp_path / 'c'}", f"--hosts={address}")
    join, token = ((tmp_path / "c" / name).read_text() for name in ("join.txt", "admin.token"))
    recorder = tmp_path / "recorder"
    recorder.write_text(f'#!/bin/sh\necho "$@" >>"{tmp_path}/arguments"\nexec "{program}" "$@"\n')
    recorder.chmod(0o700)
    monkeypatch.setenv("ASSAY_PROGRAM", str(recorder))
    config = tmp_path / "c" / "coordinator-1" / "coordinator.yaml"
    command = [program, "coordinator", "--events", f"--config={config}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as coordinator:
        assert coordinator.stderr is not None
        assert any(b"leader elected" in line for line in coordinator.stderr)
        assert assay.Client(join=join, token=token).jobs() == []
        with pytest.raises(assay.Error, match="token|log in"):
            assay.Client(join=join).jobs()
        coordinator.communicate()
    arguments = (tmp_path / "arguments").read_text()
    assert "job list" in arguments
    assert token.strip() not in arguments


@pytest.mark.long
def test_real_money_is_shown_and_asked_for(start_cluster: Callable[..., LocalCluster]) -> None:
    local = start_cluster("--monero")
    assert not local.client.balance().play_money

    def submit(options: str, typed: str) -> str:
        """Submits a job from a terminal, for an account that cannot pay for it."""
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed.encode())
        job = {**DIGITS, "budget": 100_000}
        code = f"import assay; assay.Client({local.addresses}).submit({job}{options})"
        ran = subprocess.run(
            [sys.executable, "-c", code], stdin=terminal, capture_output=True, check=False
        )
        os.close(keyboard)
        os.close(terminal)
        assert b"puts 100000 XMR of real money into escrow" in ran.stderr
        return ran.stdout.decode() + ran.stderr.decode().splitlines()[-1]

    assert submit("", "\n") == "Go on? [y/N] assay.Error: no job was submitted"
    refusal = submit(", yes=True", "")
    assert refusal.startswith("assay.Error: that takes 100000 XMR, and the account has")
    assert submit("", "y\n") == "Go on? [y/N] " + refusal
