"""The one reader of the station, the data server and `predict`: from a file to the square that a model takes."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.imagery import decoding
from fedrs_common.imagery.decoding import Raster, UnreadableImageError
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reader:
    """Gives rows, columns and bands: of uint8, or with a `scale` of uint16, in which 65535 is the top of the scale."""

    size: int
    band_count: int = 3
    bands: tuple[int, ...] | None = None
    """Which of a file's bands to take, counted from 1."""
    scale: tuple[float, float] | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        data = config.data
        return cls(config.image_size, data.channels, tuple(data.bands) if data.bands else None, data.value_range)

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return np.dtype(np.uint8 if self.scale is None else np.uint16)

    def read(self, path: Path) -> Array:
        pixels, valid = self.convert(decoding.decode(path), path)
        if not valid.any():
            raise UnreadableImageError(path, "all of it is nodata")
        return resized(pixels, self.size)

    def convert(self, raster: Raster, path: object) -> tuple[Array, Array]:
        """Return the pixels, with nodata as zero, and where any band has data."""
        chosen = self._chosen(raster, path)
        values, valid = raster.values[chosen], None if raster.valid is None else raster.valid[chosen]
        if values.dtype != np.uint8:
            values = self._scaled(values, valid, path)
        elif self.scale is not None:
            values = values * np.uint16(257)  # Eight bits always span the whole range.
        if valid is None:
            return values.transpose(1, 2, 0), np.ones(values.shape[1:], bool)
        return (values * valid).transpose(1, 2, 0), np.asarray(valid.any(axis=0))

    def _chosen(self, raster: Raster, path: object) -> list[int]:
        count = len(raster.values)
        if self.bands is not None and max(self.bands) <= count:
            return [band - 1 for band in self.bands]
        if self.bands is None and count == self.band_count:
            return raster.in_rgb_order()
        if count == 1 and raster.values.dtype == np.uint8 and max(self.bands or [self.band_count]) <= 3:
            return [0] * self.band_count  # A grey picture is a colour picture whose bands are equal.
        wanted = f"band {max(self.bands)}" if self.bands else f"{self.band_count}"
        raise InputError(
            f"{path} has {count} bands, and the model takes {wanted}. Choose bands that every file has with "
            "data.bands (--bands for predict), or move the file away."
        )

    def _scaled(self, values: Array, valid: Array | None, path: object) -> Array:
        if self.scale is None:
            raise InputError(
                f"{path} holds {values.dtype} values, whose range is not known. Declare it with data.scale "
                "(--scale for predict), such as [0, 10000]. `fedrs inspect` suggests one."
            )
        low, high = self.scale
        with np.errstate(all="ignore"):  # Nodata may be NaN or enormous.
            fractions = (values.astype(np.float32) - low) / (high - low)
        seen = fractions if valid is None else fractions[valid]
        if seen.size and (np.mean((seen < 0) | (seen > 1)) > 0.5 or 0 < seen.max() < 1e-3):
            _warn_of_scale(path, self.scale)
        return np.asarray(np.rint(np.nan_to_num(fractions).clip(0, 1) * 65535), np.uint16)


@functools.lru_cache(maxsize=1)  # A map is read in many windows, and one warning is enough.
def _warn_of_scale(path: object, scale: tuple[float, float]) -> None:
    log.warning("Most values of %s lie outside the scale %s, or in its lowest thousandth", path, list(scale))


def resized(pixels: Array, size: int) -> Array:
    if pixels.shape[:2] == (size, size):
        return np.ascontiguousarray(pixels)
    bands = pixels.transpose(2, 0, 1) if pixels.dtype == np.uint8 else pixels.transpose(2, 0, 1).astype(np.float32)
    planes = [np.asarray(Image.fromarray(band).resize((size, size), Image.Resampling.BICUBIC)) for band in bands]
    stacked = np.stack(planes, axis=-1)
    return stacked if pixels.dtype == np.uint8 else np.rint(stacked.clip(0, 65535)).astype(np.uint16)
