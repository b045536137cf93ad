"""Reads tensors and Datasets as rows, and streams them to the arrays that the program reads."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, IterableDataset
from tqdm.auto import tqdm

from .._error import Error
from . import place

# A Batch has a tensor for each field of the rows, in the order of Form.names.
Batch = list[Tensor]

_CHUNK_VALUES = 1 << 20  # the most values of a tensor that are converted at a time


def _as_tensors(value: Any) -> Any:
    """Converts arrays, numbers and lists of numbers to tensors, inside tuples and dicts too."""
    first = value
    while isinstance(first, list) and first:
        first = first[0]
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {key: _as_tensors(part) for key, part in value.items()}
    if isinstance(value, tuple | list) and not isinstance(first, int | float | numpy.number):
        return tuple(_as_tensors(part) for part in value)
    try:
        if hasattr(value, "__array__") and not isinstance(value, Tensor):
            value = numpy.array(value, order="C")  # PyTorch takes no read-only or reversed array.
            if value.dtype == object:  # as from a DataFrame that has both flags and numbers
                value = numpy.array(value.tolist())
        return torch.as_tensor(value).detach().to_dense()
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(
            f"the data holds a {type(value).__name__} that cannot be a tensor ({error}); "
            "tokenize texts, and apply ToTensor to images"
        ) from None


def _flatten(item: Any) -> tuple[Batch, Any]:
    """Returns an item's tensors, and the structure of its inputs and labels.

    The labels are the last part of a tuple that has several.
    """
    item, labels = _as_tensors(item), None
    if isinstance(item, tuple) and len(item) > 1:
        item, labels = item[0] if len(item) == 2 else item[:-1], item[-1]
    inputs = item if isinstance(item, tuple | dict) else (item,)
    tensors, structure = pytree.tree_flatten((inputs, () if labels is None else (labels,)))
    if not pytree.tree_leaves(inputs) or any(tensor is None for tensor in tensors):
        raise Error("the data has no inputs, or has None in place of a tensor")
    return tensors, structure


def _chunks(data: Any, split: str, progress: bool) -> Iterator[tuple[Batch, Any]]:
    """Yields the rows, a few at a time, each time with their structure."""
    if isinstance(data, DataLoader):
        raise Error(f"the {split} data is a DataLoader; give its .dataset, and set batch_size")
    is_pair = isinstance(data, list) and len(data) == 2 and hasattr(data[0], "__array__")
    if is_pair or isinstance(data, tuple | Mapping) or hasattr(data, "__array__"):
        tensors, structure = _flatten(data)
        counts = [len(tensor) if tensor.dim() else 0 for tensor in tensors]
        if len(set(counts)) > 1:
            raise Error(f"the {split} tensors differ in their numbers of rows: {counts}")
        step = max(_CHUNK_VALUES * counts[0] // max(1, *(t.numel() for t in tensors)), 1)
        for first in range(0, counts[0], step):
            yield [tensor[first : first + step] for tensor in tensors], structure
        return
    if isinstance(data, IterableDataset):
        items, total = _streamed(data, split), None
    elif hasattr(data, "__getitem__") and hasattr(data, "__len__") and not isinstance(data, str):
        _refuse_random_rows(data, split)
        items, total = (_item(data, i, split) for i in range(len(data))), len(data)
    else:
        raise Error(
            f"the {split} data is a {type(data).__name__}; give (inputs, labels), or a Dataset"
        )
    shown = tqdm(items, f"reading the {split} rows", total, False, delay=2, disable=not progress)
    for tensors, structure in map(_flatten, shown):
        yield [tensor.unsqueeze(0) for tensor in tensors], structure


def _item(data: Any, row: int, split: str) -> Any:
    try:
        return data[row]
    except Exception as error:
        raise Error(f"the {split} Dataset fails on row {row}: {place.failure(error)}") from error


def _streamed(data: Any, split: str) -> Iterator[Any]:
    try:
        yield from data
    except Exception as error:
        raise Error(f"the {split} Dataset fails: {place.failure(error)}") from error


def _refuse_random_rows(data: Any, split: str) -> None:
    """A row is read only once, so a random transform would be frozen at its first draw."""
    for i in range(min(len(data), 24)):
        once, again = (_flatten(_item(data, i, split))[0] for _ in range(2))
        pairs = zip(once, again, strict=False)
        if not all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in pairs):
            raise Error(
                f"row {i} of the {split} Dataset differs each time that it is read, and Assay "
                "reads it only once; remove the random transforms, and augment in the module's "
                'forward, or with dataset={"flip": True, "crop": 4}'
            )


@dataclass(frozen=True)
class Form:
    """What all rows have in common: the names of their fields, and how those reach the module."""

    structure: Any
    input_names: list[str]
    label_names: list[str]
    kinds: list[tuple[tuple[int, ...], torch.dtype]]

    @property
    def names(self) -> list[str]:
        return self.input_names + self.label_names

    def unflatten(self, batch: Batch) -> tuple[Any, Any]:
        """Returns a batch's inputs, as a tuple or a dict, and its labels or None."""
        inputs, labels = pytree.tree_unflatten(batch, self.structure)
        return inputs, labels[0] if labels else None


def _kinds(batch: Batch) -> list[tuple[tuple[int, ...], torch.dtype]]:
    """Returns the shape and the type of each field of a row. Real numbers become float32."""
    return [
        (tuple(t.shape[1:]), torch.float32 if t.is_floating_point() else t.dtype) for t in batch
    ]


def _form_of(module: nn.Module, batch: Batch, structure: Any) -> Form:
    """Names each input after the module's argument, since the exported model shows the names."""
    inputs, labels = pytree.tree_unflatten(batch, structure)
    keys = inputs if isinstance(inputs, dict) else inspect.signature(module.forward).parameters
    wishes = [str(key) for key in keys] + ["input"] * len(batch)
    taken = {"output", "loss", *(name for name, _ in module.named_parameters())}
    taken |= {name for name, _ in module.named_buffers()}

    def claim(wish: str) -> str:
        stem = wish if re.fullmatch(r"[A-Za-z]\w{0,60}", wish, re.ASCII) else "input"
        choices = (stem + (f"{n}" if n > 1 else "") for n in range(1, len(taken) + 2))
        name = next(choice for choice in choices if taken.isdisjoint({choice, choice.lower()}))
        taken.update({name, name.lower()})
        return name

    label_names = [claim("y") for _ in pytree.tree_leaves(labels)]
    parts = inputs.values() if isinstance(inputs, dict) else inputs
    pairs = zip(wishes, parts, strict=False)
    input_names = [claim(wish) for wish, part in pairs for _ in pytree.tree_leaves(part)]
    return Form(structure, input_names, label_names, _kinds(batch))


def _write_header(file: IO[bytes], rows: int, shape: Sequence[int], dtype: torch.dtype) -> None:
    """Writes the header of a .npy file, whose length does not depend on the number of rows."""
    described = numpy.lib.format.header_data_from_array_1_0(torch.empty(0, dtype=dtype).numpy())
    file.seek(0)
    numpy.lib.format.write_array_header_1_0(file, {**described, "shape": (rows, *shape)})


class Arrays:
    """A folder with one .npy file for each field of each split."""

    form: Form

    def __init__(self, folder: Path, module: nn.Module) -> None:
        folder.mkdir()
        self.folder, self.module = folder, module
        self.rows: dict[str, int] = {}

    def _path(self, split: str, name: str) -> Path:
        return self.folder / f"{split}_{name}.npy"

    def write(self, split: str, data: Any, progress: bool) -> None:
        """Stores the rows of a split. The training split must come first."""
        rows = 0
        files: list[IO[bytes]] = []
        with ExitStack() as stack:
            for batch, structure in _chunks(data, split, progress):
                if not hasattr(self, "form"):
                    self.form = _form_of(self.module, batch, structure)
                self._check(batch, structure, split, rows)
                if not files:
                    files = self._start(stack, split)
                for file, tensor, (_, dtype) in zip(files, batch, self.form.kinds, strict=True):
                    file.write(tensor.to("cpu", dtype).numpy().tobytes())
                rows += len(batch[0])
            for file, kind in zip(files, self.form.kinds if files else [], strict=True):
                _write_header(file, rows, *kind)
        if rows == 0:
            raise Error(f"the {split} data has no rows")
        self.rows[split] = rows

    def write_batch(self, split: str, batch: Batch) -> None:
        for name, tensor in zip(self.form.names, batch, strict=True):
            numpy.save(self._path(split, name), tensor.numpy())

    def _start(self, stack: ExitStack, split: str) -> list[IO[bytes]]:
        paths = [self._path(split, name) for name in self.form.names]
        files: list[IO[bytes]] = [stack.enter_context(path.open("wb")) for path in paths]
        for file, kind in zip(files, self.form.kinds, strict=True):
            _write_header(file, 0, *kind)
        return files

    def _check(self, batch: Batch, structure: Any, split: str, first: int) -> None:
        form = self.form
        if structure != form.structure:
            raise Error(f"{split} row {first} has other parts than the first training row has")
        for name, tensor, kind, wanted in zip(
            form.names, batch, _kinds(batch), form.kinds, strict=True
        ):
            if kind != wanted:
                raise Error(
                    f"{name} is {kind[1]} of the shape {list(kind[0])} in {split} row {first}, and "
                    f"{wanted[1]} of the shape {list(wanted[0])} in the first training row; "
                    "pad or resize all rows to one shape"
                )
            if tensor.is_complex() or tensor.numel() == 0:
                raise Error(f"{name} is empty or complex in {split} row {first}")
            values = tensor.reshape(len(tensor), -1)
            is_real = tensor.is_floating_point()
            fits = values.float().isfinite() if is_real else values.long().abs() <= 1 << 24
            if not fits.all():
                row, position = (~fits).nonzero()[0].tolist()
                raise Error(
                    f"{name} holds {values[row, position].item()} in {split} row {first + row}; "
                    "Assay takes finite float32 values, and whole numbers up to 2^24"
                )

    def batch(self, rows: Sequence[int]) -> Batch:
        """Returns these training rows. Their numbers wrap around."""
        places = [row % self.rows["train"] for row in rows]
        arrays = (numpy.load(self._path("train", name), "r") for name in self.form.names)
        return [torch.from_numpy(array[places]) for array in arrays]

    def label_range(self) -> tuple[float, float]:
        """Returns the least and the greatest label of all splits."""
        arrays = [numpy.load(self._path(split, self.form.names[-1]), "r") for split in self.rows]
        return min(float(a.min()) for a in arrays), max(float(a.max()) for a in arrays)
