"""`fedrs predict` on a large raster: a georeferenced class map, made a few windows at a time."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from fedrs.output.progress import tracked
from fedrs.predict import legend, resolution
from fedrs.predict.classifier import Classifier
from fedrs.predict.predictions import BATCH, scenes_at
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.rasters import opening
from fedrs_common.imagery.rasters.opening import OpenScene
from fedrs_common.imagery.rasters.orientation import Box
from fedrs_common.imagery.reader import resized
from fedrs_common.tensors import Array

FORMAT = 1
MAX_PIXELS = 40_000_000_000
MAX_WINDOWS = 100_000_000
_GDAL_CACHE_BYTES = 256 * 1024 * 1024
_PREVIEW_SIDE = 900


def write_map(model: Classifier, source: Path, out: Path, window: int | None = None) -> Path:
    """Write the map on the source's own grid, with its preview beside it. Return the preview's path."""
    preview = out.with_suffix(".png")
    found = scenes_at(source)
    if len(found) != 1:
        raise InputError(
            f"{source} is a folder of {len(found)} scenes, and a map is made of one. Name one, or use --out FILE.csv."
        )
    if (out.exists() or preview.exists()) and not _is_map(out):
        raise InputError(f"{out if out.exists() else preview} exists, and is left as it is. Choose another --out.")
    dtype, nodata = ("uint8", 255) if len(model.classes) < 255 else ("uint16", 65535)
    colours = legend.colours(len(model.classes))
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        opening.opened(*found[0]) as scene,
        storage.replacing(out) as draft,
    ):
        window = resolution.window(model, scene, window)
        _require_mappable(scene, window)
        with rasterio.open(draft, "w", **_profile(scene, dtype, nodata)) as result:
            result.write_colormap(1, dict(enumerate(colours)))
            result.descriptions = ("class", "confidence, percent")
            names = {f"CLASS_{index}": name for index, name in enumerate(model.classes)}
            result.update_tags(FEDRS_FORMAT=FORMAT, CLASSES=json.dumps(model.classes), WINDOW=window, **names)
            result.update_tags(ns="GEOLOCATION", **scene.dataset.tags(ns="GEOLOCATION"))
            for top in tracked(range(0, scene.height, window), "Mapping"):
                for block in _blocks(scene, top, window):
                    classes = _classified(model, scene, block, window, nodata).astype(dtype)
                    result.write(scene.orientation.stored(classes), window=Window(*scene.stored_box(block)))
        with rasterio.open(draft) as result:
            shrink = _PREVIEW_SIDE / max(result.shape)
            shape = tuple(max(1, round(side * shrink)) for side in result.shape)
            small = scene.orientation.upright(result.read(1, out_shape=shape, resampling=Resampling.nearest))
    with storage.replacing(preview) as draft:
        legend.picture(small, model.classes, nodata).save(draft, "PNG")
    return preview


def _require_mappable(scene: OpenScene, window: int) -> None:
    size = f"{scene.path}, at {scene.width} by {scene.height},"
    if scene.width * scene.height > MAX_PIXELS:
        raise InputError(f"{size} is past a map's limit of {MAX_PIXELS:,} pixels. Cut it into parts, and map each.")
    if math.ceil(scene.width / window) * math.ceil(scene.height / window) > MAX_WINDOWS:
        raise InputError(f"{size} is past a map's limit of {MAX_WINDOWS:,} windows. Give a larger --window.")
    if min(window, scene.width) * min(window, scene.height) * scene.pixel_bytes > opening.MAX_BLOCK_BYTES:
        raise InputError(
            f"{scene.path} has {scene.band_count} bands, with which a window is past the limit of 1 GiB. "
            "Give a smaller --window, or save only the bands that the model takes."
        )
    scene.require_small_blocks()


def _is_map(path: Path) -> bool:
    try:
        with opening.opened(path) as existing:
            return "FEDRS_FORMAT" in existing.dataset.tags()
    except InputError:
        return False


def _profile(scene: OpenScene, dtype: str, nodata: int) -> dict[str, Any]:
    storage_options = {"driver": "GTiff", "tiled": True, "compress": "deflate", "bigtiff": "if_safer"}
    size = {"width": scene.dataset.width, "height": scene.dataset.height, "count": 2, "dtype": dtype, "nodata": nodata}
    return {**scene.place.profile, **storage_options, **size, "photometric": "palette"}


def _blocks(scene: OpenScene, top: int, window: int) -> list[Box]:
    """Runs of windows along a row: a batch of them, or fewer if they are large."""
    pixels = min(4_000_000, opening.MAX_BLOCK_BYTES // scene.pixel_bytes)
    run, height = window * max(1, min(BATCH, pixels // window**2)), min(window, scene.height - top)
    return [Box(left, top, min(run, scene.width - left), height) for left in range(0, scene.width, run)]


def _classified(model: Classifier, scene: OpenScene, block: Box, window: int, nodata: int) -> Array:
    """Return the block's classes and confidences. A window cut by the scene's edge looks back to its full size."""
    right, bottom = block.left + block.width, block.top + block.height
    left, top = max(0, min(block.left, right - window)), max(0, bottom - window)
    pixels, valid = model.scene_codec.reader.convert(scene.read(Box(left, top, right - left, bottom - top)), scene.path)
    valid = valid[-block.height :, -block.width :]
    starts = [start for start in range(0, block.width, window) if valid[:, start : start + window].any()]
    result = np.full((2, block.height, block.width), nodata)
    if starts:
        ends = [min(block.left + start + window, right) - left for start in starts]
        images = [model.prepare(resized(pixels[:, max(0, end - window) : end], model.image_size)) for end in ends]
        for start, index, confidence in zip(starts, *model.classify(images), strict=True):
            result[:, :, start : start + window] = np.array([index, round(100 * confidence)])[:, None, None]
    return np.where(valid, result, nodata)
