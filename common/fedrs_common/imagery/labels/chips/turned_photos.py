"""Photos that EXIF turns, with masks that would fit them either way.

labelme, CVAT and Label Studio show a photo upright, and write its mask so. A tool that ignores EXIF writes it as the
pixels are stored. After half a turn, a mirror or in a square, only the edges in the two files tell which it was.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.rasters import formats
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.orientation import Box, Orientation
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.tensors import Array

_PAIRS_LOOKED_AT = 32
_SIDE = 128
"""At this size, an outline that was drawn by hand is within a pixel of the edge that it follows."""
_RIPPLE = 20
_CLEARLY = math.log(1.3)


def checked(pairs: Sequence[tuple[Scene, Scene]]) -> Iterator[str]:
    """Refuse pairs of photo and mask that do not look as if they were drawn upright. Yield a finding if it is open."""
    turned = [
        (photo, mask)
        for photo, mask in pairs
        if photo.transform is None and photo.orientation != mask.orientation == Orientation()
    ]
    doubtful = [
        (photo, mask) for photo, mask in turned if not photo.orientation.transposed or mask.width == mask.height
    ]
    if not doubtful:
        return
    leads = {pair: _lead_of_stored(*pair) for pair in doubtful[:: max(1, len(doubtful) // _PAIRS_LOOKED_AT)]}
    lead, (photo, mask) = np.mean(list(leads.values())), max(leads, key=leads.__getitem__)
    sideways = next((own for seen, own in turned if (own.width, own.height) != (seen.width, seen.height)), None)
    cure = (
        "If the masks were drawn on the stored pixels, remove the photos' tag with exiftool -Orientation= *.jpg. If "
        "they were drawn on the upright photos, turn those for good with exiftran -ai *.jpg"
    )
    if lead > _CLEARLY or (sideways and lead > -_CLEARLY):
        sign = (
            f"{sideways.path} ignores that tag"
            if sideways
            else f"the edges of {mask.path} fit the stored pixels better"
        )
        raise InputError(f"{photo.path} is turned by its EXIF tag, and its mask may not be: {sign}. {cure}.")
    if lead > -_CLEARLY:
        yield (
            f"The masks of {len(doubtful):,} photos that EXIF turns, such as {photo.path}, are taken to be drawn "
            f"upright, as labelling tools draw them. Their edges do not show it. {cure}"
        )


@lru_cache(maxsize=1024)
def _lead_of_stored(photo: Scene, mask: Scene) -> float:
    """Return the logarithm of how much stronger the photo's edges are along the mask's as stored than upright."""
    with suppress(UnreadableImageError):  # It is named when it is read.
        (edges, _), (outlines, is_lossy) = _edges(photo), _edges(mask)
        if (drawn := outlines > _RIPPLE * is_lossy).any():
            return math.log((1 + edges[drawn].mean()) / (1 + photo.orientation.upright(edges)[drawn].mean()))
    return 0.0


def _edges(picture: Scene) -> tuple[Array, bool]:
    """Return how steep a small copy of the stored pixels is at each one, and whether the file is lossy."""
    with opened(picture.path) as source:
        height, width = source.dataset.shape
        values = source.stored(Box(0, 0, width, height), max(1, min(height, width) // _SIDE)).astype(np.float32)
        is_lossy = formats.is_lossy(source.dataset)
    slopes = np.gradient(np.pad(values, [(0, 0), (1, 1), (1, 1)], "edge"), axis=(1, 2))
    return np.hypot(*slopes).max(axis=0)[1:-1, 1:-1], is_lossy
