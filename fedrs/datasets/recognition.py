"""Telling what kind of labels an archive has, and finding the `[data]` keys that read them."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from fedrs_common.config import Config, parse
from fedrs_common.config.schema import LARGEST_SCENE_BYTES
from fedrs_common.config.sections import Data, periods_in_a_year
from fedrs_common.dataset import coarse_scenes
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels import catalogue, folders, masks, unnamed_masks
from fedrs_common.imagery.labels.chips import sources, vector_files
from fedrs_common.imagery.labels.chips.base import NO_LABEL, Labels
from fedrs_common.imagery.labels.chips.legend import NoLegendError
from fedrs_common.imagery.labels.chips.scene import Scene, described
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.labels.items import Item, Listing
from fedrs_common.imagery.labels.roles import OtherTaskError
from fedrs_common.imagery.labels.shapes import gis_files, placemarks, point_table
from fedrs_common.imagery.rasters import dates, products
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.imagery.rasters.scenes import grouped, name_of
from fedrs_common.imagery.series import grouping
from fedrs_common.models import registry
from fedrs_common.text_files import UTF_8

MODEL_OF_PIXELS = f'\n[model]\nname = "{registry.PIXELS}"\n'
_CHIP_OF_PIXELS = registry.traits(registry.PIXELS).image_size
_BACKGROUND = "other"
_CHIP_SIZES = (224, 128, 64, 32)
_CHIPS_ACROSS = 6
_CLASSES_COUNTED = 20
_LARGEST_WHOLE_PICTURE = 320
_MOST_VALUES_OF_LABELS = 64
_RASTERS_LOOKED_AT = 200


class Archive(NamedTuple):
    listing: Listing
    keys: dict[str, Any]
    """Empty for one class an image, or none."""
    suits_pixels: bool = False

    def config(self, **more: Any) -> Config:
        return parse({"data": {**self.keys, **more}})


def recognised(source: Path, labels: Path | None, field: str | None, encoding: str) -> Archive:
    if labels:
        return _under(labels, source, field, encoding)
    if _is_bare(source):
        return _bare(source, field, encoding)
    try:
        archive = Archive(catalogue.listing(source, encoding=encoding), {})
    except OtherTaskError as other:
        if other.task == "multilabel":
            archive = _listed(source, encoding, {"task": other.task})
        elif (
            source.is_file()
            or sources.has_masks(source)
            or not (labels := _only(_labels_in(source, field, encoding), source))
        ):
            archive = _with_masks(source, encoding)
        else:
            return _under(labels, source, field, encoding)
    except InputError:
        if source.is_dir() and (labels := _only(_labels_in(source, field, encoding), source)):
            return _under(labels, source, field, encoding)
        if source.is_file() and (_is_of_a_gis(source) or _is_a_survey(source, field, encoding)):
            raise InputError(f"{source} holds labels, and no image. Give SCENES --labels {source}.") from None
        raise
    names = catalogue.names_in(archive.listing.items)
    if not archive.keys and source.is_dir() and (len(names) == 1 or all(map(dates.in_text, names))):
        with suppress(InputError):  # One folder is no class, nor is a date, if labels lie over the scenes.
            if labels := _only(_labels_in(source, field, encoding), source):
                return _under(labels, source, field, encoding)
    if field:
        raise InputError(f"--label-field is for polygons or points. Name those over {source} with --labels.")
    return archive


def _is_bare(source: Path) -> bool:
    if not source.is_dir():
        return source.is_file() and (folders.is_image(source) or products.is_metadata(source))
    paths = folders.rasters_at(source)
    if not folders.subfolders(source) or any(map(products.expected_metadata, paths)) or products.metadata_in(source):
        return bool(paths) and not (folders.subfolders(source) and sources.has_masks(source))
    homes = {name_of(files).parent for files in products.among(paths).scenes}
    return len(homes) == 1 and not sources.has_masks(source)


def _bare(source: Path, field: str | None, encoding: str) -> Archive:
    """A raster, or a folder of rasters or products. With no labels beside it, it is looked at for `predict`."""
    paths = folders.rasters_at(source)
    named = {path.name: path for path in paths if folders.is_image(path)}
    if not field and (masks.pairs(named) or unnamed_masks.pairs(named)):
        return _with_masks(source, encoding)
    found = grouped([paths])
    if not found.scenes:
        raise InputError("{} cannot be read: {}.".format(*found.skipped[0]))
    listing = Listing(
        [Item("", first.name, first, later_bands=tuple(rest)) for first, *rest in found.scenes], found.skipped
    )
    try:
        if labels := _only(_labels_in(source, field, encoding), source):
            return _under(labels, source, field, encoding)
    except InputError as error:
        if field:
            raise
        listing.findings.append(f"Labels beside it are not used. {error}".rstrip("."))
    if field:
        raise InputError(f"--label-field is for polygons or points. Name those over {source} with --labels.")
    return Archive(listing, {})


def _labels_in(source: Path, field: str | None, encoding: str) -> list[Path]:
    """Vectors if there are any, as they name their classes."""
    folder = source if source.is_dir() else source.parent
    beside = sorted(folder.glob("[!.]*"))
    files = folders.files_under(source) if source.is_dir() else beside
    vectors = [path for path in files if _is_of_a_gis(path)]
    vectors = vectors or [path for path in dict.fromkeys(beside + files) if _is_a_survey(path, field, encoding)]
    if vectors or source.is_file():
        return vectors
    scenes, rasters = [], grouped([list(filter(folders.is_image, files))]).scenes
    for own in rasters if len(rasters) <= _RASTERS_LOOKED_AT else ():
        with suppress(UnreadableImageError):
            scenes.append(described(*own))
    has_scenes = any(scene.band_count > 1 for scene in scenes) or grouping.most_dates([s.files for s in scenes]) > 1
    return [scene.path for scene in scenes if has_scenes and _looks_like_labels(scene)]


def _is_of_a_gis(path: Path) -> bool:
    """Most files that end in .json are not labels."""
    return path.suffix.lower() in gis_files.SIGNATURES.keys() - {".json"}


def _is_a_survey(path: Path, field: str | None, encoding: str) -> bool:
    """Whether a table, a KML or a GPX has places of several classes. Most such files beside scenes have not."""
    with suppress(InputError, OSError):
        if path.suffix.lower() in (*point_table.SUFFIXES, *placemarks.SUFFIXES):
            return len(vector_files.read(path, _data(encoding=encoding, label_field=field)).names) > 1
    return False


def _looks_like_labels(scene: Scene) -> bool:
    if scene.band_count > 1 or not scene.is_placed:
        return False
    with opened(scene.path) as source:
        values = np.concatenate([source.stored(source.stored_box(box)).ravel() for box in source.samples()])
    return values.dtype.kind in "ui" and len(np.unique(values)) <= _MOST_VALUES_OF_LABELS


def _only(candidates: list[Path], source: Path) -> Path | None:
    if len(candidates) > 1:
        names = ", ".join(path.name for path in candidates[:5])
        raise InputError(f"Any of {names} may label {source}. Choose one with --labels.")
    return candidates[0] if candidates else None


def _with_masks(source: Path, encoding: str) -> Archive:
    found = [one.scene for one in sources.with_masks(source, _data(encoding=encoding), [])]
    if coarse_scenes.suit_pixels(_data(), found):
        return _listed(source, encoding, {"task": "segment", "chip_size": _CHIP_OF_PIXELS}, suits_pixels=True)
    side = _usual_side(found)
    return _listed(
        source, encoding, {"task": "segment", "chip_size": side if side <= _LARGEST_WHOLE_PICTURE else _CHIP_SIZES[0]}
    )


def _under(labels: Path, source: Path, field: str | None, encoding: str) -> Archive:
    layer = _layer(labels, field, encoding)
    keys: dict[str, Any] = {"task": "segment", "labels": str(labels.resolve())}
    if isinstance(layer, Vectors):
        keys |= {"task": "classify"} if layer.are_points else {}
        keys |= {"label_field": layer.field} if layer.field else {}
        if not layer.are_points and (len(layer.names) == 1 or not layer.field):
            keys["background"] = _BACKGROUND
    elif field:
        raise InputError(f"--label-field is for polygons or points, and {labels} is a raster.")
    scenes = [one.scene for one in sources.under(layer, source, [])]
    series = _series_keys(scenes, _CHIP_OF_PIXELS)
    if suits_pixels := coarse_scenes.suit_pixels(_data(period_days=series.get("period_days")), scenes):
        keys |= {"task": "segment", "chip_size": _CHIP_OF_PIXELS, **series}
        keys.pop("image_size", None)
    else:
        side, sizes = _usual_side(scenes), _CHIP_SIZES if keys["task"] == "segment" else _CHIP_SIZES[-2:]
        keys["chip_size"] = next((s for s in sizes if _CHIPS_ACROSS * s <= side), sizes[-1])
        keys |= _series_keys(scenes, keys["chip_size"])
    archive = _listed(source, encoding, keys, suits_pixels=suits_pixels)
    if isinstance(layer, Vectors):
        archive.listing.findings.insert(0, _of_shapes(layer, has_background="background" in keys))
    return archive


def _of_shapes(vectors: Vectors, *, has_background: bool) -> str:
    """Chips and pixels are counted elsewhere, and a user knows the labels by their features."""
    firsts = np.unique(vectors.features, return_index=True)[1]
    counts = Counter(vectors.names[label] for label in vectors.labels[firsts] if label != NO_LABEL)
    listed = ", ".join(f"{count:,} of {name}" for name, count in counts.most_common(_CLASSES_COUNTED))
    said = f"{vectors.path} has {counts.total():,} {'points' if vectors.are_points else 'features'}: {listed}"
    said += ", and others" * (len(counts) > _CLASSES_COUNTED)
    if has_background:
        return f"{said}. data.background makes all other ground a second class, which is right only if all were drawn"
    if vectors.are_points:
        return said
    return f"{said}. A map has only these classes. If the ground around them is another, set data.background"


def _layer(labels: Path, field: str | None, encoding: str) -> Labels:
    """Several outlines with no field to choose are of one class. A single one is more likely the area of a study."""
    try:
        return sources.layer(labels, _data(encoding=encoding, label_field=field))
    except vector_files.NoClassFieldError as error:
        layer = vector_files.read(labels, _data(encoding=encoding, background=_BACKGROUND))
        if error.leaves_a_choice or len(layer.shapes) == 1:
            raise
        return layer


def _series_keys(scenes: list[Scene], chip_size: int) -> dict[str, int]:
    """Return the keys for scenes that are a series, with chips so small that all their periods fit into one image."""
    period_days = grouping.suggested_period(grouping.most_dates([scene.files for scene in scenes]))
    if period_days is None:
        return {}
    pixel_bytes = 2 * periods_in_a_year(period_days) * max(scene.band_count for scene in scenes)
    size = next((s for s in _CHIP_SIZES if s <= chip_size and s**2 * pixel_bytes <= LARGEST_SCENE_BYTES), 16)
    return {"chip_size": size, "image_size": size, "period_days": period_days}


def _data(**keys: Any) -> Data:
    return parse({"data": {"path": ".", **keys}}).data


def encoding_key(encoding: str) -> dict[str, str]:
    """Return what a suggested config says of the encoding, which is nothing for the default."""
    return {} if encoding == UTF_8 else {"encoding": encoding}


def as_toml(archive: Mapping[str, Any], reading: Mapping[str, Any]) -> str:
    """A list of bands or ranges takes one line, where it is the same in JSON and TOML."""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in reading.items())
    return tomli_w.dumps({"data": archive}) + "".join(lines)


def _usual_side(scenes: list[Scene]) -> int:
    sides = Counter(max(4, scene.width, scene.height) for scene in scenes)
    return max(sides, key=sides.__getitem__, default=_CHIP_SIZES[0])


def _listed(source: Path, encoding: str, keys: dict[str, Any], *, suits_pixels: bool = False) -> Archive:
    archive = Archive(
        Listing(), {"task": keys["task"], "path": str(source.resolve()), **encoding_key(encoding), **keys}, suits_pixels
    )
    model = {"name": registry.PIXELS} if suits_pixels else {}
    try:
        return archive._replace(listing=catalogue.listing_for(source, archive.config().changed("model", **model)))
    except NoLegendError as error:
        archive.keys["legend"] = error.legend
    listing = catalogue.listing_for(source, archive.config().changed("model", **model))
    listing.findings.append("In data.legend, give the classes their names, and remove those that mean no label")
    return archive._replace(listing=listing)
