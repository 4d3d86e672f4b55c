"""The caches of releases 1 and 2: a folder for each set of images, and in a study a file for each image's features.

Only features that release 2 listed by their images' content are taken over. Release 1 did not say which image a row
was of, a study's files are named by a hash that only the images give, and pixels cost no more to decode again.
"""

import logging
import math
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

_SIDES = {"train": "train", "held-out": "held_out"}
"""Each file of rows, and its key in origins.json."""
_BYTES_AT_A_TIME = 1 << 22


def folders_in(cache: Path) -> list[Path]:
    """Today's caches are files, so any folder among them is of an earlier release."""
    return list(cache.glob("*/"))


def remove_folders(cache: Path) -> None:
    for folder in folders_in(cache):
        shutil.rmtree(folder, ignore_errors=True)  # Another run of a study may be removing it too.


def take_over(
    cache: Path,
    backbone_sha256: str,
    model: Mapping[str, Any],
    precision: str,
    add: Callable[[Sequence[str], Array], None],
) -> None:
    """Call `add` with the contents and the rows of the sound features that were encoded alike.

    `model` is the blueprint without its classes, its head and the fields that are None.
    """
    encoding = storage.fingerprint(backbone_sha256, {"encoder": None, **model})
    if precision != "float32":
        encoding = storage.fingerprint(encoding, precision)
    for file in cache.rglob("origins.json"):
        try:
            origins, index = _checked(file, 1), _checked(file.with_name("examples.json"), 2)
            if origins["encoding"] == encoding:
                for name, key in _SIDES.items():
                    _take_side(file.with_name(name), [content for content, _ in origins[key]], index, add)
        except (InputError, FileNotFoundError, ValueError):
            log.warning("The cache %s is damaged, so its images are encoded again", file.parent)


def _checked(file: Path, version: int) -> storage.Stored:
    if not (stored := storage.read_json(file, version)).pop_checksum():
        raise ValueError("its checksum differs")
    return stored


def _take_side(
    file: Path, contents: Sequence[str], index: storage.Stored, add: Callable[[Sequence[str], Array], None]
) -> None:
    row_bytes, checksum = math.prod(index["shape"]) * np.dtype(index["dtype"]).itemsize, 0
    at_a_time = max(1, _BYTES_AT_A_TIME // row_bytes)
    with file.open("rb") as rows:
        while block := rows.read(_BYTES_AT_A_TIME):
            checksum = zlib_ng.crc32(block, checksum)
        if (checksum, rows.tell()) != (index["crc32"][file.name], len(contents) * row_bytes):
            raise ValueError("its rows differ")
        rows.seek(0)
        for start in range(0, len(contents), at_a_time):
            values = np.frombuffer(rows.read(at_a_time * row_bytes), index["dtype"])
            add(contents[start : start + at_a_time], values.reshape(-1, *index["shape"]))
