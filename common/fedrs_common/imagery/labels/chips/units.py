"""The units of a scene's labels, whose pixels are right and wrong together: its polygons, its blocks, or all of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedrs_common.imagery.labels.chips import owners
from fedrs_common.imagery.labels.chips.base import NO_LABEL, Labels
from fedrs_common.imagery.labels.chips.chip import LabelledWindow, Window
from fedrs_common.imagery.labels.chips.draws import CHIPS_A_BLOCK
from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.labels.items import Item, Owner, file_digest
from fedrs_common.tasks.truth import group_of
from fedrs_common.tensors import Array

_SQUARES_ACROSS = 8
"""A lone scene that has no blocks is parted into squares, with this many along its longer side."""


@dataclass(frozen=True, eq=False)
class _Units:
    labels: Labels
    is_one_place: bool

    @cached_property
    def _secret(self) -> str:
        """Whoever lacks the labels cannot work out which place is in which group."""
        return file_digest(self.labels.path)

    @cached_property
    def _shapes(self) -> Vectors | None:
        """The polygons, lines and points, each with its group in place of its class."""
        if not (isinstance(self.labels, Vectors) and self.labels.are_samples):
            return None
        groups = [group_of(self._secret, shape) for shape in range(len(self.labels.shapes))]
        return replace(self.labels, labels=np.array(groups))

    def groups(self, chip: object) -> Array:
        assert isinstance(chip, Window)
        found = self._of_pixels(chip)
        if not isinstance(chip, LabelledWindow):
            return np.asarray(found[chip.box.height // 2, chip.box.width // 2])
        return np.pad(found, [(0, chip.size - chip.box.height), (0, chip.size - chip.box.width)])

    def owners(self, chip: object, image_size: int) -> list[Owner]:
        assert isinstance(chip, Window)
        return owners.of(chip, self.labels, image_size)

    def _of_pixels(self, chip: Window) -> Array:
        scene, box = chip.scene, chip.box
        if self._shapes:
            groups = self._shapes.read(scene, box).indices
            return np.where(groups == NO_LABEL, group_of(self._secret, *box), groups)
        columns, rows = np.meshgrid(box.left + np.arange(box.width) + 0.5, box.top + np.arange(box.height) + 0.5)
        blocks = chip.blocks if isinstance(chip, LabelledWindow) else None
        if blocks and not blocks.only:
            return self._of_squares("" if scene.is_placed else _place(scene), *blocks.to_blocks @ (columns, rows))
        if not isinstance(chip, LabelledWindow):
            side = float(CHIPS_A_BLOCK * chip.size)
        elif self.is_one_place:
            side = max(scene.width, scene.height) / _SQUARES_ACROSS
        else:
            side = np.inf
        return self._of_squares(_place(scene), columns / side, rows / side)

    def _of_squares(self, place: str, across: Array, down: Array) -> Array:
        across, down = (np.floor(part).astype(np.int64) for part in (across, down))
        xs, ys = range(across.min(), across.max() + 1), range(down.min(), down.max() + 1)
        groups = np.array([[group_of(self._secret, place, x, y) for y in ys] for x in xs])
        return np.asarray(groups[across - xs.start, down - ys.start])


def _place(scene: Scene) -> str:
    """Two dates of the same ground are one place."""
    return repr([round(float(end), 6) for end in scene.bounds()]) if scene.is_placed else file_digest(scene.path)


def assigned(items: Sequence[Item], labels: Labels) -> list[Item]:
    """Return the chips of one listing, each with its units. `labels` are those of any of its scenes."""
    tested = {item.chip.scene for item in items if isinstance(item.chip, Window) and item.side != "train"}
    places = {scene.bounds() if scene.is_placed else scene.files for scene in tested}
    units = _Units(labels, is_one_place=len(places) == 1)
    return [replace(item, units=units) for item in items]
