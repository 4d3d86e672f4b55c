"""Decoded images, or a frozen backbone's features, kept on disk and memory-mapped."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from fedrs_common import heap, storage
from fedrs_common.imagery.patches import View
from fedrs_common.plan import Plan
from fedrs_common.tensors import Array

FORMAT = 1
_BATCH = 16
_BATCHES_PER_MAPPING = 2
_SPLITS = ("train", "held-out")

Encode: TypeAlias = Callable[[Array, Array | None], Array]
"""From a batch of pixels and their patch positions to features."""


@dataclass(frozen=True)
class Examples:
    file: Path
    shape: tuple[int, ...]
    dtype: str
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def class_counts(self, classes: int) -> Array:
        return np.bincount(self.labels, minlength=classes)

    def inputs(self) -> Array:
        return np.asarray(np.memmap(self.file, self.dtype, "r", shape=(len(self), *self.shape)))

    def select(self, batches: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield the rows and labels at each array of indices.

        The file is mapped anew every few batches, which lets go of the pages read so far. It also means that a
        thousand idle stations in one process hold no descriptors.
        """
        for number, indices in enumerate(batches):
            if number % _BATCHES_PER_MAPPING == 0:
                inputs = self.inputs()
            yield inputs[indices], self.labels[indices]

    def batches(self, size: int) -> Iterator[tuple[Array, Array]]:
        return self.select(np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size))


@dataclass(frozen=True)
class Holdings:
    train: Examples
    held_out: Examples


def cache_key(share_fingerprint: str, plan: Plan) -> str:
    """Name the examples that a share gives under a plan. The head does not enter into them."""
    if not plan.blueprint.frozen:
        return share_fingerprint
    return storage.fingerprint(share_fingerprint, plan.backbone_sha256, plan.blueprint.model_dump(exclude={"head"}))


def load(folder: Path) -> Holdings | None:
    """Open a finished cache, if there is one."""
    if not (folder / "examples.json").exists():
        return None
    index = storage.read_json(folder / "examples.json", FORMAT)
    shape, dtype = tuple(index["shape"]), index["dtype"]
    splits = [Examples(folder / name, shape, dtype, np.array(index[name], np.int64)) for name in _SPLITS]
    row = int(np.prod(shape)) * np.dtype(dtype).itemsize
    whole = all(split.file.exists() and split.file.stat().st_size == len(split) * row for split in splits)
    return Holdings(*splits) if whole else None


def build(
    folder: Path, views: Iterable[View], encode: Encode | None, progress: Callable[[int], None] = lambda done: None
) -> Holdings:
    """Write a cache. The caches beside it are of data or settings that have changed since, and are removed."""
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.mkdir(parents=True)
    labels: dict[str, list[int]] = {name: [] for name in _SPLITS}
    rows, remaining = np.empty((0, 0)), iter(views)
    with heap.retained(), ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _SPLITS}
        while batch := list(islice(remaining, _BATCH)):
            rows = np.stack([view.pixels for view in batch])
            if encode is not None:
                masks = [view.positions for view in batch if view.positions is not None]
                rows = encode(rows, np.stack(masks) if masks else None)
            for view, row in zip(batch, rows, strict=True):
                files[_SPLITS[view.held_out]].write(row.tobytes())
                labels[_SPLITS[view.held_out]].append(view.label)
            progress(sum(map(len, labels.values())))
    storage.write_json(folder / "examples.json", FORMAT, {"shape": rows.shape[1:], "dtype": rows.dtype.name, **labels})
    return Holdings(
        *(Examples(folder / n, rows.shape[1:], rows.dtype.name, np.array(labels[n], np.int64)) for n in _SPLITS)
    )
