"""Features kept by image, so that the many runs of a study encode each image once between them."""

import hashlib
import logging
import random
import secrets
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from fedrs_common.tensors import Array
from fedrs_common.training.examples import Encode

log = logging.getLogger(__name__)

# The last bits of a feature depend on the size of its batch. With one size, it does not matter which run came first.
_BATCH = 8
_FORMAT_2 = ".2"
"""The suffix of a file that holds a checksum and then a row. In format 1 there is no suffix, and only the row."""
_CHECKSUM_BYTES = 4


def remembering(encode: Encode, folder: Path) -> Encode:
    """`folder` must be for one backbone and one arithmetic alone. Any number of processes may share it."""
    folder.mkdir(parents=True, exist_ok=True)
    row_bytes = 0

    def remembered(pixels: Array, positions: Array | None) -> Array:
        masks = [b""] * len(pixels) if positions is None else [mask.tobytes() for mask in positions]
        names = [hashlib.sha256(p.tobytes() + m).hexdigest()[:32] for p, m in zip(pixels, masks, strict=True)]
        files, rows = [folder / (name + _FORMAT_2) for name in names], dict[int, bytes]()

        def encoded(indices: list[int]) -> Array:
            padded = np.resize(indices, _BATCH)
            return encode(pixels[padded], None if positions is None else positions[padded])

        def row_size() -> int:
            nonlocal row_bytes
            row_bytes = row_bytes or encoded([0])[0].nbytes
            return row_bytes

        def is_missing(index: int) -> bool:
            rows[index] = _read(files[index]) or _migrated(files[index], row_size)
            return not rows[index]

        # Runs that come to the same images together take them in different orders, and so share the work.
        missing = filter(is_missing, random.SystemRandom().sample(range(len(files)), len(files)))
        while indices := list(islice(missing, _BATCH)):
            for index, row in zip(indices, encoded(indices), strict=False):
                rows[index] = row.tobytes()
                _write(files[index], rows[index])
        return np.stack([np.frombuffer(rows[index], np.float32) for index in range(len(files))])

    return remembered


def _checksum(row: bytes) -> bytes:
    return zlib_ng.crc32(row).to_bytes(_CHECKSUM_BYTES)


def _write(file: Path, row: bytes) -> None:
    """It is not synced, as a row that a crash tears fails its checksum."""
    draft = file.with_name(f".{secrets.token_hex(8)}")
    draft.write_bytes(_checksum(row) + row)
    draft.replace(file)


def _read(file: Path) -> bytes:
    """Empty if the file is missing or damaged."""
    if not file.exists():
        return b""
    content = file.read_bytes()
    checksum, row = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return row if row and checksum == _checksum(row) else _damaged(file)


def _migrated(file: Path, row_size: Callable[[], int]) -> bytes:
    """Format 1 has no checksum, so a row is taken if it is neither cut short nor blank."""
    old = file.with_suffix("")
    if file.exists() or not old.exists():
        return b""
    row = old.read_bytes()
    if len(row) != row_size() or not any(row):
        return _damaged(old)
    _write(file, row)
    return row


def _damaged(file: Path) -> bytes:
    log.warning("%s is damaged, so its image is encoded again", file)
    return b""
