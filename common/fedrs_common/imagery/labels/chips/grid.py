"""The places of chips in a scene."""

import itertools
import math
from collections.abc import Iterator

from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.rasters.orientation import Box


def cells(scene: Scene, size: int, origin: tuple[int, int] = (0, 0)) -> Iterator[Box]:
    """Row by row, with each pixel in exactly one. Those at the edges are smaller."""
    columns = sorted({0, *range(origin[0] % size, scene.width, size), scene.width})
    rows = sorted({0, *range(origin[1] % size, scene.height, size), scene.height})
    for (top, bottom), (left, right) in itertools.product(itertools.pairwise(rows), itertools.pairwise(columns)):
        yield Box(left, top, right - left, bottom - top)


def inside(scene: Scene, left: float, top: float, size: int) -> Box:
    """The chip with that corner, shifted into the scene. It is smaller only where the scene is."""
    width, height = min(size, scene.width), min(size, scene.height)
    column, row = math.floor(left + 0.5), math.floor(top + 0.5)
    return Box(max(0, min(column, scene.width - width)), max(0, min(row, scene.height - height)), width, height)
