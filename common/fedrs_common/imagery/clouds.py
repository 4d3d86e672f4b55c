"""Turning a band that flags cloud and shadow into a mask, so that they take the road of nodata."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fedrs_common.config.sections import CloudCode
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.raster import CLOUDS, Alpha, Raster
from fedrs_common.tensors import Array

NONE = "none"
"""In place of a band, it has nothing masked."""

_IS_HIDDEN: dict[str, Callable[[Array], Array]] = {
    # Sentinel-2's no data, defective, cloud shadow, two grades of cloud, and cirrus.
    "scl": lambda flags: np.isin(flags, (0, 1, 3, 8, 9, 10)),
    # The bits of Landsat Collection 2 for fill, a cloud's rim, cirrus, cloud and shadow.
    "qapixel": lambda flags: flags & 0b11111 != 0,
    # Sentinel-2's bits for opaque cloud and cirrus.
    "qa60": lambda flags: flags & 0b11 << 10 != 0,
    # Fmask has 2 for shadow, 3 for snow and 4 for cloud. HLS has the bits 2, 4 and 8 for cloud, its rim and shadow.
    "fmask": lambda flags: (flags & 0b1110 != 0) & (flags != 3),
    # The three layers of Sentinel-2's Level-1C.
    "mskclassiopaque": lambda flags: flags != 0,
    "mskclassicirrus": lambda flags: flags != 0,
    "mskclassisnow": lambda flags: np.zeros(flags.shape, bool),
}
_PLAIN_FLAGS = (2, 4, 255)
"""These hide a pixel both in Fmask and in a mask that is zero where the sky is clear."""


class Clouds(NamedTuple):
    band: int | str
    """By number from 1, or by name."""
    values: tuple[int, ...] | CloudCode | None = None
    """What stands for cloud or shadow in it. Left out, the band's name tells."""

    @classmethod
    def of(cls, band: int | str | None, values: list[int] | tuple[int, ...] | CloudCode | None) -> Self | None:
        if band is None and values is not None:
            raise InputError("--cloud-values are those of a band. Name it with --cloud-band.")
        return None if band is None else cls(band, tuple(values) if isinstance(values, list) else values)


def code_of(name: str) -> str | None:
    """Return the key of the flags that a band of this name holds, if they are known."""
    return key if (key := band_names.key(name)) in _IS_HIDDEN else None


def hidden(flags: Array, values: tuple[int, ...] | str) -> Array:
    """Return where the flags stand for cloud, shadow or no data."""
    flags = np.nan_to_num(flags, nan=-1).clip(-1, 2**16).astype(np.int32) if flags.dtype.kind == "f" else flags
    if isinstance(values, str):
        return np.asarray(_IS_HIDDEN[band_names.key(values)](flags.astype(np.int32)) | (flags < 0))
    return np.isin(flags, values) | (flags < 0)


def masked(raster: Raster, clouds: Clouds | None, path: object) -> Raster:
    """Return one date's raster with its quality layer, or else the band that is named, as a mask of the clear sky."""
    is_off = clouds is not None and clouds.band == NONE
    if raster.product and CLOUDS in raster.product.missing and not is_off:
        raise InputError(
            f"{raster.product.metadata} lacks its quality layer {raster.product.missing[CLOUDS]}. Download it, or to "
            f'leave clouds in, set data.cloud_band = "{NONE}" (--cloud-band for a station or for predict).'
        )
    # Beside a quality layer, another band that the federation names is one of other stations' files.
    places = [index for index, band in enumerate(raster.bands) if band.alpha is Alpha.QUALITY]
    is_done = any(band.alpha is Alpha.CLEAR_SKY for band in raster.bands)
    if clouds and not (places or is_off or is_done):
        places = [_place(clouds.band, raster, path)]
    if not places:
        return raster
    values, bands = raster.values.copy(), list(raster.bands)
    for index in places:
        name = bands[index].name
        is_named = bands[index].alpha is not Alpha.QUALITY or (clouds and code_of(str(clouds.band)) == code_of(name))
        told = clouds.values if clouds and is_named else None
        values[index] = is_off or ~hidden(values[index], told or code_of(name) or _plain(raster, index, path))
        bands[index] = bands[index]._replace(alpha=Alpha.CLEAR_SKY)
    return raster._replace(values=values, bands=tuple(bands))


def _place(wanted: int | str, raster: Raster, path: object) -> int:
    keys = [band_names.key(band.name) for band in raster.bands]
    if isinstance(wanted, int) and wanted <= len(keys):
        return wanted - 1
    if isinstance(wanted, str) and band_names.key(wanted) in keys:
        return keys.index(band_names.key(wanted))
    raise InputError(
        f"{path} has {len(keys)} bands, and no cloud band {quoted(wanted)}. Name its own in data.cloud_band "
        f'(--cloud-band for a station or for predict), or give "{NONE}" if it has none.'
    )


def _plain(raster: Raster, index: int, path: object) -> tuple[int, ...]:
    """Return the values that hide a pixel in a band of no known name, if it has none that could mean either."""
    flags = raster.values[index]
    doubtful = (flags > 0) & ~np.isin(flags, _PLAIN_FLAGS) & (True if raster.valid is None else raster.valid[index])
    if doubtful.any():
        raise InputError(
            f"The cloud band of {path} holds {flags[doubtful].min():g}, which is cloud in some masks and not in "
            "others. Say what it holds in data.cloud_values (--cloud-values for a station or for predict): "
            '"fmask", "scl", "qa_pixel", "qa60", or the values of cloud and shadow, such as [1].'
        )
    return _PLAIN_FLAGS
