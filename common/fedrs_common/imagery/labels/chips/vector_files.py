"""The features of a file as labels: each with its class and a sound shape, and what was left out or repaired."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrs_common.config.sections import Data
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import roles
from fedrs_common.imagery.labels.chips.base import NO_LABEL
from fedrs_common.imagery.labels.chips.legend import Legend
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.labels.items import nfc
from fedrs_common.imagery.labels.shapes import class_field, gis_files, placemarks, point_table
from fedrs_common.imagery.labels.shapes.features import Choice, Features
from fedrs_common.imagery.rasters import globe, scenes
from fedrs_common.names import class_key, natural
from fedrs_common.tensors import Array

_MOST_CLASSES = 1000
_MOST_LONE_FEATURES = 20
"""If more features than this each have a value of their own, the field names them and not their classes."""
_BESIDE = {".shp": (".dbf", ".shx", ".prj", ".cpg"), **dict.fromkeys(point_table.SUFFIXES, (".prj",))}


class NoClassFieldError(InputError):
    def __init__(self, path: Path, fields: Sequence[str]) -> None:
        super().__init__(
            f"{path} has no field called class or label. {class_field.how_to_choose(fields)} For polygons that are all "
            "of one class, name the class of the ground around them in data.background."
        )
        self.leaves_a_choice = len(fields) > 1


class _Background(NamedTuple):
    name: str
    of_shapes: str
    """The class of features that have no field of classes."""


def is_vector_file(path: Path) -> bool:
    return path.suffix.lower() in (*gis_files.SIGNATURES, *placemarks.SUFFIXES, *point_table.SUFFIXES)


def version(path: Path) -> tuple[str | int, ...]:
    parts = [file for suffix in _BESIDE.get(path.suffix.lower(), ()) for file in gis_files.beside(path, suffix)]
    # An editor that has a GeoPackage open keeps its changes in a journal. A reader leaves an empty one.
    journal = [file for file in [Path(f"{path}-wal")] if file.exists() and file.stat().st_size]
    return scenes.version((path, *journal, *parts))


def features(path: Path, encoding: str, choose: Choice) -> Features:
    if path.suffix.lower() in placemarks.SUFFIXES:
        return placemarks.read(path, choose)
    read = point_table.read if path.suffix.lower() in point_table.SUFFIXES else gis_files.read
    return read(path, encoding, choose)


def read(path: Path, data: Data) -> Vectors:
    """A value in `data.legend` names a class's code in the field. A colour there only paints."""
    values = Legend.of({name: code for name, code in data.legend.items() if isinstance(code, int)})
    listed = frozenset(key for key in (*data.class_keys, *map(class_key, data.legend)) if roles.names_no_label(key))
    background = None
    if data.background:
        others = [name for name in data.classes or () if class_key(name) != class_key(data.background)]
        background = _Background(data.background, others[0] if len(others) == 1 else nfc(path.stem))
    return _read(path, version(path), data.encoding, data.label_field, values, listed, background)


@lru_cache(maxsize=2)
def _read(
    path: Path,
    version: object,
    encoding: str,
    field: str | None,
    legend: Legend,
    listed: frozenset[str],
    background: _Background | None,
) -> Vectors:
    import shapely

    (crs, ids, shapes, texts), fields = _with_classes(path, encoding, field)
    findings: list[str] = []
    if background and (shapely.get_dimensions(shapes) <= 0).all():
        findings.append("the features are points, which outline nothing, so data.background is not used")
        background = None
    if texts:
        ((field, cells),) = texts.items()
    elif background:
        cells = [background.of_shapes] * len(shapes)
        findings.append(f"no field is known to hold classes, so every feature is {quoted(background.of_shapes)}")
    else:
        raise NoClassFieldError(path, fields)
    names, labels = _classes(cells, legend, listed, findings)
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"The field {quoted(field)} of {path} has {len(names):,} values. Name the classes' in data.label_field."
        )
    is_blank = ~np.isfinite(shapely.bounds(shapes)).all(axis=1)
    unit = "line" if path.suffix.lower() in point_table.SUFFIXES else "feature"
    if is_blank.any():
        findings.append(
            f"{_features_in_words(is_blank.sum())} left out for having no geometry, such as {unit} {ids[is_blank][0]}"
        )
    if not len(kept := np.flatnonzero(~is_blank & (labels != NO_LABEL))):
        raise InputError(
            f"{path} has no feature with a geometry and a class in {quoted(field)}. {'. '.join(findings)}".strip()
        )
    outside = NO_LABEL
    if background:  # What a feature with no class covers is not known to be background.
        names = tuple(background.name if class_key(name) == class_key(background.name) else name for name in names)
        kept, outside, names = np.flatnonzero(~is_blank), len(names), (*names, background.name)
    wkt = checked_crs(path, crs, shapely.total_bounds(shapes[kept]))
    shapes = globe.unwrapped(shapes) if globe.is_in_degrees(wkt) else shapes
    if len(invalid := kept[~shapely.is_valid(shapes[kept])]):
        findings.append(
            f"{_features_in_words(len(invalid))} repaired for invalid geometry, such as {unit} {ids[invalid[0]]}: "
            f"{shapely.is_valid_reason(shapes[invalid[0]])}. Check the result, or use Fix Geometries in QGIS"
        )
        shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
    parts = shapes[kept]
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, owners = shapely.get_parts(parts, return_index=True)
        kept = kept[owners]
    said = tuple(f"In {path}, {one}" for one in findings)
    return Vectors(path, field, wkt, names, parts, labels[kept], kept, said, ids, outside)


def _with_classes(path: Path, encoding: str, wanted: str | None) -> tuple[Features, list[str]]:
    """Return the features with their field of classes, if one is known, and the names of all fields."""
    fields: list[str] = []

    def choose(layers: Mapping[str, Sequence[str]]) -> tuple[str, list[str]]:
        layer = class_field.layer(path, layers, wanted)
        fields.extend(layers[layer])
        return layer, list(filter(None, [class_field.among(path, fields, wanted)]))

    found = features(path, encoding, choose)
    if found.texts and not wanted and not class_field.likely(fields):
        (cells,) = found.texts.values()
        if not any(cells) or len(set(cells)) == len(cells) > _MOST_LONE_FEATURES:
            found.texts.clear()
    return found, fields


def _features_in_words(count: int) -> str:
    return "1 feature is" if count == 1 else f"{count:,} features are"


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
