"""Chips for `classify`: each has one class, and none that is held out touches one that trains."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from fedrs_common.imagery.labels.chips import grid
from fedrs_common.imagery.labels.chips.base import Code
from fedrs_common.imagery.labels.chips.blocks import Blocks
from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.labels.chips.sources import Source
from fedrs_common.imagery.labels.items import Side
from fedrs_common.imagery.rasters.orientation import Box

CHIPS_A_BLOCK = 4
_MOST_LOST = 1 / 3


class Sample(NamedTuple):
    source: Source
    box: Box
    label: int


class Cut(NamedTuple):
    samples: list[Sample]
    unlisted: Counter[Code]
    on_nodata: int


@lru_cache(maxsize=4096)
def cut(source: Source, size: int, nodata: tuple[float, ...] | None) -> Cut:
    scene, unlisted, samples, on_nodata = source.scene, Counter[Code](), {}, 0
    for spot in sorted(source.labels.spots(scene, size, unlisted), key=lambda spot: (spot.row, spot.column)):
        box = grid.inside(scene, spot.column - size / 2, spot.row - size / 2, size)
        row, column = min(int(spot.row) - box.top, box.height - 1), min(int(spot.column) - box.left, box.width - 1)
        if scene.has_data(box, nodata)[row, column]:
            samples[box, spot.label] = Sample(source, box, spot.label)
        else:
            on_nodata += 1
    return Cut(list(samples.values()), unlisted, on_nodata)


def sides(samples: Sequence[Sample], blocks: Mapping[Scene, Blocks]) -> list[Side | None]:
    """Return each chip's side, or None for one that would train and touches a held-out one.

    On narrow ground that could leave nothing to train on, so a block that would cost too many chips trains instead.
    """
    drawn = defaultdict[tuple[float, str | None], set[int]](set)
    for place, (source, box, _) in enumerate(samples):
        own = blocks[source.scene]
        if (draw := own.draw(own.holding(box.left + box.width / 2, box.top + box.height / 2))) < own.fraction:
            drawn[draw, source.scene.crs].add(place)
    touching, held_out, lost = _Touching(samples), set[int](), set[int]()
    for _, members in sorted(drawn.items(), key=lambda block: block[0][0]):
        near = touching.of(members) - members - held_out - lost
        if len(lost) + len(near) - len(members & lost) <= _MOST_LOST * len(samples):
            held_out |= members
            lost -= members
            lost |= near
    return ["test" if place in held_out else None if place in lost else "train" for place in range(len(samples))]


class _Touching:
    def __init__(self, samples: Sequence[Sample]) -> None:
        import shapely

        self._grounds = [sample.source.scene.crs or sample.source.name for sample in samples]
        self._tree = shapely.STRtree([shapely.box(*_bounds(sample)) for sample in samples])

    def of(self, places: set[int]) -> set[int]:
        return {
            other
            for place in places
            for other in self._tree.query(self._tree.geometries[place]).tolist()
            if self._grounds[other] == self._grounds[place]
        }


def _bounds(sample: Sample) -> tuple[float, ...]:
    """With a margin, so that rounding does not part chips that share an edge."""
    scene, (left, top, width, height) = sample.source.scene, sample.box
    if scene.is_placed:
        return scene.bounds(Box(left - 1, top - 1, width + 2, height + 2))
    return left - 1, top - 1, left + width + 1, top + height + 1
