"""Any raster of classes with a CRS, read a strip at a time."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.windows import Window

from fedrs.areas import legends
from fedrs.predict.mapping.contents import NO_CLASS
from fedrs.predict.mapping.pixel_areas import PixelAreas
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.rasters import opening
from fedrs_common.imagery.rasters.opening import OpenScene
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.names import class_key
from fedrs_common.tensors import Array

UNKNOWN = "unknown"
"""The class of the pixels that a map's maker was not sure of. It is a stratum, and no kind of ground."""
STRIP_PIXELS = 2**21
_MOST_VALUES = 1000
_GDAL_CACHE_BYTES = 128 * 1024 * 1024


@contextmanager
def opened(path: Path) -> Iterator["ClassMap"]:
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES), opening.opened(path) as scene:
        yield ClassMap(scene)


class ClassMap:
    """A class is known by its place in `names`, whatever value the file has for it. Opening reads the map once."""

    def __init__(self, scene: OpenScene) -> None:
        self.scene, self.path, self.dataset = scene, scene.path, scene.dataset
        self.crs, self.transform = scene.place.crs, scene.place.transform
        self.areas = _pixel_areas(scene)
        tags = self.dataset.tags()
        named = legends.names_of_values(self.path, tags)
        _require_one_class_a_pixel(scene, list(named.values()))
        self.is_named = bool(named)

        pixels, hectares = self._census()
        self._values = np.array(sorted({*pixels, *named} - {self.dataset.nodata}))
        of_values = [named.get(value, str(value)) for value in self._values.tolist()]
        self.names = list({class_key(name): name for name in of_values}.values())
        places = {class_key(name): place for place, name in enumerate(self.names)}
        self._places = np.array([places[class_key(name)] for name in of_values], np.int32)
        self.pixels = np.bincount(self._places, [pixels[value] for value in self._values.tolist()]).astype(np.int64)
        self.hectares = np.bincount(self._places, [hectares.get(value, 0) for value in self._values.tolist()])

        doubts = [name for name in (f"{UNKNOWN} (low confidence)", UNKNOWN) if name in self.names]
        self.unknown = doubts[0] if doubts and "MIN_CONFIDENCE" in tags else tags.get("UNFAMILIAR")
        self.classes = [name for name in self.names if name != self.unknown]
        """The kinds of ground, which a reference may name."""

    @cached_property
    def id(self) -> str:
        """A name for the grid and its counts, which stays when the map is copied or its classes are renamed."""
        grid = [f"{number:.9g}" for number in self.transform[:6]]
        return storage.fingerprint(self.dataset.shape, grid, sorted(self.pixels[self.pixels > 0].tolist()))

    @property
    def has_confidence(self) -> bool:
        return "confidence, percent" in self.dataset.descriptions[1:2]

    def name_of(self, value: int) -> str | None:
        found = np.flatnonzero(self._values == value)
        return self.names[self._places[found[0]]] if len(found) else None

    def colours(self) -> dict[str, str]:
        """Return the colour that the map's own table gives each class, if it has a table."""
        table = self.dataset.colormap(1) if self.dataset.colorinterp[0].name == "palette" else {}
        pairs = zip(self._values.tolist(), self._places, strict=True)
        return {self.names[place]: f"#{bytes(table[value][:3]).hex()}" for value, place in pairs if value in table}

    def strips(self) -> Iterator[Window]:
        height, width = self.dataset.shape
        rows = math.ceil(STRIP_PIXELS / width)
        return (Window(0, top, width, min(rows, height - top)) for top in range(0, height, rows))

    def read(self, window: Window) -> Array:
        """Return each pixel's place in `names`, or NO_CLASS."""
        values, is_mapped = self._stored(window)
        return np.where(is_mapped, self._places.take(_positions(values, self._values), mode="clip"), NO_CLASS)

    def confidence(self, window: Window) -> Array:
        """Return each pixel's confidence in percent. A map that states none is taken at its word."""
        if not self.has_confidence:
            return np.full((window.height, window.width), 100, np.uint8)
        with self._reading():
            return np.asarray(np.nan_to_num(self.dataset.read(2, window=window)).clip(0, 100), np.uint8)

    def _stored(self, window: Window) -> tuple[Array, Array]:
        with self._reading():
            values, is_mapped = self.dataset.read(1, window=window), self.dataset.read_masks(1, window=window) > 0
        if self.dataset.nodata is not None:  # GDAL lets a mask band take the place of nodata.
            is_mapped &= values != self.dataset.nodata
        return values, is_mapped & np.isfinite(values)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except RasterioError as error:
            raise UnreadableImageError(self.path, error.__cause__ or error) from error

    def _census(self) -> tuple[Counter[int], dict[int, float]]:
        """Return the pixels and the hectares of each value."""
        pixels, hectares = Counter[int](), dict[int, float]()
        for window in self.strips():
            values, is_mapped = self._stored(window)
            distinct, counts = np.unique(values[is_mapped], return_counts=True)
            if (distinct % 1).any() or (abs(distinct) >= 2.0**53).any() or len({*pixels, *distinct}) > _MOST_VALUES:
                raise InputError(
                    f"{self.path} is no map of classes, which are at most {_MOST_VALUES:,} whole numbers: it has "
                    f"values from {distinct[0]:g} to {distinct[-1]:g}. If it was resampled, do that by nearest. If "
                    "a value means no data, declare it with gdal_edit -a_nodata."
                )
            places = np.where(is_mapped, _positions(values, distinct), len(distinct))
            areas = self.areas.by_value(places, window, len(distinct) + 1)
            for value, count, area in zip(map(int, distinct), counts.tolist(), areas.tolist(), strict=False):
                pixels[value] += count
                hectares[value] = hectares.get(value, 0) + area
        if not pixels:
            raise InputError(f"{self.path} has no class anywhere: all of it is nodata.")
        return pixels, hectares


def _positions(values: Array, among: Array) -> Array:
    """Return where each value is in a sorted array. For the usual types, a table of all is several times faster."""
    if values.dtype in (np.uint8, np.uint16):
        return np.searchsorted(among, np.arange(np.iinfo(values.dtype).max + 1)).astype(np.int32).take(values)
    return np.searchsorted(among, values)


def _pixel_areas(scene: OpenScene) -> PixelAreas:
    scene.require_small_blocks()
    if "transform" not in scene.place.profile or scene.place.transform is None or not scene.place.crs:
        raise InputError(
            f"{scene.path} has no grid with a CRS, so its pixels have no place or area. Give it a CRS with "
            "gdal_edit -a_srs EPSG:CODE, or if it has control points or RPCs, a grid with gdalwarp -r near."
        )
    if (areas := PixelAreas.of(scene.place, scene.dataset.width, scene.dataset.height)) is None:
        raise InputError(f"{scene.path} reaches beyond the Earth. Check its CRS, or cut it with gdal_translate.")
    return areas


def _require_one_class_a_pixel(scene: OpenScene, names: list[str]) -> None:
    dataset = scene.dataset
    if names and set(dataset.descriptions) == set(names):
        raise InputError(f"{scene.path} has a probability for each of several labels, and no one class for a pixel.")
    if scene.band_count > 2 or dataset.dtypes[0].startswith("complex"):
        raise InputError(
            f"{scene.path} has {scene.band_count} bands of {dataset.dtypes[0]}, and a map has one of classes. "
            "If one of them is that, save it alone with gdal_translate -b NUMBER."
        )
