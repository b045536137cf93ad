"""Tests of how the package finds and runs the program."""

import io
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

import assay
from assay import _program
from assay._results import xmr
from wheel_hook import python_version


def use_script(text: str, folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Has a shell script stand in for the program."""
    (folder / "program").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "program").chmod(0o700)
    monkeypatch.setenv("ASSAY_PROGRAM", str(folder / "program"))


def test_only_fit_needs_pytorch() -> None:
    code = (
        "import sys; sys.modules['torch'] = sys.modules['numpy'] = None\n"
        "from assay import *; print(Client.__name__)\n"
        "import assay; assay.fit"
    )
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ran.stdout == "Client\n"
    assert ran.stderr.splitlines()[-1].startswith("assay.Error: assay.fit needs PyTorch")


def test_the_command_hands_over_its_arguments_and_status() -> None:
    command = [sys.executable, "-m", "assay", "trian", "--json"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 2
    assert 'did you mean "train"' in json.loads(ran.stdout)["error"]


def test_a_missing_program_is_an_error(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ASSAY_PROGRAM", str(tmp_path / "none"))
    with pytest.raises(assay.Error, match="none cannot be run"):
        _program.run("version")


def test_a_crash_is_an_error(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    use_script("echo out of memory >&2; kill -9 $$", tmp_path, monkeypatch)
    with pytest.raises(assay.Error, match="ended by signal 9\nout of memory"):
        _program.run("version")


def test_a_question_goes_to_the_user(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    ask = """echo '{"event": "question", "text": "Go on? "}' >&2; read line"""
    use_script(ask + r"""; echo "{\"answer\": \"$line\"}" """, tmp_path, monkeypatch)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    assert _program.run("job", "submit") == {"answer": "y"}
    with pytest.raises(assay.Error, match="nobody answered"):
        _program.run("job", "submit")


@pytest.mark.parametrize(
    ("piconero", "amount"),
    [
        ("0", "0"),
        ("1", "1E-12"),
        ("10000000000000", "10"),
        (str(2**64 - 1), "18446744.073709551615"),
    ],
)
def test_money_is_exact(piconero: str, amount: str) -> None:
    assert xmr(piconero).as_tuple() == Decimal(amount).as_tuple()


@pytest.mark.parametrize(
    ("given", "spelt"),
    [
        ("1.2.3-rc.1", "1.2.3rc1"),
        ("1.2.3+4.gabc-dirty", "1.2.3+4.gabc.dirty"),
        ("1.2.3-dirty", "1.2.3+dirty"),
        ("0.0.0-20260101120000.gabc", "0.0.0+20260101120000.gabc"),
    ],
)
def test_every_version_of_make_dist_names_a_wheel(given: str, spelt: str) -> None:
    assert python_version(given) == spelt
