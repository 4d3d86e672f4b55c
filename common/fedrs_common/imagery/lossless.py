"""Lossless coding of pixels: differences between neighbours and between bands, then zstd.

Against PNG it is smaller on overhead imagery, whose bands are much alike, and several times faster.
"""

import numpy as np
import zstandard

from fedrs_common.tensors import Array


def encode(pixels: Array) -> bytes:
    planes = pixels.transpose(2, 0, 1).copy()
    planes[1:] -= planes[:-1].copy()  # Unsigned differences wrap around, and so do the sums that undo them.
    planes[:, :, 1:] -= planes[:, :, :-1].copy()
    planes[:, 1:] -= planes[:, :-1].copy()
    return zstandard.ZstdCompressor(level=1).compress(planes.tobytes())


def decode(data: bytes, height: int, width: int, bands: int) -> Array:
    """Raise ValueError unless `data` holds exactly that many pixels."""
    try:
        if zstandard.frame_content_size(data) != height * width * bands:
            raise ValueError(f"it is not {width} by {height} pixels")
        planes = np.frombuffer(zstandard.decompress(data), np.uint8).reshape(bands, height, width)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    for axis in range(3):
        planes = planes.cumsum(axis, np.uint8)
    return np.ascontiguousarray(planes.transpose(1, 2, 0))
