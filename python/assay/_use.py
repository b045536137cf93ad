"""Scoring and running a trained model on this machine."""

import os
from dataclasses import dataclass, fields

from . import _program
from ._error import Error
from ._job import Job

# A Model is a job whose files are on this machine, a folder or a file, or a name on the Hub.
Model = Job | str | os.PathLike[str]


@dataclass(frozen=True)
class Scores:
    """A model's scores on labelled rows. A figure that does not apply is None, or empty."""

    rows: int
    loss: float
    accuracy: float | None
    perplexity: float | None
    classes: list[str]
    confusion_matrix: list[list[int]]
    """The counts by true class and then by predicted class, in the order of `classes`."""
    precision: dict[str, float]
    recall: dict[str, float]
    f1: dict[str, float]
    support: dict[str, int]
    mean_absolute_error: float | None
    root_mean_squared_error: float | None
    r2: float | None


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one input: for each label a class and its probability, or a value."""

    input: str
    id: str
    classes: list[str]
    probabilities: list[float]
    values: list[float]
    chances: dict[str, float]
    """The probabilities of the first label's likeliest classes, the likeliest first."""


def evaluate(model: Model, source: str | os.PathLike[str], **options: object) -> Scores:
    """Scores a model on a labelled source. `options` are the flags of `assay eval`."""
    result = _run("eval", model, _program.as_path(source, "the source"), options)
    return Scores(**{field.name: result[field.name] for field in fields(Scores)})


def predict(model: Model, inputs: str | os.PathLike[str], **options: object) -> list[Prediction]:
    """Runs a model on a file or a folder, or a classifier of text on one text.

    `options` are the flags of `assay predict`, such as top=3 or top="all".
    """
    result = _run("predict", model, inputs, options)
    if "predictions" not in result:
        raise Error("this model generates text, so use assay.generate", result)
    return [
        Prediction(**{**one, "chances": {c["class"]: c["probability"] for c in one["chances"]}})
        for one in result["predictions"]
    ]


def generate(model: Model, prompt: str, **options: object) -> str:
    """Returns the text that `assay predict` prints for a prompt. `options` are its flags."""
    result = _run("predict", model, prompt, options)
    if "text" not in result:
        raise Error("this model generates no text, so use assay.predict", result)
    return str(result["text"])


def _run(
    command: str, model: Model, subject: str | os.PathLike[str], options: dict[str, object]
) -> _program.Json:
    if isinstance(model, Job):
        if model.directory is None:
            raise Error(f"job {model.id} has no files on this machine; download it first")
        model = model.directory
    if not isinstance(subject, str):
        subject = _program.as_path(subject, "the input")
    flags = [
        f"--{name.replace('_', '-')}={_spell(value)}"
        for name, value in options.items()
        if value is not None
    ]
    return _program.run(command, *flags, "--", _program.as_path(model, "the model"), subject)


def _spell(value: object) -> str:
    """Returns an option's value as a flag takes it."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
