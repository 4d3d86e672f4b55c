"""What an image is known by, its values and its place, and the side of the split that its values draw.

Stations that cannot see each other's images rely on this rule to put copies of one image on one side.
"""

import functools
import hashlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fedrs_common import seeds
from fedrs_common.imagery import decoding
from fedrs_common.imagery.labels.chips.scene import described
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.plots import Plot
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files
from fedrs_common.tensors import Array


class Identity(NamedTuple):
    content: bytes
    """The digest of its values."""
    plot: Plot | None
    """None if it has no CRS or no grid."""


def digest(values: Array) -> bytes:
    """Equal for equal values of one shape and type, on any machine."""
    portable = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    hashed = hashlib.sha256(f"{values.shape} {values.dtype.name}".encode())
    hashed.update(portable.data)
    return hashed.digest()


def draw(content: bytes, seed: int) -> float:
    """A number from 0 to 1 for an image's digest. The image is held out if it is below the test fraction."""
    return seeds.derive(seed, "held out", content.hex()) / 2**63


@functools.cache
def identity(files: Files, version: str) -> Identity:
    """A process, and each that it forks, decodes a version of a scene once. A failure is not remembered."""
    content, plot = digest(decoding.decode(*files).content_of_all_dates), None
    with suppress(UnreadableImageError):  # Pillow reads some files that GDAL does not.
        if scenes.may_be_placed(files) and (scene := described(*files)).is_placed:
            plot = scene.plot
    return Identity(content, plot)
