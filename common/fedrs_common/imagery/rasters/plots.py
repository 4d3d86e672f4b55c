"""Plots of ground on any grid and in any CRS, and where they overlap."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fedrs_common.imagery.rasters import globe
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.tensors import Array

PICTURE = "picture "
"""Begins the frame of a picture that has no place, in which the coordinates are its own pixels."""
OVERLAPPING = -0.25
"""The margin with which plots that only share an edge do not meet, even where rounding has moved it."""

_PROBES_A_SIDE = 64


class Plot(NamedTuple):
    """A rectangle of pixels on the ground, or some of its pixels."""

    frame: str
    """The CRS, or `PICTURE` and a name for the picture's content."""
    grid: tuple[float, ...]
    """The six numbers of the transform from its columns and rows to coordinates."""
    width: int
    height: int
    marks: bytes = b""
    """Which pixels belong to it, from `packed`. It is empty if all do."""

    @property
    def transform(self) -> Any:
        from rasterio import Affine

        return Affine(*self.grid)

    def part(self, box: Box, marks: bytes = b"") -> "Plot":
        a, b, c, d, e, f = self.grid
        grid = a, b, c + a * box.left + b * box.top, d, e, f + d * box.left + e * box.top
        return Plot(self.frame, grid, box.width, box.height, marks)

    def mask(self) -> Array:
        shape = self.height, self.width
        return unpacked(self.marks, shape) if self.marks else np.broadcast_to(True, shape)

    def corners(self, margin: float = 0.0) -> Array:
        """Return the xs and the ys of its corners, which lie `margin` pixels further out."""
        columns, rows = np.array([-margin, self.width + margin] * 2), np.repeat([-margin, self.height + margin], 2)
        return np.array(self.transform @ (columns, rows))

    def on(self, other: "Plot", columns: Array, rows: Array) -> Array:
        """Return the columns and rows that some of its points have on another's grid. They are NaN beyond its CRS."""
        xs, ys = globe.projected(np.array(self.transform @ (columns, rows)), self.frame, other.frame)
        if globe.is_in_degrees(other.frame):
            xs = globe.beside(xs, other.corners()[0].mean())
        return np.array(~other.transform @ (xs, ys))


def packed(mask: Array) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes())


def unpacked(marks: bytes, shape: tuple[int, int]) -> Array:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(marks), np.uint8), count=shape[0] * shape[1])
    return bits.reshape(shape).astype(bool)


def nearby(plots: Sequence[Plot], others: Sequence[Plot], margin: float = OVERLAPPING) -> list[list[int]]:
    """For each plot, list the others whose bounds meet its own, with both `margin` pixels wider."""
    found: list[list[int]] = [[] for _ in plots]
    ours, theirs = _by_frame(plots), _by_frame(others)
    for frame in ours.keys() & theirs.keys():
        own, other = ours[frame], theirs[frame]
        for one, near in _meeting(_bounds(plots, own, frame, margin), _bounds(others, other, frame, margin), frame):
            found[own[one]].append(other[near])
    ours, theirs = ({frame: by[frame] for frame in by if not frame.startswith(PICTURE)} for by in (ours, theirs))
    if ours and theirs and len(ours.keys() | theirs.keys()) > 1:
        ours_in_degrees, theirs_in_degrees = (
            np.concatenate([_bounds(every, places, globe.DEGREES, margin) for places in by.values()])
            for every, by in ((plots, ours), (others, theirs))
        )
        own, other = (list(chain.from_iterable(by.values())) for by in (ours, theirs))
        for one, near in _meeting(ours_in_degrees, theirs_in_degrees, globe.DEGREES):
            if plots[own[one]].frame != others[other[near]].frame:
                found[own[one]].append(other[near])
    return [sorted(set(near)) for near in found]


def overlap(plot: Plot, other: Plot) -> bool:
    """Whether two plots share ground, as far as a lattice of probes over the first tells."""
    across, down = (np.linspace(0.5, side - 0.5, min(side, _PROBES_A_SIDE)) for side in (plot.width, plot.height))
    columns, rows = np.meshgrid(across, down)
    return bool(_lie_on(other._replace(marks=b""), plot.on(other, columns.ravel(), rows.ravel())).any())


def overlapping(plots: Sequence[Plot]) -> set[Plot]:
    """Return the plots that share ground with a different one."""
    distinct = list(dict.fromkeys(plots))
    return {
        plot
        for plot, near in zip(distinct, nearby(distinct, distinct), strict=True)
        if any(distinct[other] != plot and overlap(plot, distinct[other]) for other in near)
    }


def uncovered(plot: Plot, others: Iterable[Plot]) -> Array:
    """Return the mask of those of a plot's pixels that lie on none of the others."""
    mask = plot.mask().copy()
    for other in others:
        rows, columns = np.nonzero(mask)
        if not len(rows):
            break
        mask[rows, columns] = ~_lie_on(other, plot.on(other, columns + 0.5, rows + 0.5))
    return mask


def _lie_on(plot: Plot, points: Array) -> Array:
    """Whether each point, as a column and a row, is on one of the plot's pixels."""
    inside = np.asarray(((points >= 0) & (points < [[plot.width], [plot.height]])).all(axis=0))
    if plot.marks and inside.any():
        mask, (columns, rows) = plot.mask(), points[:, inside].astype(int)
        if not np.allclose(points[:, inside] % 1, 0.5, atol=0.01):
            # On another grid, the same polygon has other pixels along its edge.
            mask = np.asarray(sliding_window_view(np.pad(mask, 1), (3, 3)).any(axis=(2, 3)))
        inside[inside] = mask[rows, columns]
    return inside


def _by_frame(plots: Sequence[Plot]) -> dict[str, list[int]]:
    places = defaultdict[str, list[int]](list)
    for place, plot in enumerate(plots):
        places[plot.frame].append(place)
    return places


def _bounds(plots: Sequence[Plot], places: Sequence[int], frame: str, margin: float) -> Array:
    """Return west, south, east and north in `frame`, for plots that have one frame among themselves."""
    corners = np.concatenate([plots[place].corners(margin) for place in places], axis=1)
    points = globe.projected(corners, plots[places[0]].frame, frame).reshape(2, -1, 4)
    if globe.is_in_degrees(frame):
        middles = globe.projected(corners.reshape(2, -1, 4).mean(axis=2), plots[places[0]].frame, frame)
        points[0] = globe.beside(points[0], middles[0, :, None])
    return np.concatenate([points.min(axis=2), points.max(axis=2)]).T


def _meeting(bounds: Array, others: Array, frame: str) -> Iterator[tuple[int, int]]:
    import shapely

    theirs = shapely.STRtree(shapely.box(*others.T))
    for turn in globe.TURNS if globe.is_in_degrees(frame) else (0,):
        yield from zip(*theirs.query(shapely.box(*np.add(bounds, (turn, 0, turn, 0)).T)).tolist(), strict=True)
