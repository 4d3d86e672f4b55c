"""Whether an image is held out, which follows from the seed and its own values and from nothing else.

Stored runs depend on this rule. A change to it would score a resumed run on images that it has trained on.
"""

import functools
import hashlib
from pathlib import Path

import numpy as np

from fedrs_common import seeds
from fedrs_common.imagery import decoding
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.tensors import Array


def digest(values: Array) -> bytes:
    """Equal for equal values of one shape and type, on any machine."""
    portable = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    hashed = hashlib.sha256(f"{values.shape} {values.dtype.name}".encode())
    hashed.update(portable.data)
    return hashed.digest()


def draw(content: bytes, seed: int) -> float:
    """A number from 0 to 1 for an image's digest. The image is held out if it is below the test fraction."""
    return seeds.derive(seed, "held out", content.hex()) / 2**63


def is_held_out(path: Path, seed: int, fraction: float) -> bool:
    try:
        status = path.stat()
    except OSError as error:
        raise UnreadableImageError(path, error.strerror) from error
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return draw(_file_digest(path, version), seed) < fraction


@functools.cache
def _file_digest(path: Path, version: tuple[int, ...]) -> bytes:
    """A process, and each that it forks, decodes a version of a file once. A failure is not remembered."""
    return digest(decoding.decode(path).values)
