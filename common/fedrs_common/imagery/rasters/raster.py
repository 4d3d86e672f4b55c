"""A file's values as it stores them, with what it says that they mean."""

from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

Stacked: TypeAlias = Literal["files", "pages"]

RGB = ("red", "green", "blue")


class UnreadableImageError(InputError):
    """The file is skipped and named, and the others are still used."""

    def __init__(self, path: Path, reason: object) -> None:
        super().__init__(f"{path} cannot be read: {reason}".encode(errors="backslashreplace").decode())
        self.reason = str(reason)


class Alpha(Enum):
    """What a band that is tagged as alpha holds. GDAL gives that tag to any fourth band of eight bits."""

    MASK = auto()
    MEASUREMENT = auto()
    EITHER = auto()
    """A mask, unless the model asks for the band."""

    @staticmethod
    def judged(values: Array, *, in_picture: bool) -> "Alpha":
        """A mask is mostly opaque wherever it is not clear. A picture's format knows no other fourth band."""
        lit = values[values > 0]
        is_float = values.dtype.kind == "f"
        if not lit.size or (lit.max() == 1 and not is_float):
            return Alpha.EITHER
        can_be_opaque = lit.max() >= 100 or lit.max() == 1
        if can_be_opaque and np.mean(lit == lit.max()) >= 0.5:
            return Alpha.MASK
        return Alpha.EITHER if in_picture else Alpha.MEASUREMENT


class Band(NamedTuple):
    colour: str = "undefined"
    """GDAL's colour interpretation."""
    name: str = ""
    gain: float = 1.0
    """The scale tag. A stored value means value * gain + offset."""
    offset: float = 0.0
    alpha: Alpha | None = None
    bits: int = 8
    """If fewer than eight, its values have been spread from 0 to 255."""

    @property
    def is_calibrated(self) -> bool:
        return (self.gain, self.offset) != (1, 0)

    @property
    def is_measured(self) -> bool:
        return self.alpha in (None, Alpha.MEASUREMENT)


RGB_BANDS = tuple(Band(colour) for colour in RGB)


class Raster(NamedTuple):
    values: Array
    """Bands, rows, columns, with north up if the file says where that is."""
    valid: Array | None
    """Where each value is data, and not nodata, NaN or hidden by a mask band. Alpha is left to the reader."""
    bands: tuple[Band, ...]
    stacked: Stacked | None = None
    """What each band came from, if that was not a band of one file."""

    @property
    def content(self) -> Array:
        """The values without a mask's, so that a picture is the same with and without an opaque alpha band."""
        measured = [band.is_measured for band in self.bands]
        return self.values if all(measured) else self.values[measured]

    def thinned(self, side: int) -> "Raster":
        """Every few rows and columns, leaving about `side` of each."""
        step = max(1, max(self.values.shape[1:]) // side)
        valid = None if self.valid is None else self.valid[:, ::step, ::step].copy()
        return self._replace(values=self.values[:, ::step, ::step].copy(), valid=valid)
