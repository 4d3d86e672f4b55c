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
from fedrs.predict import legend
from fedrs.predict.classifier import Classifier
from fedrs.predict.predictions import BATCH
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding
from fedrs_common.imagery.reader import resized
from fedrs_common.tensors import Array

FORMAT = 1
MAX_PIXELS = 40_000_000_000
MAX_WINDOWS = 100_000_000
_GDAL_CACHE_BYTES = 256 * 1024 * 1024
_PREVIEW_SIDE = 900


def write_map(model: Classifier, source: Path, out: Path, window: int) -> Path:
    """Write the map on the source's own grid, with its preview beside it. Return the preview's path."""
    preview = out.with_suffix(".png")
    if source.is_dir():
        raise InputError(f"{source} is a folder, and a map is made of one raster. Name one, or use --out FILE.csv.")
    if (out.exists() or preview.exists()) and not _is_map(out):
        raise InputError(f"{out if out.exists() else preview} exists, and is left as it is. Choose another --out.")
    dtype, nodata = ("uint8", 255) if len(model.classes) < 255 else ("uint16", 65535)
    colours = legend.colours(len(model.classes))
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        decoding.opened(source) as raster,
        storage.replacing(out) as draft,
    ):
        _require_mappable(raster, source, window)
        with rasterio.open(draft, "w", **_profile(raster, dtype, nodata)) as result:
            result.write_colormap(1, dict(enumerate(colours)))
            result.descriptions = ("class", "confidence, percent")
            names = {f"CLASS_{index}": name for index, name in enumerate(model.classes)}
            result.update_tags(FEDRS_FORMAT=FORMAT, CLASSES=json.dumps(model.classes), WINDOW=window, **names)
            for top in tracked(range(0, raster.height, window), "Mapping"):
                for block in _blocks(raster, top, window):
                    result.write(_classified(model, raster, block, window, nodata).astype(dtype), window=block)
        with rasterio.open(draft) as result:
            shrink = _PREVIEW_SIDE / max(result.shape)
            shape = tuple(max(1, round(side * shrink)) for side in result.shape)
            small = result.read(1, out_shape=shape, resampling=Resampling.nearest)
    with storage.replacing(preview) as draft:
        legend.picture(small, model.classes, nodata).save(draft, "PNG")
    return preview


def _require_mappable(raster: Any, source: Path, window: int) -> None:
    size = f"{source}, at {raster.width} by {raster.height},"
    if raster.width * raster.height > MAX_PIXELS:
        raise InputError(f"{size} is past a map's limit of {MAX_PIXELS:,} pixels. Cut it into parts, and map each.")
    if math.ceil(raster.width / window) * math.ceil(raster.height / window) > MAX_WINDOWS:
        raise InputError(f"{size} is past a map's limit of {MAX_WINDOWS:,} windows. Give a larger --window.")
    if min(window, raster.width) * min(window, raster.height) * decoding.pixel_bytes(raster) > decoding.MAX_BLOCK_BYTES:
        raise InputError(
            f"{source} has {raster.count} bands, with which a window is past the limit of 1 GiB. "
            "Give a smaller --window, or save only the bands that the model takes."
        )
    decoding.require_small_blocks(raster)


def _is_map(path: Path) -> bool:
    try:
        with decoding.opened(path) as existing:
            return "FEDRS_FORMAT" in existing.tags()
    except InputError:
        return False


def _profile(raster: Any, dtype: str, nodata: int) -> dict[str, Any]:
    points, points_crs = raster.gcps
    place = {"gcps": points, "crs": points_crs} if points else {"transform": raster.transform, "crs": raster.crs}
    storage_options = {"driver": "GTiff", "tiled": True, "compress": "deflate", "bigtiff": "if_safer"}
    size = {"width": raster.width, "height": raster.height, "count": 2, "dtype": dtype, "nodata": nodata}
    return {**place, **storage_options, **size, "rpcs": raster.rpcs, "photometric": "palette"}


def _blocks(raster: Any, top: int, window: int) -> list[Window]:
    """Runs of windows along a row: a batch of them, or fewer if they are large."""
    pixels = min(4_000_000, decoding.MAX_BLOCK_BYTES // decoding.pixel_bytes(raster))
    run, height = window * max(1, min(BATCH, pixels // window**2)), min(window, raster.height - top)
    return [Window(left, top, min(run, raster.width - left), height) for left in range(0, raster.width, run)]


def _classified(model: Classifier, raster: Any, block: Window, window: int, nodata: int) -> Array:
    """Return the block's classes and confidences. A window cut by the raster's edge looks back to its full size."""
    right, bottom = block.col_off + block.width, block.row_off + block.height
    left, top = max(0, min(block.col_off, right - window)), max(0, bottom - window)
    seen = decoding.window_of(raster, Window(left, top, right - left, bottom - top))
    pixels, valid = model.scene_codec.reader.convert(seen, raster.name)
    valid = valid[-block.height :, -block.width :]
    starts = [start for start in range(0, block.width, window) if valid[:, start : start + window].any()]
    result = np.full((2, block.height, block.width), nodata)
    if starts:
        ends = [min(block.col_off + start + window, right) - left for start in starts]
        scenes = [model.prepare(resized(pixels[:, max(0, end - window) : end], model.image_size)) for end in ends]
        for start, index, confidence in zip(starts, *model.classify(scenes), strict=True):
            result[:, :, start : start + window] = np.array([index, round(100 * confidence)])[:, None, None]
    return np.where(valid, result, nodata)
