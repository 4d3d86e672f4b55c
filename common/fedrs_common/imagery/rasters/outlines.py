"""The outline of a labelled sample on the ground, by which it is known again after it was edited or cut anew."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fedrs_common.imagery.rasters import globe
from fedrs_common.imagery.rasters.plots import PICTURE, Plot
from fedrs_common.tensors import Array

_SLIVER = 0.05
"""Neighbours may overlap by this share of the smaller one, as they were drawn or simplified."""


class Outline(NamedTuple):
    frame: str
    """As that of a plot."""
    shape: str
    """Well-known binary, in hexadecimal."""

    @classmethod
    def on(cls, plot: Plot, shape: Any) -> Self:
        """`shape` is in the plot's columns and rows. A point or a line is given the width of a pixel."""
        import shapely

        area = shapely.simplify(shape, 0.1) if shape.area >= 1 else shapely.buffer(shape, 0.5, quad_segs=1)
        placed = shapely.transform(area, lambda points: np.column_stack(plot.transform @ tuple(points.T)))
        return cls(plot.frame, shapely.to_wkb(shapely.make_valid(placed), hex=True))


def on_same_ground(outlines: Sequence[Outline], others: Sequence[Outline]) -> Array:
    """Return whether each outline shares more than a sliver of ground with one of the others."""
    import shapely

    found, theirs = np.zeros(len(outlines), bool), _by_frame(others)
    placed = [frame for frame in theirs if not frame.startswith(PICTURE)]
    for frame, (places, shapes) in _by_frame(outlines).items():
        for other in theirs.keys() & {frame} if frame.startswith(PICTURE) else placed:
            ours, reached = globe.moved(shapes, frame, other)
            ours, (_, known) = shapely.make_valid(ours), theirs[other]
            own, near = shapely.STRtree(known).query(ours)
            smaller = np.minimum(shapely.area(ours[own]), shapely.area(known[near]))
            is_shared = shapely.area(shapely.intersection(ours[own], known[near])) > _SLIVER * smaller
            found[places[reached][own[is_shared]]] = True
    return found


def _by_frame(outlines: Sequence[Outline]) -> dict[str, tuple[Array, Array]]:
    """Return the places of each frame's outlines, and their shapes."""
    import shapely

    places = defaultdict[str, list[int]](list)
    for place, outline in enumerate(outlines):
        places[outline.frame].append(place)
    shapes = shapely.from_wkb([outline.shape for outline in outlines])
    return {frame: (np.array(own), shapes[own]) for frame, own in places.items()}
