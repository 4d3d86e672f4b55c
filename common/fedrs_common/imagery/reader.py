"""One image file as the square of 8-bit RGB that a model takes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp"})
_TIFF_BITS_PER_SAMPLE = 258


class UnreadableImageError(InputError):
    """The file is skipped and named, and the others are still used."""


def read(path: Path, size: int) -> Array:
    try:
        with Image.open(path) as image:
            bits = np.max(getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, 8))
            if bits > 8 or image.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits a band, which would be clipped")
            return resized(ImageOps.exif_transpose(image).convert("RGB"), size)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(f"{path} cannot be read: {error}") from error


def resized(image: Image.Image, size: int) -> Array:
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))
