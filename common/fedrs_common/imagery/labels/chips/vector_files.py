"""Reading a GeoJSON, a GeoPackage or a Shapefile, and naming what is wrong with it."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_common.imagery.labels import roles, table_header
from fedrs_common.imagery.labels.chips.base import NO_LABEL
from fedrs_common.imagery.labels.chips.legend import Legend
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.labels.items import nfc
from fedrs_common.imagery.rasters import formats, offline, scenes
from fedrs_common.names import class_key, natural
from fedrs_common.tensors import Array
from fedrs_common.text_files import other_encoding

# Left to itself, GDAL would also open formats that point at other files and hosts.
_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a", ".geojson": b"", ".json": b""}
_PARTS_OF_A_SHAPEFILE = (".dbf", ".shx", ".prj", ".cpg")
_LESSER_FIELDS = ("landcover", "landuse", "lulc", "crop", "classid", "classcode", "code", "type")
_MOST_CLASSES = 1000
_BYTE_FOR_BYTE = "ISO-8859-1"
# A .dbf has a byte for its code page. Programs write this value whatever they used, and GDAL takes it for Latin-1.
_CODE_PAGE_BYTE, _SYSTEM_CODE_PAGE = 29, b"\x57"


Choice = Callable[[Mapping[str, Sequence[str]]], tuple[str, Sequence[str]]]
"""A function that is given the fields of each layer, and returns the layer and the fields to read."""


class Features(NamedTuple):
    crs: str | None
    ids: Array
    shapes: Array
    texts: dict[str, list[str]]
    """The cells of each field that was chosen."""


def is_vector_file(path: Path) -> bool:
    return path.suffix.lower() in _SIGNATURES


def _beside(path: Path, suffix: str) -> list[Path]:
    return [path.with_suffix(suffix), path.with_suffix(suffix.upper())]


def version(path: Path) -> tuple[str | int, ...]:
    parts = [file for suffix in _PARTS_OF_A_SHAPEFILE for file in _beside(path, suffix)]
    # An editor that has a GeoPackage open keeps its changes in a journal. A reader leaves an empty one.
    journal = [file for file in [Path(f"{path}-wal")] if file.exists() and file.stat().st_size]
    return scenes.version((path, *journal, *(parts if path.suffix.lower() == ".shp" else ())))


def read(path: Path, data: Data) -> Vectors:
    """A value in `data.legend` names a class's code in the field. A colour there only paints."""
    values = Legend.of({name: code for name, code in data.legend.items() if isinstance(code, int)})
    listed = frozenset(key for key in (*data.class_keys, *map(class_key, data.legend)) if roles.names_no_label(key))
    return _read(path, version(path), data.encoding, data.label_field, values, listed)


def features(path: Path, encoding: str, choose: Choice) -> Features:
    import pyogrio
    import shapely

    with offline.disconnected(pyogrio._ogr) as addresses:
        crs, ids, geometries, texts = _features(path, encoding, choose)
    # Without it, GDAL would take the coordinates for longitude and latitude.
    if address := next(iter(addresses), offline.remote_grid(crs or "")):
        raise InputError(
            f"The CRS of {path} needs {address}, and fedrs fetches no address that it finds in a file. "
            f"Say which CRS it is: ogr2ogr -a_srs EPSG:CODE labels.gpkg {path.name}"
        )
    with np.errstate(invalid="ignore"):
        shapes = shapely.force_2d(shapely.from_wkb(geometries, on_invalid="fix"))
    return Features(crs, ids, shapes, texts)


@lru_cache(maxsize=2)
def _read(
    path: Path, version: object, encoding: str, field: str | None, legend: Legend, listed: frozenset[str]
) -> Vectors:
    import shapely

    def choose(fields: Mapping[str, Sequence[str]]) -> tuple[str, list[str]]:
        layer = _layer(path, fields, field)
        return layer, [_field(path, fields[layer], field)]

    crs, ids, shapes, texts = features(path, encoding, choose)
    ((field, cells),) = texts.items()
    findings: list[str] = []
    names, labels = _classes(cells, legend, listed, findings)
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"The field {quoted(field)} of {path} has {len(names):,} values. Name the classes' in data.label_field."
        )
    is_blank = ~np.isfinite(shapely.bounds(shapes)).all(axis=1)
    if is_blank.any():
        findings.append(
            f"{_features_in_words(is_blank.sum())} left out for having no geometry, such as {ids[is_blank][0]}"
        )
    kept = np.flatnonzero(~is_blank & (labels != NO_LABEL))
    if not len(kept):
        raise InputError(
            f"{path} has no feature with a geometry and a class in {quoted(field)}. {'. '.join(findings)}".strip()
        )
    if len(invalid := kept[~shapely.is_valid(shapes[kept])]):
        findings.append(
            f"{_features_in_words(len(invalid))} repaired for invalid geometry, such as feature {ids[invalid[0]]}: "
            f"{shapely.is_valid_reason(shapes[invalid[0]])}. Check the result, or use Fix Geometries in QGIS"
        )
        shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    parts = shapes[kept]
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, owners = shapely.get_parts(parts, return_index=True)
        kept = kept[owners]
    wkt = checked_crs(path, crs, shapely.total_bounds(parts))
    return Vectors(path, field, wkt, names, parts, labels[kept], kept, tuple(f"In {path}, {one}" for one in findings))


def _features_in_words(count: int) -> str:
    return "1 feature is" if count == 1 else f"{count:,} features are"


def _features(path: Path, encoding: str, choose: Choice) -> tuple[str | None, Array, Array, dict[str, list[str]]]:
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    signature = _SIGNATURES[path.suffix.lower()]
    source = str(path.absolute()) if signature else f"GeoJSON:{path.absolute()}"
    if not formats.head_of(path).startswith(signature):
        raise InputError(f"{path} is not what its name says. Save it again as a GeoPackage.")
    read_as = None

    def decoded(values: Array) -> list[Any]:
        """GDAL would drop the bytes that an encoding lacks, so it passes them on and they are decoded here."""
        return [
            one.encode(read_as).decode(encoding) if read_as and isinstance(one, str) else one for one in values.tolist()
        ]

    try:
        with warnings.catch_warnings(action="ignore"):
            read_as = _BYTE_FOR_BYTE if _names_no_encoding(path) else None
            layers = [name for name, kind in pyogrio.list_layers(source) if kind]
            stored = {layer: pyogrio.read_info(source, layer=layer, encoding=read_as)["fields"] for layer in layers}
            fields = {layer: decoded(names) for layer, names in stored.items()}
            layer, chosen = choose(fields)
            meta, ids, geometries, columns = pyogrio.raw.read(
                source,
                layer=layer,
                encoding=read_as,
                columns=[stored[layer][fields[layer].index(field)] for field in chosen],
                return_fids=True,
            )
            texts = (list(map(_text, decoded(cells))) for cells in columns)
            return meta["crs"], ids, geometries, dict(zip(decoded(meta["fields"]), texts, strict=True))
    except UnicodeError:
        if read_as:
            raise other_encoding(path, encoding, "a GeoPackage") from None
        cure = "Correct its .cpg file" if path.suffix.lower() == ".shp" else "Save it again as UTF-8"
        raise InputError(f"{path} is not text in UTF-8. {cure}.") from None
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"{path} cannot be read: {str(error).rstrip('.')}. Save it again as a GeoPackage.") from None


def _names_no_encoding(path: Path) -> bool:
    """Whether it is a Shapefile whose .cpg and .dbf name no encoding that GDAL knows."""
    import pyogrio

    if path.suffix.lower() != ".shp":
        return False
    if pyogrio.read_info(path.absolute())["encoding"] != "UTF-8":  # GDAL turns those that it knows into UTF-8.
        return True
    heads = (formats.head_of(file) for file in _beside(path, ".dbf") if file.exists())
    has_cpg = any(file.exists() and file.stat().st_size for file in _beside(path, ".cpg"))
    return not has_cpg and any(head.startswith(_SYSTEM_CODE_PAGE, _CODE_PAGE_BYTE) for head in heads)


def _layer(path: Path, fields: Mapping[str, Sequence[str]], field: str | None) -> str:
    if not fields:
        raise InputError(f"{path} has no polygons or points. Give data.labels a file that has.")
    fitting = [layer for layer, own in fields.items() if (field in own if field else _likely(own))] or list(fields)
    if len(fitting) > 1:
        raise InputError(
            f"{path} has the layers {', '.join(map(repr, fitting))}. Save the labels' as a file of its own: "
            f"ogr2ogr labels.gpkg {path.name} LAYER"
        )
    return fitting[0]


def _likely(fields: Sequence[str]) -> list[str]:
    named = table_header.label_columns(fields) or table_header.columns_named(fields, _LESSER_FIELDS)
    return [fields[column] for column in named]


def _field(path: Path, fields: Sequence[str], wanted: str | None) -> str:
    if not fields:
        raise InputError(f"{path} has no fields, so its features have no class. A Shapefile needs its .dbf beside it.")
    if wanted is None:
        found = _likely(fields) or [field for field in fields if len(fields) == 1]
    else:
        found = [wanted] if wanted in fields else [field for field in fields if field.casefold() == wanted.casefold()]
    if found:
        return found[0]
    problem = (
        f"has no field {quoted(wanted)}.{suggestion(wanted, fields)}"
        if wanted
        else "has no field called class or label."
    )
    raise InputError(
        f"{path} {problem} Set data.label_field (for `fedrs inspect`, --label-field) to one of: {', '.join(fields)}."
    )


def _text(cell: Any) -> str:
    """A field of whole numbers with a gap in it arrives as floats."""
    if cell is None or (isinstance(cell, float) and not math.isfinite(cell)):
        return ""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else nfc(str(cell).strip())


def _classes(
    texts: Sequence[str], legend: Legend, listed: frozenset[str], findings: list[str]
) -> tuple[tuple[str, ...], Array]:
    named: dict[str, str] = {}
    for text, count in sorted(Counter(texts).items(), key=lambda entry: natural(entry[0])):
        is_code = bool(legend.codes) and text.removeprefix("-").isdecimal()
        if not text or (roles.names_no_label(text) and class_key(text) not in listed):
            findings.append(f"{_features_in_words(count)} left out for having {quoted(text) if text else 'no class'}")
        elif is_code and int(text) not in legend.codes:
            findings.append(f"{_features_in_words(count)} left out, as data.legend lacks {text}")
        else:
            named[text] = legend.names[legend.label_of(int(text))] if is_code else text
    places = {name: place for place, name in enumerate(dict.fromkeys(named.values()))}
    return tuple(places), np.array([places[named[text]] if text in named else NO_LABEL for text in texts], int)


def checked_crs(path: Path, stated: str | None, bounds: Array) -> str:
    from rasterio.crs import CRS

    cure = f"Say which it is: ogr2ogr -a_srs EPSG:CODE labels.gpkg {path.name}"
    if not stated or "undefined" in stated[:40].lower():
        lost = " Its .prj file is missing." if path.suffix.lower() == ".shp" else ""
        raise InputError(f"{path} has no CRS.{lost} {cure}")
    crs = CRS.from_user_input(stated)
    if crs.is_geographic and (np.abs(bounds) > [360, 90, 360, 90]).any():
        raise InputError(
            f"{path} has no CRS or a wrong one: it is taken to be in longitude and latitude, and has coordinates "
            f"such as {bounds[2]:.1f}, {bounds[3]:.1f}. {cure}"
        )
    return str(crs.to_wkt())
