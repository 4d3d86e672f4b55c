"""A scene's grid, and its pixels a window at a time. Every box is one of the upright scene."""

import os
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedrs_common import tensor_file
from fedrs_common.imagery import clouds, sensor
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.rasters import formats, scenes
from fedrs_common.imagery.rasters.globe import Bounds, bounds_in
from fedrs_common.imagery.rasters.opening import KeptOpen, opened
from fedrs_common.imagery.rasters.orientation import Box, Orientation
from fedrs_common.imagery.rasters.plots import PICTURE, Plot
from fedrs_common.imagery.rasters.raster import Alpha, Raster, UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files
from fedrs_common.tensors import Array

_KEPT_BYTES = 2**26


class Scene(NamedTuple):
    files: Files
    version: tuple[str | int, ...]
    """So that nothing remembered of a scene outlives a change to it."""
    width: int
    height: int
    orientation: Orientation
    transform: Any
    """The map from upright columns and rows to coordinates. None without a grid, as with control points."""
    crs: str | None
    band_count: int
    may_lack_data: bool
    is_picture: bool
    block_width: int
    pixel_bytes: int
    clouds: Clouds | None = None

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def whole(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def is_placed(self) -> bool:
        return self.transform is not None and self.crs is not None

    @property
    def plot(self) -> Plot:
        """The ground that it covers. A picture with no place is known by its bytes, and so are its copies."""
        if self.crs is None or self.transform is None:
            return Plot(PICTURE + _bytes_digest(self), (1, 0, 0, 0, 1, 0), self.width, self.height)
        return Plot(self.crs, tuple(self.transform)[:6], self.width, self.height)

    def bounds(self, box: Box | None = None, crs: str | None = None) -> Bounds:
        """In its own CRS, or in another."""
        left, top, width, height = box or self.whole
        xs, ys = self.transform @ (np.array([left, left + width] * 2), np.repeat([top, top + height], 2))
        return bounds_in((xs.min(), ys.min(), xs.max(), ys.max()), self.crs, crs or self.crs)

    def around(self, box: Box) -> Box:
        """What must be decoded for a box anyway, and will serve the next chips too."""
        is_slow_to_open = self.is_picture or len(self.files) > 1
        if is_slow_to_open and self.width * self.height * self.pixel_bytes <= _KEPT_BYTES:
            return self.whole
        left = box.left // self.block_width * self.block_width
        right = min(self.width, -(-(box.left + box.width) // self.block_width) * self.block_width)
        fits = (right - left) * box.height * self.pixel_bytes <= _KEPT_BYTES
        return Box(left, box.top, right - left, box.height) if fits else box

    def read(self, box: Box) -> Raster:
        around = self.around(box)
        return _read(self, around).each_array(lambda array: array[within(box, around)])

    def has_data(self, box: Box, nodata: Sequence[float] | None) -> Array:
        """Where any band has some on any date, as far as that is known before a model has chosen its bands."""
        if not (self.may_lack_data or nodata or self.clouds):
            return np.ones((box.height, box.width), bool)
        rasters = (clouds.masked(raster, self.clouds, self.path) for raster in self.read(box).scenes)
        return np.asarray(np.any([_has_data(raster, nodata) for raster in rasters], axis=0))


def _has_data(raster: Raster, nodata: Sequence[float] | None) -> Array:
    valid = ~sensor.holds(raster.values, nodata) if nodata else np.ones(raster.values.shape, bool)
    valid &= True if raster.valid is None else raster.valid
    is_opaque = raster.values[[band.alpha in (Alpha.MASK, Alpha.CLEAR_SKY) for band in raster.bands]].all(axis=0)
    return np.asarray(valid[[band.is_measured for band in raster.bands]].any(axis=0) & is_opaque)


def described(*files: Path) -> Scene:
    return _described(files, scenes.version(files))


@lru_cache(maxsize=4096)
def _described(files: Files, version: tuple[str | int, ...]) -> Scene:
    with opened(*files) as scene:
        scene.require_small_blocks()
        dataset = scene.dataset
        return Scene(
            files,
            version,
            scene.width,
            scene.height,
            scene.orientation,
            scene.grid.transform if scene.grid else None,
            scene.place.wkt,
            scene.band_count,
            scene.may_lack_data,
            dataset.driver in formats.PICTURES,
            dataset.block_shapes[0][1],
            scene.pixel_bytes,
        )


@lru_cache(maxsize=4096)
def _bytes_digest(scene: Scene) -> str:
    return tensor_file.file_sha256(scene.path)


@lru_cache(maxsize=2)
def _read(scene: Scene, box: Box) -> Raster:
    if len(scene.files) > 1:
        kept = _kept_open(scene.files, scene.version, threading.get_ident())
        require_unchanged(scene, kept.shape)
        return kept.read(box)
    with opened(*scene.files) as source:
        require_unchanged(scene, source.dataset.shape)
        return source.read(box)


@lru_cache(maxsize=1)
def _kept_open(files: Files, version: tuple[str | int, ...], thread: int) -> KeptOpen:
    return KeptOpen(files)


def let_go() -> None:
    """Close the scene that chips were last read from, and free what was decoded of it."""
    _kept_open.cache_clear()


os.register_at_fork(before=let_go)  # Two processes would share each file's position.


def require_unchanged(scene: Scene, stored_shape: tuple[int, int]) -> None:
    if sorted(stored_shape) != sorted((scene.width, scene.height)):
        raise UnreadableImageError(scene.path, "its size has changed since it was listed")


def within(box: Box, outer: Box) -> tuple[Any, slice, slice]:
    """The index of `box` in an array that holds `outer`."""
    top, left = box.top - outer.top, box.left - outer.left
    return ..., slice(top, top + box.height), slice(left, left + box.width)


def in_words(bounds: Bounds, crs: str | None) -> str:
    west, south, east, north = bounds_in(bounds, crs, "EPSG:4326")
    if not np.isfinite([west, south, east, north]).all():
        return "no place that its CRS knows"
    return f"longitudes {west:.3f} to {east:.3f} and latitudes {south:.3f} to {north:.3f}"


def require_place(scene: Scene) -> None:
    if scene.transform is None:
        cure = "Georeference it, or if it has control points or RPCs, put it on a grid with gdalwarp"
        raise UnreadableImageError(scene.path, f"it has no CRS and grid, so labels cannot be laid over it. {cure}")
    if scene.crs is None:
        cure = "Give it one with gdal_edit -a_srs EPSG:CODE"
        raise UnreadableImageError(scene.path, f"it has no CRS, so labels cannot be laid over it. {cure}")
