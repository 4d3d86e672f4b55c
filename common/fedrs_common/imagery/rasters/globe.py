"""Moving points, bounds and shapes from one CRS to another, where edges bend and longitudes go round."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fedrs_common.tensors import Array

Bounds = tuple[float, float, float, float]

DEGREES = "EPSG:4326"
TURNS = (0, -360, 360)
"""A longitude may be written from -180 to 180, from 0 to 360, or past either end to stay beside its neighbours."""
_KILOMETRES_A_DEGREE = 111
_JUMP, _TALLEST = 300, 60
"""An edge over more degrees than the first crosses the date line, unless its shape is taller than the second."""


@lru_cache
def _parsed(frame: str) -> Any:
    """Return None for a frame that is no CRS, as that of a picture."""
    from rasterio.crs import CRS

    return CRS.from_epsg(4326) if frame == DEGREES else CRS.from_wkt(frame) if "[" in frame else None


def is_in_degrees(frame: str) -> bool:
    return bool((crs := _parsed(frame)) and crs.is_geographic)


def kilometre(frame: str) -> float:
    """Return about how many of the frame's units a kilometre has."""
    if is_in_degrees(frame):
        return 1 / _KILOMETRES_A_DEGREE
    return float(1000 / crs.linear_units_factor[1]) if (crs := _parsed(frame)) and crs.is_projected else 1000


def projected(points: Array, frame: str, other: str) -> Array:
    """Move the xs and the ys of some points. They are NaN if the other system does not reach there."""
    from rasterio import Env, warp

    if frame == other:
        return points
    try:
        with Env():
            return np.array(warp.transform(frame, other, *points))
    except Exception:  # PROJ's errors have no public class. A local or planetary system has no such transform.
        return np.full(points.shape, np.nan)


def beside(longitudes: Array, middle: Array | float) -> Array:
    """Write each longitude so that it is within half a turn of `middle`."""
    with np.errstate(invalid="ignore"):
        return np.asarray(longitudes + 360 * np.round((middle - longitudes) / 360))


def bounds_in(bounds: Bounds, crs: str | None, other: str | None) -> Bounds:
    """They are NaN if the other system does not reach there. Across the date line, east is above 180."""
    from rasterio import Env, warp

    if crs == other:
        return bounds
    try:
        with Env():
            left, bottom, right, top = warp.transform_bounds(crs, other, *bounds)
    except Exception:  # PROJ's errors have no public class.
        return (np.nan,) * 4
    return left, bottom, right + 360 * (left > right), top


def boxes_in(bounds: Bounds, crs: str, other: str) -> list[Bounds]:
    """Return the boxes in which another CRS may have the same ground, be it on one side of the date line or on both."""
    west, south, east, north = bounds_in(bounds, crs, other)
    boxes = [(west + turn, south, east + turn, north) for turn in (TURNS if is_in_degrees(other) else (0,))]
    if crs != other and not is_in_degrees(other):
        west, south, east, north = bounds_in(bounds, crs, DEGREES)
        if east - west < 360 and any(west < line < east for line in (-180, 180)):
            halves = (west % 360, south, 180, north), (-180, south, east % 360 - 360, north)
            boxes = [bounds_in(half, DEGREES, other) for half in halves]
    return [box for box in boxes if all(map(math.isfinite, box))]


def unwrapped(shapes: Array) -> Array:
    """Mend shapes in degrees that have an edge from 179 to -179, which would go the long way round the Earth."""
    import shapely

    def mended(shape: Any) -> Any:
        if hasattr(shape, "geoms"):
            return type(shape)([mended(part) for part in shape.geoms])
        steps = np.abs(np.diff(shapely.get_coordinates(getattr(shape, "exterior", shape))[:, 0]))
        jumps = ((steps > _JUMP) & (steps < 360)).any()  # An edge of a whole turn bounds a belt or a polar cap.
        return shapely.transform(shape, lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]])) if jumps else shape

    result, (west, south, east, north) = shapes.copy(), shapely.bounds(shapes).T
    for place in np.flatnonzero(np.isfinite(east - west) & (east - west > _JUMP) & (north - south < _TALLEST)):
        result[place] = mended(shapes[place])
    return result


def moved(shapes: Array, frame: str, other: str) -> tuple[Array, Array]:
    """Return the shapes that another CRS reaches, and the place of each among those given.

    In degrees each comes once for every turn, so that one of them lies where the other side has that ground.
    """
    import shapely

    places = np.arange(len(shapes))
    if frame != other and len(shapes):
        # A straight edge is a curve in another CRS. A kilometre of it strays by a few centimetres.
        shapes = shapely.segmentize(shapes, kilometre(frame))
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        points = projected(points.T, frame, other).T
        places = np.setdiff1d(places, owners[~np.isfinite(points).all(axis=1)])
        shapes = shapely.set_coordinates(shapes[places], points[np.isin(owners, places)])
        shapes = unwrapped(shapes) if is_in_degrees(other) else shapes
    if not is_in_degrees(other):
        return shapes, places
    copies = [shapely.transform(shapes, partial(np.add, (turn, 0))) for turn in TURNS]
    return np.concatenate(copies), np.tile(places, len(TURNS))
