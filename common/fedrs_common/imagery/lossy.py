"""Lossy coding of 8-bit RGB pixels: JPEG or WebP at a quality, or the best WebP that fits a number of bytes."""

import bisect
import functools
import io
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from fedrs_common.tensors import Array

Format: TypeAlias = Literal["JPEG", "WEBP"]

_OPTIONS: dict[Format, dict[str, int]] = {"JPEG": {"optimize": True}, "WEBP": {"method": 5}}
_SHRINKS = (1, 2, 4, 8, 16)


def encode(pixels: Array, format: Format, quality: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, quality=quality, **_OPTIONS[format])
    return buffer.getvalue()


def fitted(pixels: Array, size: int, highest_quality: int) -> bytes:
    """A picture that is too large at any quality has its resolution halved, as often as it takes."""
    for shrink in _SHRINKS:
        smaller = np.asarray(Image.fromarray(pixels).reduce(shrink))
        at = functools.cache(functools.partial(encode, smaller, "WEBP"))
        # Bisection returns only a quality that it has tried, so it is safe where size does not rise with quality.
        fitting = bisect.bisect_right(range(highest_quality + 1), size, key=lambda quality: len(at(quality)))
        if fitting:
            return at(fitting - 1)
    return at(0)


def decode(data: bytes, format: Format, height: int, width: int) -> Array:
    with Image.open(io.BytesIO(data), formats=[format]) as image:
        if image.size not in [(-(-width // shrink), -(-height // shrink)) for shrink in _SHRINKS]:
            raise ValueError(f"it is not {width} by {height} pixels")
        return np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC))
