"""The jobs and the new rows on which scores are compared with scikit-learn's.

Run as a script, with scikit-learn installed, it prints the figures for scikit_learn.json. They
stay true, since a job always gives the same model.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import assay

LABELS = ("Kind", "Price")


def flower(i: int) -> dict[str, Any]:
    """Returns a row whose labels follow from its inputs, though not exactly."""
    length, soil, noise = i * 37 % 101 / 10, ("clay", "Sand", "peat")[i * i % 7 % 3], i * 13 % 17
    size = length + 3 * (soil == "clay") + noise / 4
    kind = "rose" if size < 6 else "iris" if size < 11 else "lily"
    stamp = 1_700_000_000_000 + 1000 * noise  # A float32 cannot tell these apart.
    return {"Length": length, "Soil": soil, "Stamp": stamp, "Kind": kind, "Price": 90 * size + 0.25}


def write(path: Path, rows: list[dict[str, Any]]) -> Path:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return path


def train(folder: Path, label: str, **dataset: object) -> assay.Job:
    """Trains a model that predicts one of the labels."""
    source = write(folder / "flowers.csv", [flower(i) for i in range(200)])
    others = [other for other in LABELS if other != label]
    job = {
        "dataset": {"source": source, "label": label, "ignore": others, **dataset},
        "model": {"mlp": {"hidden": [8]}},
        "optimizer": {"adam": {"lr": 0.02}},
        "rounds": 90,
        "slots": 2,
    }
    return assay.train(job, folder / label, threads=1)


# These rows have their columns in another order, and lack the class that sorts first. Some
# have a wrong class, so that no figure is 0 or 1 by chance.
NEW = [dict(reversed(flower(i).items())) for i in range(200, 800) if flower(i)["Kind"] != "iris"]
for i in range(0, len(NEW), 7):
    NEW[i]["Kind"] = ("rose", "lily")[i % 2]


def record(folder: Path) -> dict[str, Any]:
    """Returns scikit-learn's figures for the predictions on the new rows."""
    import sklearn
    from sklearn import metrics

    new = write(folder / "new.csv", NEW)
    kinds, prices = ([row[label] for row in NEW] for label in LABELS)
    answers = assay.predict(train(folder, "Kind"), new, top="all")
    classes, guesses = sorted(answers[0].chances), [answer.classes[0] for answer in answers]
    chances = [[answer.chances[name] for name in classes] for answer in answers]
    # scikit-learn would clip a lower probability, and so give another loss than the job's.
    assert min(answer.chances[kind] for answer, kind in zip(answers, kinds, strict=True)) > 1e-15
    by_class = metrics.precision_recall_fscore_support(kinds, guesses, zero_division=0)
    values = [answer.values[0] for answer in assay.predict(train(folder, "Price"), new)]
    return {
        "version": sklearn.__version__,
        "Kind": {
            "loss": metrics.log_loss(kinds, chances, labels=classes),
            "accuracy": metrics.accuracy_score(kinds, guesses),
            "confusion_matrix": metrics.confusion_matrix(kinds, guesses).tolist(),
            **{
                name: dict(zip(classes, figures.tolist(), strict=True))
                for name, figures in zip(
                    ("precision", "recall", "f1", "support"), by_class, strict=True
                )
            },
        },
        "Price": {
            "loss": metrics.mean_squared_error(prices, values),
            "mean_absolute_error": metrics.mean_absolute_error(prices, values),
            "root_mean_squared_error": metrics.root_mean_squared_error(prices, values),
            "r2": metrics.r2_score(prices, values),
        },
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(record(Path(temporary)), indent=1))
