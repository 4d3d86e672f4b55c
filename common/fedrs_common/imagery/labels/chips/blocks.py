"""Which ground is held out. It follows from the seed and the place, so two dates of one place share their sides.

Stored runs depend on this rule. A change to it would score a resumed run on ground that it has trained on.
"""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedrs_common import seeds
from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.labels.items import Side
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.tensors import Array

_FEWEST_ACROSS = 6
_SMALLEST_BLOCK = 8
_GUARDS_A_BLOCK, _NARROWEST_GUARD = 16, 2
_HASHED_BYTES = 2**20


@dataclass(frozen=True)
class Blocks:
    """Squares of ground over one scene."""

    to_blocks: Any
    """The transform from the scene's columns and rows."""
    seed: int
    fraction: float
    guard: int
    """A held-out pixel this near to a training block is left out."""
    only: tuple[int, int] | None = None
    """The block that the whole scene goes with, if it is too small to part."""

    def holding(self, column: float, row: float) -> tuple[int, int]:
        across, down = self.to_blocks @ (column, row)
        return self.only or (math.floor(across), math.floor(down))

    def draw(self, block: tuple[int, int]) -> float:
        """Return a number from 0 to 1. The block is held out if that is below the fraction."""
        return seeds.derive(self.seed, *block) / 2**63

    @property
    def origin(self) -> tuple[int, int]:
        """The first pixel of some block. Chips that start there lie in one block each."""
        if self.only:
            return 0, 0
        column, row = ~self.to_blocks @ self.holding(0, 0)
        is_upright = self.to_blocks.is_rectilinear
        return (math.ceil(column - 0.5), math.ceil(row - 0.5)) if is_upright else (0, 0)

    def pixels_on(self, side: Side, scene: Scene, box: Box) -> Array:
        columns = np.arange(box.left, box.left + box.width)[None] + 0.5
        rows = np.arange(box.top, box.top + box.height)[:, None] + 0.5
        if side == "train":
            return ~self._are_held_out(columns, rows)
        held_out = np.ones((box.height, box.width), bool)
        for across, down in itertools.product((-self.guard, self.guard), repeat=2):
            held_out &= self._are_held_out(columns + across, rows + down)
        if self.only:  # The next tile may train.
            held_out &= np.minimum(columns, scene.width - columns) > self.guard
            held_out &= np.minimum(rows, scene.height - rows) > self.guard
        return held_out

    def _are_held_out(self, columns: Array, rows: Array) -> Array:
        if self.only:
            return np.full((rows.size, columns.size), self.draw(self.only) < self.fraction)
        across, down = (np.floor(part).astype(np.int64) for part in self.to_blocks @ (columns, rows))
        xs, ys = range(across.min(), across.max() + 1), range(down.min(), down.max() + 1)
        draws = np.array([[self.draw((x, y)) for y in ys] for x in xs])
        return np.asarray((draws < self.fraction)[across - xs.start, down - ys.start])


def over(scenes: Sequence[Scene], chip: int, block: int, seed: int, fraction: float) -> dict[Scene, Blocks]:
    """`chip` and `block` are sides in pixels."""
    by_crs, found = defaultdict[str | None, list[Scene]](list), {}
    for scene in scenes:
        if scene.is_placed:
            by_crs[scene.crs].append(scene)
        else:
            found[scene] = _of_picture(scene, chip, block, seed, fraction)
    for placed in by_crs.values():
        found |= _of_ground(placed, chip, block, seed, fraction)
    return found


def _is_small(scene: Scene, chip: int) -> bool:
    return max(scene.width, scene.height) <= 2 * chip


def _guard(block: float) -> int:
    return max(_NARROWEST_GUARD, int(block // _GUARDS_A_BLOCK))


def _of_picture(scene: Scene, chip: int, block: int, seed: int, fraction: float) -> Blocks:
    """A picture with no place is known by its bytes, so a copy or a new name keeps its sides."""
    from rasterio import Affine

    with scene.path.open("rb") as file:
        own = seeds.derive(seed, "held-out picture", hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest())
    if _is_small(scene, chip):
        return Blocks(Affine.identity(), own, fraction, guard=0, only=(0, 0))
    return Blocks(Affine.scale(1 / block), own, fraction, _guard(block))


def _of_ground(scenes: Sequence[Scene], chip: int, block: int, seed: int, fraction: float) -> dict[Scene, Blocks]:
    from rasterio import Affine

    def pixel(scene: Scene) -> tuple[float, float]:
        grid = scene.transform
        return float(f"{math.hypot(grid.a, grid.d):.9g}"), float(f"{math.hypot(grid.b, grid.e):.9g}")

    across, down = max(map(pixel, scenes))
    west, south, east, north = np.transpose([scene.bounds() for scene in scenes])
    extent = max((east.max() - west.min()) / across, (north.max() - south.min()) / down)
    side = float(block)
    while extent < _FEWEST_ACROSS * side and side >= 2 * _SMALLEST_BLOCK:  # Or chance would leave a side empty.
        side /= 2
    scaling, found = Affine.scale(1 / (side * across), 1 / (side * down)), {}
    for scene in scenes:
        to_blocks, guard = scaling @ scene.transform, _guard(side * across / pixel(scene)[0])
        blocks = Blocks(to_blocks, seeds.derive(seed, "held-out ground"), fraction, guard)
        is_one_of_many = _is_small(scene, chip) and extent >= _FEWEST_ACROSS * chip
        only = blocks.holding(scene.width / 2, scene.height / 2) if is_one_of_many else None
        found[scene] = Blocks(to_blocks, blocks.seed, fraction, guard, only)
    return found
