"""A map's regions as polygons in a GeoPackage.

Tracing a whole map at once would hold all its polygons. So each tile is traced alone, and the pieces that reach its
edges wait to be joined with their neighbours'. They stay in pixels until they are written, where joins are exact.
"""

import logging
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyogrio
import shapely
from rasterio import Affine, features
from rasterio.crs import CRS
from rasterio.windows import Window

from fedrs.predict.mapping.bands import Bands
from fedrs.predict.mapping.contents import NO_CLASS
from fedrs.predict.mapping.pixel_areas import PixelAreas
from fedrs_common.imagery.rasters.ground import Place
from fedrs_common.process.logs import printable
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

MOST_WAITING_CORNERS = 200_000
CORNERS_A_WRITE = 300_000


class _Region(NamedTuple):
    outline: Any
    value: int
    hectares: float


def layer_for(name: str) -> str:
    """A GeoPackage refuses a layer that begins with a sign or a reserved word, and so that gets a word before it."""
    name = printable(name)
    return name if re.match(r"(?!gpkg|sqlite_|rtree_|ogr_)\w", name, re.IGNORECASE) else f"map_{name}"


def write(
    path: Path,
    layer: str,
    dataset: Any,
    bands: Bands,
    place: Place,
    areas: PixelAreas | None,
    advance: Callable[[int], None],
) -> None:
    if "transform" not in place.profile and place.transform is not None:
        log.warning("The polygons are placed by the plane that best fits the scene's control points or RPCs")
    batch: list[_Region] = []
    corners = 0
    for regions in _regions(dataset, bands, areas, advance):
        batch += regions
        corners += _corners(regions).sum()
        if corners > CORNERS_A_WRITE:
            _append(path, layer, batch, bands, place)
            batch, corners = [], 0
    _append(path, layer, batch, bands, place)


def _regions(
    dataset: Any, bands: Bands, areas: PixelAreas | None, advance: Callable[[int], None]
) -> Iterator[list[_Region]]:
    waiting: list[_Region] = []
    was_cut = False
    for _, window in dataset.block_windows(1):
        (top, bottom), (left, right) = window.toranges()
        for layer in bands.layers(dataset.read(window=window)):
            pieces = _traced(layer, window, areas)
            inner, at_edges = _parted(pieces, (_bounds(pieces) == (left, top, right, bottom)).any(axis=1))
            waiting, too_large = _within_limit(waiting + at_edges)
            was_cut |= bool(too_large)
            yield inner + too_large
        if right == dataset.width:
            joined = _joined(waiting)
            whole, waiting = _parted(joined, _bounds(joined)[:, 3] == bottom)
            yield whole
        advance(window.width * window.height)
    yield waiting
    if was_cut:
        log.warning("The most intricate regions are written as several polygons, cut along the map's tiles")


def _traced(layer: Array, window: Window, areas: PixelAreas | None) -> list[_Region]:
    corner = Affine.translation(window.col_off, window.row_off)
    outlines, values = [], []
    for shape, value in features.shapes(layer, layer != NO_CLASS, transform=corner):
        outlines.append(shapely.Polygon(shape["coordinates"][0], shape["coordinates"][1:]))
        values.append(int(value))
    if not outlines or areas is None:
        hectares = np.full(len(outlines), math.nan)
    elif areas.uniform is not None:
        hectares = shapely.area(outlines) * areas.uniform
    else:
        numbered = ((outline, number) for number, outline in enumerate(outlines, 1))
        numbers = features.rasterize(numbered, layer.shape, transform=corner, dtype="int32")
        hectares = areas.by_value(numbers, window, len(outlines) + 1)[1:]
    return list(map(_Region, outlines, values, hectares))


def _joined(pieces: Sequence[_Region]) -> list[_Region]:
    by_value = defaultdict[int, list[_Region]](list)
    for piece in pieces:
        by_value[piece.value].append(piece)
    joined = []
    for value, own in by_value.items():
        outlines = shapely.get_parts(shapely.union_all(_outlines(own)))
        wholes, parts = shapely.STRtree(shapely.point_on_surface(_outlines(own))).query(outlines, "contains")
        hectares = np.bincount(wholes, [own[part].hectares for part in parts], len(outlines))
        joined += [_Region(outline, value, area) for outline, area in zip(outlines, hectares, strict=True)]
    return joined


def _within_limit(regions: Sequence[_Region]) -> tuple[list[_Region], list[_Region]]:
    """The simplest, as many as may wait, and the others."""
    corners = _corners(regions)
    order = corners.argsort(kind="stable")
    return _parted([regions[index] for index in order], corners[order].cumsum() > MOST_WAITING_CORNERS)


def _parted(regions: Sequence[_Region], marks: Array) -> tuple[list[_Region], list[_Region]]:
    """Return the regions without a mark, and those with one."""
    return list(compress(regions, ~marks)), list(compress(regions, marks))


def _outlines(regions: Sequence[_Region]) -> Array:
    return np.fromiter((region.outline for region in regions), object, len(regions))


def _bounds(regions: Sequence[_Region]) -> Array:
    return np.asarray(shapely.bounds(_outlines(regions)))


def _corners(regions: Sequence[_Region]) -> Array:
    return np.asarray(shapely.get_num_coordinates(_outlines(regions)))


def _append(path: Path, layer: str, regions: Sequence[_Region], bands: Bands, place: Place) -> None:
    # QGIS hangs a picture that has no place below the origin.
    transform = place.transform or place.profile.get("transform", Affine.scale(1, -1))
    outlines = shapely.transform(_outlines(regions), lambda points: np.column_stack(transform @ tuple(points.T)))
    places = np.array([region.value for region in regions], np.int32)
    hectares = np.array([region.hectares for region in regions], float)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of a missing CRS, which was said before.
        pyogrio.raw.write(
            path,
            shapely.to_wkb(outlines),
            [np.array(bands.values, np.int32)[places], np.array(bands.names, object)[places], hectares],
            ["value", "class", "hectares"],
            driver="GPKG",
            layer=layer,
            geometry_type="Polygon",
            crs=CRS.from_user_input(place.crs).to_wkt() if place.crs else None,
            append=path.exists(),
        )
