"""Where a raster lies, by a transform, control points or RPCs, and how large its pixels are there."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from fedrs_common.imagery.rasters import formats
from fedrs_common.imagery.rasters.orientation import Orientation

_ALIKE = 1.5
_METRES_A_DEGREE = 111_195  # On a sphere of the Earth's mean radius.


class Footprint(NamedTuple):
    """The sides of a pixel and of a scene on the ground."""

    pixel_m: float
    scene_m: float

    @classmethod
    def typical(cls, footprints: Sequence["Footprint"]) -> Self:
        middle = sorted(footprints, key=lambda one: (one.scene_m, one.pixel_m))[len(footprints) // 2]
        return cls(*(float(f"{side:.4g}") for side in middle))

    def is_like(self, scene_m: float) -> bool:
        return 1 / _ALIKE <= scene_m / self.scene_m <= _ALIKE


class Place(NamedTuple):
    transform: Any
    """From columns and rows to coordinates: the file's own, or the nearest to its points. None if it has no place."""
    crs: Any
    profile: dict[str, Any]
    """What gives a new file the same place."""

    @classmethod
    def of(cls, dataset: Any, path: Path) -> Self:
        (points, points_crs), own, rpcs = dataset.gcps, dataset.transform, None
        with suppress(KeyError, ValueError):  # Incomplete polynomials place nothing.
            rpcs = dataset.rpcs
        # Pixel coordinates, as of a plain picture that was cut or resized, are no place.
        counts_pixels = own.is_rectilinear and own.a > 0 and own.e > 0 and (own.a == own.e == 1 or own.c == own.f == 0)
        if not counts_pixels or (dataset.crs and not own.is_identity):
            crs = dataset.crs or crs_beside(path)
            return cls(own, crs, {"transform": own, "crs": crs, "rpcs": rpcs})
        if points:
            from rasterio.crs import CRS

            profile = {"gcps": points, "crs": points_crs or CRS(), "rpcs": rpcs}
            xs = np.array([point.x for point in points])
            xs = xs % 360 if points_crs and points_crs.is_geographic and np.ptp(xs) > 180 else xs
            return cls(_fitted([(p.col, p.row, x, p.y) for p, x in zip(points, xs, strict=True)]), points_crs, profile)
        if rpcs:
            return cls(_fitted(_corners(rpcs)), "EPSG:4326", {"rpcs": rpcs})
        return cls(None, None, {"crs": dataset.crs} if own.is_identity else {"transform": own})

    @property
    def wkt(self) -> str | None:
        from rasterio.crs import CRS

        return str(CRS.from_user_input(self.crs).to_wkt()) if self.crs else None

    @property
    def orientation(self) -> Orientation | None:
        return None if self.transform is None else Orientation.of_transform(self.transform)

    def pixel_m(self, width: int, height: int) -> float | None:
        """The side of a square as large as the middle pixel is on the ground, whatever the projection's own scale."""
        from rasterio import warp

        if self.transform is None or not self.crs:
            return None
        grid = np.reshape(self.transform, (3, 3))
        xs, ys, _ = grid @ (np.array([[0, 1, 0], [0, 0, 1], [1, 1, 1]]) + np.array([[width / 2], [height / 2], [0]]))
        try:
            longitudes, latitudes = map(np.array, warp.transform(self.crs, "EPSG:4326", xs, ys))
        except Exception:  # PROJ's errors have no public class. A local or planetary system has no such transform.
            return None
        with np.errstate(all="ignore"):
            east = ((longitudes[1:] - longitudes[0] + 180) % 360 - 180) * np.cos(np.radians(latitudes[0]))
            north = latitudes[1:] - latitudes[0]
            side = math.sqrt(abs(east[0] * north[1] - east[1] * north[0])) * _METRES_A_DEGREE
        if not (0 < side < math.inf and abs(latitudes[0]) <= 90):
            return None
        stated = math.sqrt(abs(self.transform.determinant))
        return stated if math.isclose(stated, side, rel_tol=0.02) else side  # A grid of 10 m is not one of 9.99.


def crs_beside(path: Path) -> Any:
    """A world file or a table holds no CRS, and GDAL does not read the .prj that often comes with it."""
    from rasterio.crs import CRS

    for file in (sidecar for sidecar in formats.sidecars(path) if sidecar.suffix.lower() == ".prj"):
        with suppress(OSError, ValueError):
            text = file.read_text("utf-8-sig").strip()
            if re.match(r"[A-Z_]+\[|\+proj=|EPSG:\d+$", text):  # GDAL would take other text for a file or a URL.
                return CRS.from_user_input(text)
    return None


def _fitted(points: list[tuple[float, float, float, float]]) -> Any:
    """The transform nearest to some columns and rows with their coordinates. None if they lie on a line."""
    from rasterio import Affine

    table = np.array(points, float)
    if not np.isfinite(table).all():
        return None
    solution, _, rank, _ = np.linalg.lstsq(np.column_stack([table[:, :2], np.ones(len(table))]), table[:, 2:])
    return Affine(*solution.T.ravel()) if rank == 3 else None


def _corners(rpcs: Any) -> list[tuple[float, float, float, float]]:
    """Four points around the middle of the ground that the polynomials cover."""
    from rasterio.transform import RPCTransformer

    xs = [rpcs.long_off + side * rpcs.long_scale / 2 for side in (-1, 1, -1, 1)]
    ys = [rpcs.lat_off + side * rpcs.lat_scale / 2 for side in (-1, -1, 1, 1)]
    with RPCTransformer(rpcs) as transformer:
        rows, columns = transformer.rowcol(xs, ys, zs=[rpcs.height_off] * 4, op=float)
    return list(zip(columns, rows, xs, ys, strict=True))
