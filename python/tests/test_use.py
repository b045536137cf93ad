"""Scoring and running trained models, with Assay and as the manual does without it."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from scored import LABELS, NEW, flower, train, write

import assay

HERE = Path(__file__).parent
MANUAL = (HERE.parents[1] / "docs" / "using-models.md").read_text()
QUICK = {"rounds": 30, "slots": 1, "optimizer": {"adam": {"lr": 0.02}}}


@pytest.mark.parametrize("label", LABELS)
def test_scores_on_new_rows_are_scikit_learns(label: str, tmp_path: Path) -> None:
    scores = assay.evaluate(train(tmp_path, label), write(tmp_path / "new.csv", NEW))
    assert scores.rows == len(NEW)
    for name, want in json.loads((HERE / "scikit_learn.json").read_text())[label].items():
        is_count = name == "confusion_matrix"
        assert getattr(scores, name) == (want if is_count else pytest.approx(want, rel=1e-5)), name


@pytest.mark.parametrize("label", LABELS)
def test_scores_on_the_held_out_rows_are_the_jobs(label: str, tmp_path: Path) -> None:
    job, source = train(tmp_path, label, validation=30), tmp_path / "flowers.csv"
    ignore = [other for other in LABELS if other != label]
    test = assay.evaluate(job, source, split="test", validation=30, ignore=ignore)
    assert test.loss == pytest.approx(job.test_loss, rel=1e-5)
    assert (test.accuracy, test.confusion_matrix) == (job.test_accuracy, job.confusion_matrix)
    validation = assay.evaluate(job, source, split="validation", validation=30, ignore=ignore)
    assert validation.loss == pytest.approx(job.validation_loss, rel=1e-5)
    with pytest.raises(assay.Error, match="does not give the data that the job had"):
        assay.evaluate(job, source, split="test", ignore=ignore)


def test_rows_that_cannot_be_scored_are_refused_or_counted(tmp_path: Path) -> None:
    job = train(tmp_path, "Kind")
    for change, says in (
        ({"Kind": "roze"}, 'no class "roze"'),
        ({"Kind": ""}, "set missing to drop"),
        ({"Length": ""}, "set missing to drop"),
        ({"Soil": "rock"}, 'never seen "rock"'),
    ):
        path = write(tmp_path / "new.csv", [*NEW[:5], {**NEW[5], **change}])
        with pytest.raises(assay.Error, match=f"line 7.*{says}"):
            assay.evaluate(job, path)
        if "drop" in says:
            assert assay.evaluate(job, path, missing="drop").rows == 5
    renamed = [{k.replace("Kind", "Truth"): v for k, v in row.items()} for row in NEW[:5]]
    with pytest.raises(assay.Error, match=r"lacks the label.*Kind"):
        assay.evaluate(job, write(path, renamed))
    assert assay.evaluate(job, path, label="Truth").rows == 5


def test_a_table_may_be_spelled_otherwise_than_in_training(tmp_path: Path) -> None:
    job, plain = train(tmp_path, "Kind"), write(tmp_path / "new.csv", NEW)
    # Cut at its decimal commas, a row has as many cells as the model has columns.
    german = tmp_path / "german.csv"
    german.write_text(plain.read_text().replace(",", ";").replace(".", ","))
    assert assay.evaluate(job, german) == assay.evaluate(job, plain)


def test_a_table_without_a_header_keeps_its_label_first(tmp_path: Path) -> None:
    for name, first in (("train.csv", 0), ("test.csv", 100)):
        rows = map(flower, range(first, first + 100))
        lines = [f"{row['Price']},{row['Length']},{row['Stamp'] % 99}\n" for row in rows]
        (tmp_path / "data").mkdir(exist_ok=True)
        (tmp_path / "data" / name).write_text("".join(lines))
    data = {"source": tmp_path / "data", "label": "1"}
    job = assay.train({"dataset": data, "model": {"linear": {}}, **QUICK}, tmp_path / "run")
    scores = assay.evaluate(job, tmp_path / "data" / "test.csv")
    assert scores.loss == pytest.approx(job.test_loss, rel=1e-5)


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_a_runtime_fills_or_refuses_as_predict_does(missing: str, tmp_path: Path) -> None:
    job = train(tmp_path, "Price", missing=missing)
    path = tmp_path / "Price" / "model.onnx"
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)

    def check(**change: object) -> None:
        row = {**flower(1), **change}
        columns = {k.lower(): np.array([row[k]], float) for k in ("Length", "Stamp")}
        (got,) = session.run(None, {**columns, "soil": np.array([row["Soil"]])})
        (want,) = assay.predict(job, write(tmp_path / "new.csv", [row]))
        assert got[0].tolist() == pytest.approx(want.values, rel=1e-5)

    for soil in ("clay", "Sand", "sand", "PEAT"):
        check(Soil=soil)
    if missing == "fill":
        check(Soil="rock", Length=float("nan"))
        check(Soil="")
    else:
        with pytest.raises(Exception, match="never seen this value of soil"):
            check(Soil="rock")


def test_the_manual_runs_each_kind_of_model_without_assay(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(1)
    for i in range(24):
        pixels = random.integers(0, 100, (6, 8, 3), np.uint8)
        pixels[:, :, i % 3] += 150
        Path("photos", "rgb"[i % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{'rgb'[i % 3]}/{i}.png")
    Image.fromarray(pixels).save("cat.png")
    x = random.normal(size=(60, 4)).astype(np.float32)
    np.savez("arrays.npz", x=x, y=50 * x[:, 0] + 7)
    np.savez("only.npz", x_test=x[:9], y_test=50 * x[:9, 0] + 7)
    np.save("new.npy", x[:9])
    Path("text.txt").write_text("The Rays of Light. " * 60)
    write(Path("flowers.csv"), [flower(i) for i in range(200)])
    write(Path("new.csv"), NEW)
    jobs: dict[str, Any] = {
        "flowers": ({"source": "flowers.csv", "label": "Kind"}, {"mlp": {}}),
        "photos": ({"source": "photos"}, {"cnn": {"channels": [4], "hidden": [8]}}),
        "arrays": ({"source": "arrays.npz"}, {"linear": {}}),
        "gpt": ({"source": "text.txt"}, {"gpt": {"layers": 1, "width": 16, "context": 8}}),
    }
    for name, (data, model) in jobs.items():
        assay.train({"dataset": data, "model": model, **QUICK}, f"runs/{name}", threads=1)

    exec("".join(re.findall("```python\n(.*?)```", MANUAL, re.DOTALL)[:5]), {})  # noqa: S102
    kinds, colour, values, text = capsys.readouterr().out.splitlines()
    assert kinds.split() == [p.classes[0] for p in assay.predict("runs/flowers", "new.csv")]
    (photo,) = assay.predict("runs/photos", "cat.png", top=2)
    assert colour == photo.classes[0] == "b"
    assert len(photo.chances) == 2
    predicted = [p.values[0] for p in assay.predict("runs/arrays", "new.npy")]
    assert list(map(float, values.split())) == pytest.approx(predicted, abs=1e-3)
    assert text == assay.generate("runs/gpt", "The ", length=20, temperature=0)

    error = np.abs(50 * x[:9, 0] + 7 - predicted).mean()
    assert assay.evaluate("runs/arrays", "only.npz").mean_absolute_error == pytest.approx(
        error, 1e-4
    )
    # These images have another size, and lack the class that sorts first.
    for name, rgb in (("g", (50, 200, 50)), ("r", (200, 50, 50))):
        Path("more", name).mkdir(parents=True)
        Image.new("RGB", (20, 20), rgb).save(f"more/{name}/1.png")
    scores = assay.evaluate("runs/photos", "more")
    assert scores.confusion_matrix == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]
