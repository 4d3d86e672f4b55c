"""How many hectares each pixel of a grid covers on the ground."""

from typing import Self

import numpy as np
from rasterio import warp
from rasterio.errors import CRSError
from rasterio.windows import Window

from fedrs_common.imagery.rasters.ground import Place
from fedrs_common.tensors import Array

_SQUARE_METRES = 10_000
_EQUATOR_M, _ECCENTRICITY_SQUARED = 6_378_137, 0.00669437999014  # WGS 84
_AS_STATED = 0.005
_SAMPLE_EVERY_M, _MOST_SAMPLES = 10_000, 361


class PixelAreas:
    """Measured at a lattice of pixels, and interpolated between them."""

    def __init__(self, hectares: Array, rows: Array, columns: Array) -> None:
        self._hectares, self._rows, self._columns = hectares, rows, columns
        self.uniform = float(hectares[0, 0]) if hectares.size == 1 else None
        """The area of every pixel, if they are alike."""

    @classmethod
    def of(cls, place: Place, width: int, height: int) -> Self | None:
        """Return the areas of a grid's pixels, or None if it has no CRS or reaches beyond the Earth.

        A grid such as UTM's keeps its own areas, so that 100 pixels of 10 m are one hectare, as in any GIS.
        """
        if place.transform is None or not place.crs:
            return None
        stated, pixel_m = _stated(place), place.pixel_m(width, height)
        as_stated = None if stated is None else cls(np.array([[stated]]), np.zeros(1), np.zeros(1))
        if pixel_m is None:  # A building site's own system, or another planet's.
            return as_stated
        rows, columns = (_lattice(length, pixel_m) for length in (height, width))
        if (measured := _measured(place, *np.meshgrid(columns, rows))) is None:
            return None
        if stated and np.allclose(measured, stated, rtol=_AS_STATED, atol=0):
            return as_stated
        return cls(measured, rows, columns)

    def within(self, window: Window) -> Array:
        rows, columns = (np.arange(*span) for span in window.toranges())
        return np.asarray(_shares(rows, self._rows) @ self._hectares @ _shares(columns, self._columns).T)

    def by_value(self, values: Array, window: Window, count: int) -> Array:
        """The hectares of each value from 0 to `count` - 1, in a part of the grid."""
        if self.uniform is not None:
            return np.bincount(values.ravel(), minlength=count) * self.uniform
        return np.bincount(values.ravel(), self.within(window).ravel(), count)


def _stated(place: Place) -> float | None:
    """A pixel's hectares in the grid's own units, if those are lengths."""
    try:
        if isinstance(place.crs, str) or place.crs.is_geographic:
            return None
        return float(abs(place.transform.determinant) * place.crs.units_factor[1] ** 2 / _SQUARE_METRES)
    except CRSError:
        return None


def _lattice(length: int, pixel_m: float) -> Array:
    return np.linspace(0, length - 1, min(length, _MOST_SAMPLES, 3 + int(length * pixel_m / _SAMPLE_EVERY_M)))


def _shares(positions: Array, lattice: Array) -> Array:
    """The matrix that interpolates linearly from the lattice to the positions."""
    places = np.interp(positions, lattice, np.arange(len(lattice)))
    return np.asarray((1 - abs(places[:, None] - np.arange(len(lattice)))).clip(0))


def _measured(place: Place, columns: Array, rows: Array) -> Array | None:
    """From the middles of each pixel's sides, as points in space, where the poles and the date line are no edges."""
    sides = [(columns, rows + 0.5), (columns + 1, rows + 0.5), (columns + 0.5, rows), (columns + 0.5, rows + 1)]
    try:
        points = [warp.transform(place.crs, "EPSG:4326", *(place.transform @ (x.ravel(), y.ravel()))) for x, y in sides]
    except Exception:  # PROJ's errors have no public class.
        return None
    if not np.isfinite(points).all():
        return None
    left, right, top, bottom = (_in_space(*np.radians(point)) for point in points)
    square_metres = np.linalg.norm(np.cross(right - left, bottom - top), axis=1)
    return np.asarray(square_metres.reshape(rows.shape) / _SQUARE_METRES)


def _in_space(longitudes: Array, latitudes: Array) -> Array:
    normal = _EQUATOR_M / np.sqrt(1 - _ECCENTRICITY_SQUARED * np.sin(latitudes) ** 2)
    from_axis, height = normal * np.cos(latitudes), normal * (1 - _ECCENTRICITY_SQUARED) * np.sin(latitudes)
    return np.column_stack([from_axis * np.cos(longitudes), from_axis * np.sin(longitudes), height])
