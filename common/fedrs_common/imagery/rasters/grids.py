"""Bringing dates whose pixels do not lie on each other to one grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fedrs_common.imagery.rasters.orientation import Box, Orientation
from fedrs_common.imagery.rasters.raster import Raster
from fedrs_common.tensors import Array

_POINTS_A_SIDE = 9
_SLACK = 1e-3
"""The part of a pixel by which an edge may be off through rounding."""


class Grid(NamedTuple):
    crs: Any
    transform: Any
    """The map from upright columns and rows to coordinates."""
    width: int
    height: int

    @classmethod
    def upright(cls, crs: Any, stored: Any, orientation: Orientation, width: int, height: int) -> Self:
        """From the transform of the stored rows and columns, and the size of the upright scene."""
        from rasterio import Affine

        column = (-1, 0, width) if orientation.flips_columns else (1, 0, 0)
        row = (0, -1, height) if orientation.flips_rows else (0, 1, 0)
        turn = Affine(*row, *column) if orientation.transposed else Affine(*column, *row)
        return cls(crs, stored @ turn, width, height)

    def part(self, box: Box) -> "Grid":
        from rasterio import Affine

        return Grid(self.crs, self.transform @ Affine.translation(box.left, box.top), box.width, box.height)

    def coordinates(self, columns: Array, rows: Array, crs: Any) -> tuple[Array, Array]:
        """Return where places on the grid are in a CRS. They are not finite where it does not reach."""
        from rasterio import warp

        xs, ys = self.transform @ (columns, rows)
        try:
            xs, ys = (xs, ys) if crs == self.crs else warp.transform(self.crs, crs, xs, ys)
        except Exception:  # PROJ's errors have no public class.
            xs = ys = np.full(len(columns), np.nan)
        return np.asarray(xs), np.asarray(ys)

    def around(self, others: Sequence["Grid"]) -> Box:
        """Return the smallest box of this grid that holds the others. It may reach beyond the grid's edges."""
        across, down = np.mgrid[: 1 : _POINTS_A_SIDE * 1j, : 1 : _POINTS_A_SIDE * 1j].reshape(2, -1)
        points = np.hstack([one.coordinates(across * one.width, down * one.height, self.crs) for one in others])
        columns, rows = ~self.transform @ tuple(points[:, np.isfinite(points).all(axis=0)])
        if not columns.size:
            return Box(0, 0, 0, 0)
        left, top = (math.floor(places.min() + _SLACK) for places in (columns, rows))
        return Box(left, top, math.ceil(columns.max() - _SLACK) - left, math.ceil(rows.max() - _SLACK) - top)


def resampled(read: Callable[[Box], Raster], source: Grid, target: Grid) -> Raster:
    """Read the source's nearest pixel for each of the target's, which has no data beyond the source's edges."""
    from rasterio import warp

    needed = source.around([target])
    left, top = min(max(needed.left, 0), source.width - 1), min(max(needed.top, 0), source.height - 1)
    right, bottom = min(needed.left + needed.width, source.width), min(needed.top + needed.height, source.height)
    box = Box(left, top, max(1, right - left), max(1, bottom - top))
    raster, places = read(box), np.full((target.height, target.width), -1, np.int32)
    warp.reproject(
        np.arange(box.width * box.height, dtype=np.int32).reshape(box.height, box.width),
        places,
        src_transform=source.part(box).transform,
        src_crs=source.crs,
        dst_transform=target.transform,
        dst_crs=target.crs,
        dst_nodata=-1,
    )
    raster = raster.each_array(lambda array: array.reshape(len(array), -1).take(places, axis=1))
    inside = np.broadcast_to(places >= 0, raster.values.shape)
    return raster._replace(valid=inside if raster.valid is None else raster.valid & inside)
