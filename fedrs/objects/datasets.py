"""A PyTorch dataset, read once and written to a file, so that nothing depends on it afterwards."""

import logging
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from fedrs.objects.examples import example
from fedrs_common.errors import InputError
from fedrs_common.imagery import holdout
from fedrs_common.models.network import seeded
from fedrs_common.tasks import UNLABELLED
from fedrs_common.tensors import Array, Spec

log = logging.getLogger(__name__)


class StoredArray(NamedTuple):
    """An array in a file."""

    file: Path
    offset: int
    spec: Spec
    digest: bytes

    @classmethod
    def appended(cls, array: Array, file: IO[bytes]) -> Self:
        stored = cls(Path(file.name), file.tell(), Spec(array.shape, array.dtype), holdout.digest(array))
        file.write(array.tobytes())
        return stored

    def read(self) -> Array:
        return np.fromfile(self.file, self.spec.dtype, self.spec.size, offset=self.offset).reshape(self.spec.shape)


class Entry(NamedTuple):
    pixels: StoredArray
    label: StoredArray
    indices: tuple[int, ...]
    """The indices of the entry's classes, as its own dataset counts them."""


@dataclass
class Contents:
    """The entries of a dataset that has been read."""

    where: str
    """What a message calls the dataset, such as stations[2]."""
    names: list[str] | None
    """The names of the dataset's classes, if it gives any."""
    entries: list[Entry] = field(default_factory=list)

    def complaint(self, number: int, problem: object) -> InputError:
        return InputError(f"Entry {number} of {self.where} cannot be used: {problem}.")


def read(dataset: Any, where: str, task: str, file: Path) -> Contents:
    contents = Contents(where, _class_names(dataset, where))
    # Seeded, so that random transforms give the same when a run is resumed.
    with seeded(0), file.open("wb") as opened:
        for number, entry in enumerate(_entries(dataset, where)):
            try:
                pixels, label = example(entry, task)
            except ValueError as problem:
                raise contents.complaint(number, problem) from None
            indices = np.flatnonzero(label) if task == "multilabel" else np.unique(label)
            indices = indices[indices != UNLABELLED] if task == "segment" else indices
            stored = StoredArray.appended(pixels, opened), StoredArray.appended(label, opened)
            contents.entries.append(Entry(*stored, tuple(indices.tolist())))
        if not contents.entries:
            raise InputError(f"{where} is empty. Give it images, or leave it out.")
        if _is_indexed(dataset) and holdout.digest(example(dataset[0], task)[0]) != contents.entries[0].pixels.digest:
            log.warning("%s changes its images at random, and is read only once. Use training.augment instead", where)
    return contents


def _is_indexed(dataset: object) -> bool:
    return isinstance(dataset, Sized) and hasattr(dataset, "__getitem__") and not isinstance(dataset, IterableDataset)


def _entries(dataset: Any, where: str) -> Iterator[object]:
    if isinstance(dataset, DataLoader):
        raise InputError(f"{where} is a DataLoader, and fedrs makes its own batches. Pass its .dataset.")
    is_dataset = _is_indexed(dataset) or isinstance(dataset, Iterable)
    if not is_dataset or isinstance(dataset, str | dict | torch.Tensor | np.ndarray):
        raise InputError(
            f"{where} is a {type(dataset).__name__}, and no dataset with a length. Give one, such as "
            "TensorDataset(images, labels), or name a folder in data.path or data.test_path."
        )
    return (dataset[place] for place in range(len(dataset))) if _is_indexed(dataset) else iter(dataset)


def _class_names(dataset: object, where: str) -> list[str] | None:
    if isinstance(dataset, Subset):
        return _class_names(dataset.dataset, where)
    if isinstance(dataset, ConcatDataset):
        first, *others = (_class_names(part, where) for part in dataset.datasets)
        named = [names for names in (first, *others) if names]
        if any(names != named[0] for names in named):
            raise InputError(
                f"{where} joins datasets with different `classes`, so its labels clash. Give them the same."
            )
        return named[0] if named else None
    names = getattr(dataset, "classes", None)
    is_relabelled = getattr(dataset, "target_transform", None) is not None
    if is_relabelled or not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        return None
    return list(names) or None
