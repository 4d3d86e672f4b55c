"""Which ground is held out. It follows from the seed and the place, so two dates of one place share their sides.

Stations that cannot see each other's scenes rely on this rule to hold out the same ground.
"""

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedrs_common import seeds
from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.labels.items import Side
from fedrs_common.imagery.rasters import plots
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.rasters.plots import Plot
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

    def held_out_draw(self, box: Box) -> float | None:
        """Return the draw of the block that a box's middle is in, if that block is held out."""
        draw = self.draw(self.holding(box.left + box.width / 2, box.top + box.height / 2))
        return draw if draw < self.fraction else None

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


def of_picture(scene: Scene, chip: int, block: int, seed: int, fraction: float) -> Blocks:
    """A picture with no place is known by its bytes, so a copy or a new name keeps its sides."""
    from rasterio import Affine

    with scene.path.open("rb") as file:
        own = seeds.derive(seed, "held-out picture", hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest())
    if _is_small(scene.plot, chip):
        return Blocks(Affine.identity(), own, fraction, guard=0, only=(0, 0))
    return Blocks(Affine.scale(1 / block), own, fraction, _guard(block))


def of_ground(scenes: Sequence[Plot], chip: int, block: int, seed: int, fraction: float) -> dict[Plot, Blocks]:
    """Lay one lattice of blocks over scenes in one CRS. `chip` and `block` are sides in pixels."""
    from rasterio import Affine

    def pixel(scene: Plot) -> tuple[float, float]:
        a, b, _, d, e, _ = scene.grid
        return float(f"{math.hypot(a, d):.9g}"), float(f"{math.hypot(b, e):.9g}")

    across, down = max(map(pixel, scenes))
    xs, ys = np.concatenate([scene.corners() for scene in scenes], axis=1)
    extent, side = max(np.ptp(xs) / across, np.ptp(ys) / down), float(block)
    while extent < _FEWEST_ACROSS * side and side >= 2 * _SMALLEST_BLOCK:  # Or chance would leave a side empty.
        side /= 2
    scaling, found = Affine.scale(1 / (side * across), 1 / (side * down)), {}
    overlapping = plots.overlapping(scenes)
    for scene in scenes:
        guard = _guard(side * across / pixel(scene)[0])
        blocks = Blocks(scaling @ scene.transform, seeds.derive(seed, "held-out ground"), fraction, guard)
        is_one_of_many = _is_small(scene, chip) and extent >= _FEWEST_ACROSS * chip and scene not in overlapping
        only = blocks.holding(scene.width / 2, scene.height / 2) if is_one_of_many else None
        found[scene] = replace(blocks, only=only)
    return found


def taken_over(scenes: Sequence[Plot], earlier: Mapping[Plot, Blocks]) -> dict[Plot, Blocks]:
    """Return the blocks of each scene that is an earlier one, or that overlaps one and so continues its lattice."""
    found = {scene: earlier[scene] for scene in scenes if scene in earlier}
    new, known = [scene for scene in scenes if scene not in earlier], list(earlier)
    for scene, near in zip(new, plots.nearby(new, known), strict=True):
        if other := next((known[place] for place in near if plots.overlap(scene, known[place])), None):
            found[scene] = _continued(earlier[other], other, scene)
    return found


def _continued(blocks: Blocks, origin: Plot, scene: Plot) -> Blocks:
    """Between two CRSs this is exact at the scene's middle, and a little off towards its edges."""
    from rasterio import Affine

    column, row = scene.width / 2, scene.height / 2
    xs, ys = scene.on(origin, np.array([column, column + 1, column]), np.array([row, row, row + 1])).tolist()
    step = Affine(xs[1] - xs[0], xs[2] - xs[0], xs[0], ys[1] - ys[0], ys[2] - ys[0], ys[0])
    to_blocks = blocks.to_blocks @ step @ Affine.translation(-column, -row)
    side = round(1 / math.hypot(to_blocks.a, to_blocks.d), 3)
    return replace(blocks, to_blocks=to_blocks, guard=_guard(side), only=None)


def _is_small(scene: Plot, chip: int) -> bool:
    return max(scene.width, scene.height) <= 2 * chip


def _guard(block: float) -> int:
    return max(_NARROWEST_GUARD, int(block // _GUARDS_A_BLOCK))
