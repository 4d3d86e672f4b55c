"""Whether an image is held out, which follows from the seed and its own values and from nothing else.

Stored runs depend on this rule. A change to it would score a resumed run on images that it has trained on.
"""

import functools
import hashlib

import numpy as np

from fedrs_common import seeds
from fedrs_common.imagery import decoding
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.raster import Raster
from fedrs_common.imagery.rasters.scenes import Files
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


def is_held_out(files: Files, seed: int, fraction: float) -> bool:
    return draw(_scene_digest(files, scenes.version(files)), seed) < fraction


def is_raster_held_out(raster: Raster, seed: int, fraction: float) -> bool:
    return draw(digest(raster.content), seed) < fraction


@functools.cache
def _scene_digest(files: Files, version: tuple[str | int, ...]) -> bytes:
    """A process, and each that it forks, decodes a version of a scene once. A failure is not remembered."""
    return digest(decoding.decode(*files).content)
