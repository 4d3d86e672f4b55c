"""Decoded images, or a frozen backbone's features, kept on disk and memory-mapped."""

import functools
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from zlib_ng import zlib_ng

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.patches import View
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.process import heap
from fedrs_common.protocol.plan import Plan
from fedrs_common.tasks import Label
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

FORMAT = 2
_INDEX = "examples.json"
_READ_BYTES = 1024 * 1024
BATCH = 16
_BATCHES_PER_MAPPING = 2
_LABELS = "-labels"
_SPLITS = ("train", "held-out")

Encode: TypeAlias = Callable[[Array, Array | None], Array]
"""From a batch of pixels and their patch positions to features."""
Views: TypeAlias = Callable[[Sequence[int]], Iterable[View]]
"""From rising places in a share to those of their images that can be read."""


@dataclass(frozen=True)
class Examples:
    file: Path
    shape: tuple[int, ...]
    dtype: str
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self) -> Array:
        return np.asarray(np.memmap(self.file, self.dtype, "r", shape=(len(self), *self.shape)))

    def row(self, number: int) -> Array:
        size = int(np.prod(self.shape))
        offset = number * size * np.dtype(self.dtype).itemsize
        return np.fromfile(self.file, self.dtype, size, offset=offset).reshape(self.shape)

    def select(self, batches: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield the rows and labels at each array of indices.

        The file is mapped anew every few batches, which lets go of the pages read so far. It also means that a
        thousand idle stations in one process hold no descriptors.
        """
        for number, indices in enumerate(batches):
            if number % _BATCHES_PER_MAPPING == 0:
                inputs = self.inputs()
            yield inputs[indices], self.labels[indices]

    def batches(self, size: int, rows: Array | None = None) -> Iterator[tuple[Array, Array]]:
        chosen = np.arange(len(self)) if rows is None else rows
        return self.select(chosen[start : start + size] for start in range(0, len(chosen), size))


@dataclass(frozen=True)
class Holdings:
    train: Examples
    held_out: Examples
    places: Sequence[int] = ()
    """Of all these images in their share."""
    training_digest: str = ""
    """Names the training images and their classes. It does not depend on their files' names, or on the encoder."""
    footprint: Footprint | None = None

    def moved_to(self, folder: Path) -> Self:
        train, held_out = (replace(side, file=folder / side.file.name) for side in (self.train, self.held_out))
        return replace(self, train=train, held_out=held_out)


class Row(NamedTuple):
    values: Array
    label: Label
    held_out: bool
    place: int


def cache_key(share_fingerprint: str, plan: Plan, precision: str | None = None) -> str:
    """Name the examples that a share gives under a plan. The head does not enter into them.

    Without `precision` the name holds the one that the plan asks for, so a cache can move to another processor.
    """
    if not plan.blueprint.frozen:
        return share_fingerprint
    key = storage.fingerprint(share_fingerprint, plan.backbone_sha256, plan.blueprint.model_dump(exclude={"head"}))
    return in_precision(key, precision or plan.config.model.precision)


def in_precision(key: str, precision: str) -> str:
    return key if precision == "float32" else storage.fingerprint(key, precision)


def load(folder: Path, images: int) -> Holdings | None:
    """Open the cache of a share of so many images. None if it is missing or damaged."""
    if not (folder / _INDEX).exists():
        return None
    try:
        index = storage.read_json(folder / _INDEX, FORMAT)
        return _migrated(folder, index, images) if index.format == 1 else _verified(folder, index)
    except (InputError, FileNotFoundError, TypeError, ValueError, OverflowError):
        log.warning("The cache %s is damaged, so it is built again", folder)
        return None


def _verified(folder: Path, index: storage.Stored) -> Holdings:
    if not index.pop_checksum() or index["crc32"] != _checksums(folder, index["crc32"]):
        raise ValueError("a checksum differs")
    return _holdings(folder, index)


def _migrated(folder: Path, index: Mapping[str, Any], images: int) -> Holdings | None:
    """Format 1 has no checksums, so its rows are taken if they are all there and none is blank."""
    holdings = _holdings(folder, {**index, "places": range(images)})
    for split in (holdings.train, holdings.held_out):
        row_bytes = int(np.prod(split.shape)) * np.dtype(split.dtype).itemsize
        if split.file.stat().st_size != len(split) * row_bytes:
            raise ValueError("rows are missing")
        if not all(row.any() for rows, _ in split.batches(BATCH) for row in rows):
            raise ValueError("a row is blank")
    if len(holdings.train) + len(holdings.held_out) != images:
        return None  # It does not say which images were skipped.
    _write_index(folder, {**index, "places": list(holdings.places), "crc32": _checksums(folder)})
    return holdings


def _checksums(folder: Path, names: Iterable[str] = _SPLITS) -> dict[str, int]:
    checksums = dict.fromkeys(names, 0)
    for name in checksums:
        with (folder / name).open("rb") as file:
            while block := file.read(_READ_BYTES):
                checksums[name] = zlib_ng.crc32(block, checksums[name])
    return checksums


def _write_index(folder: Path, index: Mapping[str, Any]) -> None:
    """The index is what makes a cache finished, so the rows reach the disk before it."""
    storage.sync(*(folder / name for name in index["crc32"]))
    storage.write_json(folder / _INDEX, FORMAT, storage.checksummed(index))


def _holdings(folder: Path, index: Mapping[str, Any]) -> Holdings:
    shape, dtype = tuple(index["shape"]), index["dtype"]
    train, held_out = (Examples(folder / name, shape, dtype, _labels(folder, name, index)) for name in _SPLITS)
    return Holdings(train, held_out, index["places"])


def _labels(folder: Path, split: str, index: Mapping[str, Any]) -> Array:
    """Class indices are in the index, and labels of any other shape in a file beside the rows."""
    if "label_shape" not in index:
        return np.array(index[split], np.int64)
    shape = (len(index[split]), *index["label_shape"])
    return np.memmap(folder / (split + _LABELS), np.uint8, "r", shape=shape) if shape[0] else np.zeros(shape, np.uint8)


def rows_of(views: Sequence[View], encode: Encode | None) -> list[Row]:
    """The views are encoded as one batch."""
    values = np.stack([view.pixels for view in views])
    if encode is not None:
        masks = [view.positions for view in views if view.positions is not None]
        values = encode(values, np.stack(masks) if masks else None)
    return [Row(own, view.label, view.held_out, view.place) for view, own in zip(views, values, strict=True)]


def build(folder: Path, views: Iterable[View], encode: Encode | None) -> Holdings:
    """Write a cache for one use, in place of everything beside it."""
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.mkdir(parents=True)
    remaining = iter(views)
    batches = iter(lambda: list(islice(remaining, BATCH)), [])
    return write(folder, (rows_of(batch, encode) for batch in batches))


def write(
    folder: Path, batches: Iterable[Sequence[Row]], progress: Callable[[int], None] = lambda done: None
) -> Holdings:
    labels: dict[str, list[int]] = {name: [] for name in _SPLITS}
    checksums, places = dict.fromkeys(_SPLITS, 0), list[int]()
    values, shaped = np.empty(0), {}
    with heap.retained(), ExitStack() as stack:
        opened = functools.cache(lambda name: stack.enter_context((folder / name).open("wb")))

        def append(name: str, content: bytes) -> None:
            opened(name).write(content)
            checksums[name] = zlib_ng.crc32(content, checksums.get(name, 0))

        for name in _SPLITS:
            append(name, b"")
        for batch in batches:
            for values, label, held_out, place in batch:
                append(name := _SPLITS[held_out], values.tobytes())
                if not isinstance(label, int):
                    append(name + _LABELS, label.tobytes())
                    shaped["label_shape"] = label.shape
                labels[name].append(label if isinstance(label, int) else 0)
                places.append(place)
            progress(len(places))
    index = {
        "shape": values.shape,
        "dtype": values.dtype.name,
        **shaped,
        **labels,
        "places": places,
        "crc32": checksums,
    }
    _write_index(folder, index)
    return _holdings(folder, index)
