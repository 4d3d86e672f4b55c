"""`fedrs predict` on a large raster: a georeferenced class map, made a few windows at a time."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from fedrs import legend
from fedrs.classifier import Classifier
from fedrs.predictions import BATCH
from fedrs.progress import tracked
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding
from fedrs_common.imagery.reader import resized
from fedrs_common.tensors import Array

FORMAT = 1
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
        with rasterio.open(draft, "w", **_profile(raster, dtype, nodata)) as result:
            result.write_colormap(1, dict(enumerate(colours)))
            result.descriptions = ("class", "confidence, percent")
            names = {f"CLASS_{index}": name for index, name in enumerate(model.classes)}
            result.update_tags(FEDRS_FORMAT=FORMAT, CLASSES=json.dumps(model.classes), WINDOW=window, **names)
            for block in tracked(_blocks(raster.height, raster.width, window), "Mapping"):
                result.write(_classified(model, raster, block, window, nodata).astype(dtype), window=block)
        with rasterio.open(draft) as result:
            shrink = _PREVIEW_SIDE / max(result.shape)
            shape = tuple(max(1, round(side * shrink)) for side in result.shape)
            small = result.read(1, out_shape=shape, resampling=Resampling.nearest)
    with storage.replacing(preview) as draft:
        legend.picture(small, model.classes, nodata).save(draft, "PNG")
    return preview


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


def _blocks(height: int, width: int, window: int) -> list[Window]:
    """Runs of windows along a row: a batch of them, or fewer if they are large."""
    run = window * max(1, min(BATCH, 4_000_000 // window**2))
    return [
        Window(left, top, min(run, width - left), min(window, height - top))
        for top in range(0, height, window)
        for left in range(0, width, run)
    ]


def _classified(model: Classifier, raster: Any, block: Window, window: int, nodata: int) -> Array:
    """Return the block's classes and confidences. A window cut by the raster's edge looks back to its full size."""
    right, bottom = block.col_off + block.width, block.row_off + block.height
    left, top = max(0, min(block.col_off, right - window)), max(0, bottom - window)
    seen = decoding.window_of(raster, Window(left, top, right - left, bottom - top))
    pixels, valid = model.masking.reader.convert(seen, raster.name)
    valid = valid[-block.height :, -block.width :]
    starts = [start for start in range(0, block.width, window) if valid[:, start : start + window].any()]
    result = np.full((2, block.height, block.width), nodata)
    if starts:
        ends = [min(block.col_off + start + window, right) - left for start in starts]
        scenes = [model.prepare(resized(pixels[:, max(0, end - window) : end], model.image_size)) for end in ends]
        for start, index, confidence in zip(starts, *model.classify(scenes), strict=True):
            result[:, :, start : start + window] = np.array([index, round(100 * confidence)])[:, None, None]
    return np.where(valid, result, nodata)
