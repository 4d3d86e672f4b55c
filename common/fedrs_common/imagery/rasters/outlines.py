"""The outline of a labelled sample on the ground, by which it is known again after it was edited or cut anew."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fedrs_common.imagery.rasters.plots import PICTURE, Plot, projected
from fedrs_common.tensors import Array


class Outline(NamedTuple):
    frame: str
    """As that of a plot."""
    shape: str
    """Well-known binary, in hexadecimal."""

    @classmethod
    def on(cls, plot: Plot, shape: Any) -> Self:
        """`shape` is in the plot's columns and rows. A point or a line is given the width of a pixel."""
        import shapely

        area = shapely.simplify(shape, 0.5) if shape.area >= 1 else shapely.buffer(shape, 0.5, quad_segs=1)
        placed = shapely.transform(area, lambda points: np.column_stack(plot.transform @ tuple(points.T)))
        return cls(plot.frame, shapely.to_wkb(placed, hex=True))


def on_same_ground(outlines: Sequence[Outline], others: Sequence[Outline]) -> Array:
    """Return whether each outline holds the middle of one of the others, or has its own middle in one."""
    import shapely

    found, theirs = np.zeros(len(outlines), bool), _by_frame(others)
    placed = [frame for frame in theirs if not frame.startswith(PICTURE)]
    for frame, (places, shapes) in _by_frame(outlines).items():
        for other in theirs.keys() & {frame} if frame.startswith(PICTURE) else placed:
            ours = shapely.transform(shapes, partial(_moved, frame, other))
            reached = np.isfinite(shapely.bounds(ours)).all(axis=1)
            ours, (_, known) = ours[reached], theirs[other]
            for one, many in ((shapely.point_on_surface(ours), known), (ours, shapely.point_on_surface(known))):
                found[places[reached][shapely.STRtree(many).query(one, "intersects")[0]]] = True
    return found


def _moved(frame: str, other: str, points: Array) -> Array:
    return np.nan_to_num(projected(points.T, frame, other).T, nan=np.inf, posinf=np.inf, neginf=np.inf)


def _by_frame(outlines: Sequence[Outline]) -> dict[str, tuple[Array, Array]]:
    """Return the places of each frame's outlines, and their shapes."""
    import shapely

    places = defaultdict[str, list[int]](list)
    for place, outline in enumerate(outlines):
        places[outline.frame].append(place)
    shapes = shapely.from_wkb([outline.shape for outline in outlines])
    return {frame: (np.array(own), shapes[own]) for frame, own in places.items()}
