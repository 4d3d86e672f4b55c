"""A file's values exactly as it stores them. Pillow opens pictures, and rasterio opens what Pillow would misread."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".jp2", ".j2k"})
MAX_PIXELS = 40_000_000
MAX_VALUES = 4 * MAX_PIXELS
MAX_BLOCK_BYTES = 2**30
"""Of what is decoded in one piece: a tile or strip of a file, or some windows of a map."""

_SMALL_TIFF_BYTES = 2**20
_PICTURES = ["JPEG", "PNG", "WEBP", "BMP", "TIFF"]
# Named by the file's first bytes. Left to itself, GDAL would also open formats that point at other files or hosts.
_DRIVERS = {b"II": "GTiff", b"MM": "GTiff", b"\x89P": "PNG", b"\x00\x00": "JP2OpenJPEG", b"\xffO": "JP2OpenJPEG"}
_BITS, _SAMPLES, _SAMPLE_FORMAT = 258, 277, 339
_GEOTIFF_TAGS = {33550, 33922, 34264, 42113}
_RGB = ("red", "green", "blue")

# Pillow logs an error for each TIFF with many bands, before rasterio is given it and reads it.
logging.getLogger("PIL.TiffImagePlugin").setLevel(logging.CRITICAL)


class UnreadableImageError(InputError):
    """The file is skipped and named, and the others are still used."""

    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(f"{path} cannot be read: {reason}")
        self.reason = str(reason)


class Raster(NamedTuple):
    values: Array
    """Bands, rows, columns. An alpha band is not among them."""
    valid: Array | None
    """Of the same shape: false for nodata and transparency. None if there is neither."""
    colours: tuple[str, ...]
    """What the file says that each band is."""

    def in_rgb_order(self) -> list[int]:
        """The bands' indices, with red first if the file names three colours in another order."""
        named = sorted(self.colours) == sorted(_RGB)
        return [self.colours.index(colour) for colour in _RGB] if named else list(range(len(self.colours)))


def decode(path: Path) -> Raster:
    if (picture := _picture(path)) is not None:
        return picture
    with opened(path) as dataset:
        _require_small(path, dataset.width, dataset.height, dataset.count)
        require_small_blocks(dataset)
        return window_of(dataset)


def _require_small(path: Path, width: int, height: int, bands: int) -> None:
    if width * height > MAX_PIXELS or width * height * bands > MAX_VALUES:
        raise UnreadableImageError(
            path,
            f"at {width} by {height} with {bands} bands, it is past a scene's limit of {MAX_PIXELS:,} pixels and "
            f"{MAX_VALUES:,} values. Cut it into scenes, or map it with `fedrs predict --out MAP.tif`",
        )


def _picture(path: Path) -> Raster | None:
    """Return None if the file is for rasterio."""
    try:
        with path.open("rb") as file:
            head = file.read(26)
        is_tiff = _DRIVERS.get(head[:2]) == "GTiff"
        if _DRIVERS.get(head[:2]) == "JP2OpenJPEG" or (head.startswith(b"\x89PNG") and head[24:25] == b"\x10"):
            return None
        if is_tiff and path.stat().st_size > _SMALL_TIFF_BYTES:
            _require_small_tiff(path)
        try:
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(path, formats=_PICTURES)
        except (UnidentifiedImageError, Image.DecompressionBombError):
            if is_tiff:
                return None
            raise
        with image:
            if is_tiff and not _is_plain_tiff(image):
                return None
            _require_small(path, *image.size, 3)
            upright = ImageOps.exif_transpose(image)
            values = np.asarray(upright.convert("RGBA" if upright.has_transparency_data else "RGB")).transpose(2, 0, 1)
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(path, f"it is past a scene's limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(path, "it is not an image of a known kind") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or error) from error
    valid = np.broadcast_to(values[3] > 0, values[:3].shape) if len(values) == 4 else None
    if image.mode in ("1", "L", "LA"):
        return Raster(values[:1], None if valid is None else valid[:1], ("gray",))
    return Raster(values[:3], valid, _RGB)


def _require_small_tiff(path: Path) -> None:
    """Pillow lists every tile of a file before it tells its size, and a vast raster has millions."""
    try:
        with opened(path) as dataset:
            size = dataset.width, dataset.height, dataset.count
    except UnreadableImageError:
        return  # Pillow may still read it.
    _require_small(path, *size)


def _is_plain_tiff(image: Any) -> bool:
    """Pillow clips deeper values, drops the bands that it has no mode for, and knows nothing of nodata."""
    tags = image.tag_v2
    shallow = np.max(tags.get(_BITS, 1)) <= 8 and np.max(tags.get(_SAMPLE_FORMAT, 1)) == 1
    whole = tags.get(_SAMPLES, 1) == len(image.getbands()) and image.mode != "RGBX"
    return bool(shallow and whole and not _GEOTIFF_TAGS & set(tags))


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a file with rasterio, which is imported only now because most archives never need it."""
    import rasterio

    try:
        with path.open("rb") as file:
            driver = _DRIVERS.get(file.read(2))
        if driver is None:
            raise UnreadableImageError(path, "it is not a GeoTIFF or JPEG 2000 file")
        with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
            dataset = rasterio.open(path.resolve(), driver=driver)
    except (OSError, rasterio.errors.RasterioError) as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or error) from error
    with dataset:
        yield dataset


def pixel_bytes(dataset: Any) -> int:
    """Of all the bands of one pixel. NumPy has no complex integers, which GDAL stores in four bytes."""
    return sum(4 if name == "complex_int16" else np.dtype(name).itemsize for name in dataset.dtypes)


def require_small_blocks(dataset: Any) -> None:
    rows, columns = dataset.block_shapes[0]
    if rows * columns * pixel_bytes(dataset) > MAX_BLOCK_BYTES:
        raise UnreadableImageError(
            Path(dataset.name),
            f"its blocks of {columns} by {rows} pixels are past the limit of 1 GiB each. Save it with smaller tiles",
        )


def window_of(dataset: Any, window: Any = None) -> Raster:
    """Read part of an open raster, or all of it."""
    from rasterio.errors import RasterioError

    named = [(index, colour.name) for index, colour in enumerate(dataset.colorinterp, 1) if colour.name != "alpha"]
    indexes, colours = [index for index, _ in named], tuple(colour for _, colour in named)
    try:
        with warnings.catch_warnings(action="ignore"):
            values = dataset.read(indexes, window=window)
            masked = any(flags[0].name != "all_valid" for flags in dataset.mask_flag_enums)
            valid = dataset.read_masks(indexes, window=window) > 0 if masked else None
    except RasterioError as error:
        raise UnreadableImageError(Path(dataset.name), error.__cause__ or error) from error
    if values.dtype.kind == "c":
        raise UnreadableImageError(Path(dataset.name), "its values are complex. Convert them to amplitudes")
    if values.dtype.kind == "f":
        valid = np.isfinite(values) & (True if valid is None else valid)
    if colours == ("palette",):
        table = dataset.colormap(1)
        palette = np.array([table.get(index, (0, 0, 0))[:3] for index in range(int(values.max()) + 1)], np.uint8)
        return Raster(palette[values[0]].transpose(2, 0, 1), None if valid is None else valid.repeat(3, 0), _RGB)
    return Raster(values, valid, colours)
