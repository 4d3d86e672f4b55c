"""Decoded images, or a frozen backbone's features, kept on disk and memory-mapped."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from zlib_ng import zlib_ng

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.patches import View
from fedrs_common.process import heap
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

FORMAT = 2
_INDEX = "examples.json"
_READ_BYTES = 1024 * 1024
_BATCH = 16
_BATCHES_PER_MAPPING = 2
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
    places: Sequence[int] = ()
    """Of all these images in their share."""


def cache_key(share_fingerprint: str, plan: Plan) -> str:
    """Name the examples that a share gives under a plan. The head does not enter into them."""
    if not plan.blueprint.frozen:
        return share_fingerprint
    return storage.fingerprint(share_fingerprint, plan.backbone_sha256, plan.blueprint.model_dump(exclude={"head"}))


def obtain(
    folder: Path, images: int, views: Views, encode: Encode | None, progress: Callable[[int], None] = lambda done: None
) -> Holdings:
    """Open the cache of a share of so many images. It is built if it is missing, damaged, or lacks a readable image."""
    if (cached := _load(folder, images)) is not None:
        gaps = sorted(set(range(images)).difference(cached.places))
        if not gaps or next(iter(views(gaps)), None) is None:
            return cached
        # All of it is built again, so that the rows are those of a station at which nothing ever failed.
        log.info("An image that was skipped can be read, so %s is built again", folder)
    return build(folder, views(range(images)), encode, progress)


def _load(folder: Path, images: int) -> Holdings | None:
    if not (folder / _INDEX).exists():
        return None
    try:
        index = storage.read_json(folder / _INDEX, FORMAT)
        return _migrated(folder, index, images) if index.format == 1 else _verified(folder, index)
    except (InputError, FileNotFoundError, TypeError, ValueError, OverflowError):
        log.warning("The cache %s is damaged, so it is built again", folder)
        return None


def _verified(folder: Path, index: dict[str, Any]) -> Holdings:
    if index.pop("checksum", None) != storage.fingerprint(index) or index["crc32"] != _checksums(folder):
        raise ValueError("a checksum differs")
    return _holdings(folder, index)


def _migrated(folder: Path, index: Mapping[str, Any], images: int) -> Holdings | None:
    """Format 1 has no checksums, so its rows are taken if they are all there and none is blank."""
    holdings = _holdings(folder, {**index, "places": range(images)})
    for split in (holdings.train, holdings.held_out):
        row_bytes = int(np.prod(split.shape)) * np.dtype(split.dtype).itemsize
        if split.file.stat().st_size != len(split) * row_bytes:
            raise ValueError("rows are missing")
        if not all(row.any() for rows, _ in split.batches(_BATCH) for row in rows):
            raise ValueError("a row is blank")
    if len(holdings.train) + len(holdings.held_out) != images:
        return None  # It does not say which images were skipped.
    _write_index(folder, {**index, "places": list(holdings.places), "crc32": _checksums(folder)})
    return holdings


def _checksums(folder: Path) -> dict[str, int]:
    checksums = dict.fromkeys(_SPLITS, 0)
    for name in _SPLITS:
        with (folder / name).open("rb") as file:
            while block := file.read(_READ_BYTES):
                checksums[name] = zlib_ng.crc32(block, checksums[name])
    return checksums


def _write_index(folder: Path, index: Mapping[str, Any]) -> None:
    """The index is what makes a cache finished, so the rows reach the disk before it."""
    storage.sync(*(folder / name for name in _SPLITS))
    storage.write_json(folder / _INDEX, FORMAT, {**index, "checksum": storage.fingerprint(index)})


def _holdings(folder: Path, index: Mapping[str, Any]) -> Holdings:
    shape, dtype = tuple(index["shape"]), index["dtype"]
    train, held_out = (Examples(folder / name, shape, dtype, np.array(index[name], np.int64)) for name in _SPLITS)
    return Holdings(train, held_out, index["places"])


def build(
    folder: Path, views: Iterable[View], encode: Encode | None, progress: Callable[[int], None] = lambda done: None
) -> Holdings:
    """Write a cache. The caches beside it are of data or settings that have changed since, and are removed."""
    shutil.rmtree(folder.parent, ignore_errors=True)
    folder.mkdir(parents=True)
    labels: dict[str, list[int]] = {name: [] for name in _SPLITS}
    checksums, places = dict.fromkeys(_SPLITS, 0), list[int]()
    rows, remaining = np.empty((0, 0)), iter(views)
    with heap.retained(), ExitStack() as stack:
        files = {name: stack.enter_context((folder / name).open("wb")) for name in _SPLITS}
        while batch := list(islice(remaining, _BATCH)):
            rows = np.stack([view.pixels for view in batch])
            if encode is not None:
                masks = [view.positions for view in batch if view.positions is not None]
                rows = encode(rows, np.stack(masks) if masks else None)
            for view, row in zip(batch, rows, strict=True):
                name, content = _SPLITS[view.held_out], row.tobytes()
                files[name].write(content)
                checksums[name] = zlib_ng.crc32(content, checksums[name])
                labels[name].append(view.label)
                places.append(view.place)
            progress(len(places))
    index = {"shape": rows.shape[1:], "dtype": rows.dtype.name, **labels, "places": places, "crc32": checksums}
    _write_index(folder, index)
    return _holdings(folder, index)
