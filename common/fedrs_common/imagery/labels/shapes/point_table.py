"""Places in a CSV, as field apps, spreadsheets and a GIS write them: two columns of coordinates, or one of shapes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedrs_common import csv_files
from fedrs_common.csv_files import Row
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import roles, table_header
from fedrs_common.imagery.labels.shapes.features import Choice, Features
from fedrs_common.imagery.rasters import ground
from fedrs_common.tensors import Array

SUFFIXES = (".csv", ".tsv")

_EXPECTED = "It needs the columns longitude and latitude, in degrees."
_TOO_LARGE = "Save it as a GeoPackage."
# Where a table has several of these pairs, the first counts.
_AXES = [
    (roles.vocabulary(east), roles.vocabulary(north))
    for east, north in (("longitude lon long lng", "latitude lat"), ("x xcoord easting", "y ycoord northing"))
]
_OF_SHAPES = ("wkt", "wktgeom", "geometry", "geom", "thegeom", "geo")
_NUMBER = r"(\d+(?:\.\d*)?)"
_IN_DEGREES = re.compile(
    rf"([-+NSEW]?)\s*{_NUMBER}(?:[°º\s]+{_NUMBER}(?:['\u2032\u2019\s]+{_NUMBER})?)?[°º'\"\u2032\u2033\u2019\u201d\s]*([NSEW]?)"
)


def read(path: Path, encoding: str, choose: Choice) -> Features:
    """The CRS is that of a .prj file beside the table, or else longitude and latitude."""
    header, rows = csv_files.read_table(
        path,
        encoding,
        known_headings=lambda cells: len(_placing(cells)),
        if_unusable=_EXPECTED,
        if_too_large=_TOO_LARGE,
    )
    headings = header.cells if header else []
    if not (placing := _placing(headings)):
        raise InputError(f"{path} has no coordinates under its headings {', '.join(headings)[:200]}. {_EXPECTED}")
    rows = [row for row in rows if row.cells != headings]  # Tables that were pasted together repeat their header.
    if spilled := next((row for row in rows if any(row.cells[len(headings) :])), None):
        raise InputError(
            f"{path}, line {spilled.line}: the row has more cells than the header. Quote any that holds the separator, "
            "such as a number with a decimal comma."
        )
    shapes = _points(path, rows, *placing) if len(placing) == 2 else _shapes(path, rows, placing[0])
    crs = _crs(path, rows, shapes, [headings[column] for column in placing])
    others = [name for name in headings if name and headings.index(name) not in placing]
    columns = {name: [row.cell(column) for row in rows] for name in others for column in [headings.index(name)]}
    return Features.chosen(crs, np.array([row.line for row in rows]), shapes, columns, choose)


def _placing(headings: Sequence[str]) -> list[int]:
    """Return the column of x and that of y, or else the column of shapes. `lat` comes before `start_lat`."""
    words = sorted(((roles.words(name), column) for column, name in enumerate(headings)), key=lambda one: len(one[0]))
    for axes in _AXES:
        east, north = ([column for own, column in words if not names.isdisjoint(own)] for names in axes)
        if east and north and east[0] != north[0]:
            return [east[0], north[0]]
    return table_header.columns_named(headings, _OF_SHAPES)[:1]


def _is_empty(cell: str) -> bool:
    return not cell or roles.names_no_label(cell)


def _points(path: Path, rows: Sequence[Row], east: int, north: int) -> Array:
    import shapely

    def coordinate(row: Row, column: int) -> float:
        if (value := _number(row.cell(column))) is None and not _is_empty(row.cell(column)):
            raise InputError(
                f"{path}, line {row.line}: {quoted(row.cell(column))} is no coordinate. Write one such as -12.3456."
            )
        return math.nan if value is None else value

    points = np.array([(coordinate(row, east), coordinate(row, north)) for row in rows]).reshape(-1, 2)
    shapes: Array = shapely.points(np.nan_to_num(points))
    shapes[~np.isfinite(points).all(axis=1)] = None
    return shapes


def _number(cell: str) -> float | None:
    """Read a number with a decimal point or comma, or degrees with their minutes, seconds and hemisphere."""
    text = cell.removeprefix("'").replace(",", ".").replace("\u2212", "-")
    try:
        return float(text)
    except ValueError:
        if not (found := _IN_DEGREES.fullmatch(text.upper())):
            return None
    before, *parts, after = found.groups()
    degrees, minutes, seconds = (float(part or 0) for part in parts)
    if max(minutes, seconds) > 60:
        return None
    return (degrees + minutes / 60 + seconds / 3600) * (-1 if {before, after} & {"-", "S", "W"} else 1)


def _shapes(path: Path, rows: Sequence[Row], column: int) -> Array:
    """A GIS writes well-known text, and Earth Engine GeoJSON."""
    import shapely

    shapes = np.full(len(rows), None)
    for place, row in enumerate(rows):
        cell = row.cell(column)
        shapes[place] = (shapely.from_geojson if cell.startswith("{") else shapely.from_wkt)(cell, on_invalid="ignore")
        if shapes[place] is None and not _is_empty(cell):
            raise InputError(
                f"{path}, line {row.line}: {quoted(cell)} is no shape. Write one such as POINT (12.3 45.6)."
            )
    return np.asarray(shapely.force_2d(shapes))


def _crs(path: Path, rows: Sequence[Row], shapes: Array, headings: Sequence[str]) -> str:
    import shapely

    # A Shapefile of the same name may own the .prj, and be in metres.
    says_degrees = not _AXES[0][0].isdisjoint(roles.words(headings[0]))
    beyond = np.flatnonzero((np.abs(shapely.bounds(shapes)) > [360, 90, 360, 90]).any(axis=1))
    if (stated := ground.crs_beside(path)) and (stated.is_geographic or len(beyond) or not says_degrees):
        return str(stated.to_wkt())
    if len(beyond):
        x, y = shapely.bounds(shapes[beyond[0]])[:2]
        cure = (
            "Check that the two are not swapped"
            if max(abs(x), abs(y)) <= 360
            else f"If they are in another CRS, write its code, such as EPSG:32633, in {path.stem}.prj beside the table"
        )
        raise InputError(
            f"{path}, line {rows[beyond[0]].line}: {x:.10g}, {y:.10g} under {' and '.join(headings)} is no longitude "
            f"and latitude. {cure}."
        )
    return "EPSG:4326"
