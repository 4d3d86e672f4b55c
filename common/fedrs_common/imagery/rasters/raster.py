"""A file's values as it stores them, with what it says that they mean."""

from collections.abc import Callable, Sequence
from datetime import date
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

Stacked: TypeAlias = Literal["files", "pages"]

RGB = ("red", "green", "blue")
CLOUDS = "clouds"
"""What a quality layer is called among the missing files of a product."""


class UnreadableImageError(InputError):
    """The file is skipped and named, and the others are still used."""

    def __init__(self, path: object, reason: object) -> None:
        super().__init__(f"{path} cannot be read: {reason}".encode(errors="backslashreplace").decode())
        self.reason = str(reason)


class Alpha(Enum):
    """What a band holds that may be no measurement. GDAL tags any fourth band of eight bits as alpha."""

    MASK = auto()
    MEASUREMENT = auto()
    EITHER = auto()
    """A mask, unless the model asks for the band."""
    QUALITY = auto()
    """The flags of a quality layer that came with the bands."""
    CLEAR_SKY = auto()
    """A mask that was made of such flags."""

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
    role: str = ""
    """What a product says that it measures, whatever its number: red, nir, swir16 and so on."""
    nodata: float | None = None
    """What a product says stands for no data in it."""

    @property
    def label(self) -> str:
        return self.role or self.name

    @property
    def is_reflectance(self) -> bool:
        return self.role not in ("", "lwir") and self.is_calibrated

    @property
    def is_calibrated(self) -> bool:
        return (self.gain, self.offset) != (1, 0)

    @property
    def is_measured(self) -> bool:
        return self.alpha in (None, Alpha.MEASUREMENT)


RGB_BANDS = tuple(Band(colour) for colour in RGB)


def quality(name: str) -> Band:
    return Band(name=name, alpha=Alpha.QUALITY)


class Product(NamedTuple):
    metadata: Path
    name: Path
    """Its folder, or the path that its files begin with."""
    kind: str
    day: date | None
    layers: dict[Path, tuple[Band, ...]]
    """Its files that are at hand, in order, with what the metadata says of their bands."""
    missing: dict[str, str]
    """The name of each file that is not, by the label of its band or by `CLOUDS`."""


class Raster(NamedTuple):
    values: Array
    """Bands, rows, columns, with north up if the file says where that is."""
    valid: Array | None
    """Where each value is data, and not nodata, NaN or hidden by a mask band. Alpha is left to the reader."""
    bands: tuple[Band, ...]
    stacked: Stacked | None = None
    """What each band came from, if that was not a band of one file."""
    dates: tuple[tuple[date, "Raster"], ...] = ()
    """Every scene of a series, on one grid. The other fields are then those of the first."""
    product: Product | None = None

    @classmethod
    def of_series(cls, dates: Sequence[tuple[date, "Raster"]]) -> "Raster":
        return dates[0][1]._replace(dates=tuple(dates))

    @classmethod
    def joined(cls, parts: Sequence["Raster"], stacked: Stacked | None) -> "Raster":
        """Return one raster with the bands of all."""
        if len(parts) == 1:
            return parts[0]
        valid = None
        if any(part.valid is not None for part in parts):
            valid = np.concatenate([np.ones(p.values.shape, bool) if p.valid is None else p.valid for p in parts])
        bands = tuple(band for part in parts for band in part.bands)
        return cls(np.concatenate([part.values for part in parts]), valid, bands, stacked)

    @property
    def scenes(self) -> list["Raster"]:
        """Each date of a series, or else the raster itself."""
        return [raster for _, raster in self.dates] or [self]

    def each_scene(self, change: Callable[["Raster"], "Raster"]) -> "Raster":
        return Raster.of_series([(day, change(raster)) for day, raster in self.dates]) if self.dates else change(self)

    def each_array(self, change: Callable[[Array], Array]) -> "Raster":
        """Return the raster with the same change, such as a cut, to its values and its validity on every date."""
        return self.each_scene(
            lambda one: one._replace(values=change(one.values), valid=None if one.valid is None else change(one.valid))
        )

    def only(self, indices: Sequence[int]) -> "Raster":
        """Return the raster with some of its bands."""
        return self.each_array(lambda array: array[list(indices)])._replace(bands=tuple(self.bands[i] for i in indices))

    @property
    def content(self) -> Array:
        """The values without a mask's, so that a picture is the same with and without an opaque alpha band."""
        measured = [band.is_measured for band in self.bands]
        return self.values if all(measured) else self.values[measured]

    @property
    def content_of_all_dates(self) -> Array:
        return np.concatenate([scene.content for scene in self.scenes]) if self.dates else self.content

    def thinned(self, side: int) -> "Raster":
        """Every few rows and columns, leaving about `side` of each."""
        step = max(1, max(self.values.shape[1:]) // side)
        return self.each_array(lambda array: array[:, ::step, ::step].copy())
