"""What a few of the images at hand say of all: their size, their bands, the range of their values and its mean."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedrs_common.config.schema import Config
from fedrs_common.config.sections import SAMPLE, Data
from fedrs_common.dataset import test_sets
from fedrs_common.dataset.survey import Survey
from fedrs_common.imagery import clouds, samples, sensor
from fedrs_common.imagery.labels import catalogue, sample_table
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.labels.sample_table import Table
from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.raster import Raster, UnreadableImageError
from fedrs_common.imagery.reader import Reader

_IMAGES_LOOKED_AT = 64
_UNLIKE = 100
"""Files whose brightest values differ by this factor have different units, so that no one scale suits them."""

Rasters = Sequence[tuple[Path, Raster]]


def images_at_hand(config: Config) -> Sequence[Item]:
    """List the images that are dealt on this machine, or else those of its test set."""
    if config.data.path and Path(config.data.path).exists():
        return catalogue.dealt_images(config)
    if config.data.test_path and Path(config.data.test_path).exists():
        return catalogue.images(test_sets.located(config)[0][1], config, all_test=True)
    return []


def tables_at_hand(config: Config) -> list[Table]:
    """Read the tables of samples that are dealt on this machine, or else that of its test set."""
    for path in (config.data.path, config.data.test_path):
        if path and Path(path).exists():
            return [
                Table.read(table, config.data.encoding) for table in sample_table.paths_in(Path(path)) or [Path(path)]
            ]
    return []


def survey_of(tables: Sequence[Table], names: Sequence[str], nodata: Sequence[float] | None = None) -> Survey:
    values, survey = np.concatenate([table.values(names) for table in tables]), Survey(1)
    values[sensor.holds(values, nodata or [np.nan])] = np.nan
    survey.add(sample_table.as_raster(values, names), tables[0].path)
    return survey


def _decoded(items: Sequence[Item]) -> Iterator[tuple[Path, Raster]]:
    for item in items[:: max(1, len(items) // _IMAGES_LOOKED_AT)]:
        if item.path is not None:
            with suppress(UnreadableImageError):  # It is named when its turn comes.
                yield item.path, item.raster()


def some_of(items: Sequence[Item], config: Config) -> Rasters:
    """Decode a few of the images, each thinned out and with its clouds masked."""
    flags, found = sensor.Sensor.of(config.data).clouds, []
    for path, raster in _decoded(items):
        thinned = raster.thinned(128 // math.isqrt(len(raster.scenes)) or 1)
        found.append((path, thinned.each_scene(partial(clouds.masked, clouds=flags, path=path))))
    return found


def each_date(rasters: Rasters) -> Rasters:
    return [(path, scene) for path, raster in rasters for scene in raster.scenes]


def largest_side(config: Config) -> int | None:
    if config.data.path == SAMPLE:
        return samples.SIDE
    return max((min(raster.values.shape[1:]) for _, raster in _decoded(images_at_hand(config))), default=None)


def of_products(data: Data, rasters: Rasters) -> dict[str, Any]:
    """Return `bands` and `scale` for products: the reflectances that all their sensors measure, from 0 to 1."""
    scenes = [scene for _, scene in each_date(rasters)]
    if data.mean or np.ndim(data.value_range or ()) == 2 or not (bands := _reflectances(scenes)):
        return {}
    return {"bands": bands, "scale": data.scale or [0.0, 1.0]}


def _reflectances(scenes: Sequence[Raster]) -> list[str]:
    """A band whose file is missing counts, so that the file is named and the band not silently left out."""
    measured = []
    for scene in scenes:
        at_hand = {band.role for band in scene.bands if band.is_reflectance}
        measured.append(at_hand | scene.product.missing.keys() - {"lwir"} if at_hand and scene.product else set())
    return [role for role in band_names.ROLES if measured and all(role in own for own in measured)]


def band_count(config: Config, rasters: Rasters) -> int:
    """Return the number of bands that the config gives, or else that of most images. A grey picture counts as three."""
    if not rasters or config.data.bands or config.data.band_count:
        return config.data.bands_a_date
    counts = [3 if r.values.dtype == np.uint8 and len(r.content) == 1 else len(r.content) for _, r in rasters]
    return max(counts, key=counts.count)


def scale(config: Config, rasters: Rasters) -> list[Any] | None:
    """Return the range of images of more than eight bits, or None if they have eight or are unlike each other."""
    rasters = each_date(rasters)
    kinds = {raster.values.dtype for _, raster in rasters}
    if len(kinds) != 1 or kinds == {np.dtype(np.uint8)}:
        return None
    survey = Survey(len(rasters))
    for path, raster in rasters:
        # It names a file that lacks a band.
        taken = sensor.choose(raster, config.data.bands, config.data.bands_a_date, path).taken
        survey.add(raster, path)
    if survey.peaks_differ_by() >= _UNLIKE:
        return None
    ranges: list[Any] = np.array(survey.scale(config.data.bands or [index + 1 for index in taken]), float).tolist()
    return ranges


def normalisation(config: Config, rasters: Rasters) -> dict[str, list[float]]:
    """Return `mean` and `std` for images that are no pictures."""
    data, reader = config.data, Reader.of(config)
    pixels = [image[valid][::16] for image, valid in (reader.convert(raster, path) for path, raster in rasters)]
    # Pretrained weights bring their own scaling, and under privacy none may come from the stations' images.
    own_scaling = config.model.starts_from_weights or config.model.traits.of_pixels or not config.disclosure.metrics
    if not any(map(len, pixels)) or data.mean is not None or own_scaling or data.is_rgb:
        return {}
    fractions = np.concatenate(pixels) / np.iinfo(reader.dtype).max
    return {"mean": fractions.mean(axis=0).round(4).tolist(), "std": fractions.std(axis=0).clip(1e-3).round(4).tolist()}
