"""Reading the placemarks of a KML or a KMZ, in all of its folders, and the waypoints of a GPX."""

import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fedrs_common import limits
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.shapes import gis_files
from fedrs_common.imagery.labels.shapes.features import Choice, Features, text
from fedrs_common.imagery.rasters import formats

SUFFIXES = (".kml", ".kmz", ".gpx")

_MOST_BYTES = 256 * limits.MIB
_FOLDER = "folder"
_REPEAT = re.compile(r" \(#\d+\)$")  # GDAL numbers folders that have one name.
# GDAL gives every placemark these fields, which say how and when it is drawn, and every waypoint its height and time.
_OF_THE_FORMAT = {"id", "timestamp", "begin", "end", "altitudeMode", "tessellate", "extrude", "visibility"}
_OF_THE_FORMAT |= {"drawOrder", "icon", "snippet", "ele", "time"}


def read(path: Path, choose: Choice) -> Features:
    """Where placemarks are in several folders, the field `folder` has the name of each one's own."""
    import pyogrio

    _require_plain(path)
    rows: list[dict[str, Any]] = []
    geometries: list[bytes | None] = []
    with gis_files.reading(path):
        is_gpx = path.suffix.lower() == ".gpx"
        for layer in ["waypoints"] if is_gpx else [name for name, _ in pyogrio.list_layers(path.absolute())]:
            meta, _, own, values = pyogrio.raw.read(path.absolute(), layer=layer, datetime_as_string=True)
            cells = zip(*(column.tolist() for column in values), strict=True)
            rows += [{_FOLDER: _REPEAT.sub("", layer), **dict(zip(meta["fields"], row, strict=True))} for row in cells]
            geometries += own.tolist()
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in _OF_THE_FORMAT]
    columns = {name: [row.get(name) for row in rows] for name in names}
    columns = {name: cells for name, cells in columns.items() if any(map(text, cells))}
    if len(set(columns.get(_FOLDER, ()))) == 1 and len(columns) > 1:
        del columns[_FOLDER]
    shapes = gis_files.shapes_of(np.array(geometries, object))
    return Features.chosen("EPSG:4326", np.arange(len(rows)) + 1, shapes, columns, choose)


def _require_plain(path: Path) -> None:
    """GDAL holds all of it in memory, and would also open other XML, which may point at other files."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    try:
        if suffix == ".kmz":
            with zipfile.ZipFile(path) as archive:
                size = sum(part.file_size for part in archive.infolist() if part.filename.lower().endswith(".kml"))
            is_plain = formats.head_of(path).startswith(b"PK")
        else:
            with path.open("rb") as file:
                _, root = next(ElementTree.iterparse(file, ["start"]))
            is_plain = root.tag.rpartition("}")[2] == suffix[1:]
    except (zipfile.BadZipFile, ElementTree.ParseError, ValueError, LookupError):
        is_plain = False
    if not is_plain:
        raise InputError(f"{path} is not what its name says. Save it again as a GeoPackage.")
    if size > _MOST_BYTES:
        raise InputError(f"{path} is past the limit of {_MOST_BYTES // limits.MIB} MiB. Save it as a GeoPackage.")
