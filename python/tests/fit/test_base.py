"""Tests of frozen parameters that travel as a base."""

import copy
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import assay

RECIPE: dict[str, Any] = {"rounds": 3, "slots": 2, "batch_size": 4, "progress": False}
BASE = "model.base.safetensors"


@pytest.fixture(autouse=True)
def _small_bases(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.setattr("assay._fit.base.MOST_INLINE_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


class Tagger(nn.Module):
    """Has frozen parameters that are looked up, strided, scalar and unused."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.mix = nn.Embedding(9, 6), nn.Parameter(torch.randn(5, 6).t())
        self.gain, self.unused = nn.Parameter(torch.tensor(0.7)), nn.Parameter(torch.ones(3))
        self.requires_grad_(False)
        self.head = nn.Linear(5, 3)

    def forward(self, ids: Tensor) -> Tensor:
        scores: Tensor = self.head(self.gain * self.words(ids).mean(1) @ self.mix)
        return scores


def rows() -> tuple[Tensor, Tensor]:
    return torch.randint(9, (24, 4)), torch.arange(24) % 3


def command(program: str, *args: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([program, *map(str, args)], capture_output=True, text=True, check=False)


def test_a_base_changes_no_bit_and_comes_out_with_the_model(
    program: str, cluster: assay.Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    start, data = Tagger(), rows()
    module, out = copy.deepcopy(start), tmp_path / "remote"
    remote = assay.fit(module, data, cluster=cluster, out=out, **RECIPE)
    assay.fit(copy.deepcopy(start), data, out="local", **{**RECIPE, "rounds": 2})
    local = assay.fit(copy.deepcopy(start), data, out="local", resume=True, **RECIPE)
    monkeypatch.setattr("assay._fit.base.MOST_INLINE_BYTES", 1 << 20)
    inline = assay.fit(copy.deepcopy(start), data, out="inline", **RECIPE)
    assert remote.model_hash == local.model_hash == inline.model_hash
    assert "base" not in inline.spec["model"]["onnx"]
    assert not torch.equal(module.head.weight, start.head.weight)

    trained = load_file(out / "model.safetensors")
    assert set(trained) == {"head.weight", "head.bias"}
    fresh = Tagger()
    fresh.load_state_dict(trained | load_file(out / BASE))
    want = module(data[0][:4])
    assert torch.equal(fresh(data[0][:4]), want)
    session = onnxruntime.InferenceSession(out / "model.onnx")
    got = session.run(None, {session.get_inputs()[0].name: data[0][:4].numpy()})[0]
    torch.testing.assert_close(torch.from_numpy(got), want)

    # This machine has no copy of the base any more, so the download fetches it.
    shutil.rmtree(out)
    remote.download(out, with_data=True)
    assert (out / BASE).read_bytes() == (tmp_path / "local" / BASE).read_bytes()
    (tmp_path / "ids.csv").write_text("1,2,3,4\n")
    predicted = [command(program, "predict", d, "ids.csv", "--json") for d in (out, "inline")]
    assert predicted[0].returncode == 0, predicted[0].stdout
    assert json.loads(predicted[0].stdout) == json.loads(predicted[1].stdout)
    replayed = command(program, "replay", out)
    assert replayed.returncode == 0, replayed.stderr

    changed = bytearray((out / BASE).read_bytes())
    changed[-4] ^= 1
    (out / BASE).write_bytes(changed)
    assert BASE in command(program, "replay", out).stderr
    assert "was trained on the base" in command(program, "predict", out, "ids.csv").stderr

    # A job file may go on from the exported model, but only with its own base.
    save_file({"other": torch.ones(2)}, "other.safetensors")
    for base, problem in [
        ({}, "model.onnx.base: is required"),
        ({"base": {"path": "other.safetensors"}}, "was trained on the base"),
        ({"base": {"path": "ids.csv"}}, "not a safetensors file"),
        ({"base": {"hash": "ab" * 32}}, "no such file"),
    ]:
        model = {"onnx": {"path": "local/model.onnx", **base}}
        with pytest.raises(assay.Error, match=problem):
            assay.train({"model": model, "dataset": {"name": "mnist-small"}}, "refused")


def test_an_id_outside_a_table_of_the_base_is_refused() -> None:
    ids, labels = rows()
    ids[11, 0] = 9
    with pytest.raises(assay.Error, match="larger table"):
        assay.fit(Tagger(), (ids, labels), **RECIPE)
