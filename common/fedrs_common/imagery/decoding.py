"""A whole scene's values. Pillow opens plain pictures, and GDAL what Pillow would misread."""

import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedrs_common.imagery.rasters import formats, products
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.orientation import Orientation
from fedrs_common.imagery.rasters.raster import RGB_BANDS, Alpha, Band, Raster
from fedrs_common.imagery.rasters.raster import UnreadableImageError as UnreadableImageError

log = logging.getLogger(__name__)

_TIFFS = (".tif", ".tiff", ".gtif", ".gtiff", ".geotiff", ".btf", ".tf8", ".cog")
SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".jp2", ".j2k", ".vrt", *_TIFFS})
MAX_PIXELS = 40_000_000
MAX_VALUES = 4 * MAX_PIXELS

_MAX_PICTURE_BYTES = 256 * 2**20
"""More than `MAX_VALUES` take with no compression."""
_PAST_A_PICTURES_LIMIT = f"it is past a picture's limit of {_MAX_PICTURE_BYTES >> 20} MiB"
_CURE = "Cut it into scenes, or map it with `fedrs predict --out MAP.tif`"
_SMALL_TIFF_BYTES = 2**20
_BITS, _SAMPLES, _SAMPLE_FORMAT = 258, 277, 339
_GDAL_TAGS = {33550, 33922, 34264, 42112, 42113, 50844}

# Pillow logs an error for each TIFF with many bands, before rasterio is given it and reads it.
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)


class TooLargeError(UnreadableImageError):
    """It can still be read window by window."""


class _PictureFile(io.BufferedReader):
    """A file for Pillow, which would else set aside as many bytes as any header in it claims."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size, self._allowed = path.stat().st_size, _MAX_PICTURE_BYTES

    def read(self, size: int | None = -1, /) -> bytes:
        left = max(0, self._size - self.tell())
        size = left if size is None or size < 0 else min(size, left)
        self._allowed -= size
        if self._allowed < 0:
            raise ValueError(_PAST_A_PICTURES_LIMIT)
        return super().read(size)


def decode(*files: Path) -> Raster:
    """From one file, from one for each band, or from those of a series."""
    picture = _picture(files[0]) if len(files) == 1 and not products.is_metadata(files[0]) else None
    if picture is not None and not formats.sidecars(files[0]):
        return picture
    with opened(*files) as scene:
        if picture is not None and not scene.tells_of_values:
            return picture._replace(values=(scene.place.orientation or Orientation()).upright(picture.values))
        _require_small(scene.path, scene.width, scene.height, scene.band_count)
        scene.require_small_blocks()
        return scene.read()


def _require_small(path: Path, width: int, height: int, bands: int) -> None:
    if width * height > MAX_PIXELS or width * height * bands > MAX_VALUES:
        raise TooLargeError(
            path,
            f"at {width} by {height} with {bands} bands, it is past a scene's limit of {MAX_PIXELS:,} pixels and "
            f"{MAX_VALUES:,} values. {_CURE}",
        )


def _picture(path: Path) -> Raster | None:
    """Return None if the file is for GDAL."""
    try:
        head = formats.head_of(path)
        driver = formats.driver_of(path, head)
        is_deep_png = driver == "PNG" and head[24:25] == b"\x10"
        if driver in ("JP2OpenJPEG", "VRT") or is_deep_png:
            return None
        if driver == "GTiff" and path.stat().st_size > _SMALL_TIFF_BYTES:
            _require_small_tiff(path)
        if driver in formats.PICTURES and path.stat().st_size > _MAX_PICTURE_BYTES:
            raise TooLargeError(path, f"{_PAST_A_PICTURES_LIMIT}. {_CURE}")
        with _PictureFile(path) as file:
            try:
                with warnings.catch_warnings(action="ignore"):
                    image = Image.open(file, formats=[*formats.PICTURES, "TIFF"])
            except (UnidentifiedImageError, Image.DecompressionBombError):
                if driver == "GTiff":
                    return None
                raise
            with image:
                if driver == "GTiff" and not _is_plain_tiff(image):
                    return None
                _require_small(path, *image.size, 3)
                if driver in ("PNG", "WEBP") and getattr(image, "is_animated", False):
                    log.warning("Only the first frame of %s is read. Save the others as files", path)
                upright = ImageOps.exif_transpose(image)
                values = np.asarray(upright.convert("RGBA" if upright.has_transparency_data else "RGB")).transpose(
                    2, 0, 1
                )
    except Image.DecompressionBombError as error:
        raise TooLargeError(path, f"it is past a scene's limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(path, "it is not an image of a known kind") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or error) from error
    bands = RGB_BANDS
    if len(values) == 4:
        bands += (Band("alpha", alpha=Alpha.judged(values[3], in_picture=driver != "GTiff")),)
    if image.mode in ("1", "L", "LA"):
        return Raster(values[2:], None, (Band("gray"), *bands[3:]))
    return Raster(values, None, bands)


def _require_small_tiff(path: Path) -> None:
    """Pillow lists every tile of a file before it tells its size, and a vast raster has millions."""
    try:
        with opened(path) as scene:
            size = scene.width, scene.height, scene.band_count
    except UnreadableImageError:
        return  # Pillow may still read it.
    _require_small(path, *size)


def _is_plain_tiff(image: Any) -> bool:
    """Pillow clips deeper values, drops the bands and pages that it has no mode for, and knows nothing of nodata."""
    tags = image.tag_v2
    shallow = np.max(tags.get(_BITS, 1)) <= 8 and np.max(tags.get(_SAMPLE_FORMAT, 1)) == 1
    whole = tags.get(_SAMPLES, 1) == len(image.getbands()) and image.mode != "RGBX" and not image.is_animated
    return bool(shallow and whole and not _GDAL_TAGS & set(tags))
