"""How files become what a model sees: which of their bands, over which range, and what stands for no data."""

import functools
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from fedrs_common.config.sections import Data, Scale
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.products import sentinel2
from fedrs_common.imagery.rasters.raster import RGB, Alpha, Band, Raster
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

Range: TypeAlias = tuple[float, float]
_BRIGHTEST = 10
"""A range of reflectances that goes beyond this counts ten-thousandths."""


@dataclass(frozen=True)
class Sensor:
    """What is left as None is the federation's."""

    bands: tuple[int | str, ...] | None = None
    """By number from 1, or by name."""
    scale: Scale | None = None
    nodata: tuple[float, ...] | None = None
    clouds: Clouds | None = None

    @classmethod
    def of(cls, data: Data) -> Self:
        clouds = Clouds.of(data.cloud_band, data.cloud_values)
        return cls(tuple(data.bands) if data.bands else None, data.value_range, data.nodata_values, clouds)

    def over(self, other: "Sensor") -> "Sensor":
        return Sensor(**{name: own or getattr(other, name) for name, own in vars(self).items()})

    @property
    def cloud_keys(self) -> dict[str, Any]:
        """Its clouds as keys of `[data]`."""
        if self.clouds is None:
            return {}
        band, values = self.clouds
        return {"cloud_band": band, "cloud_values": list(values) if isinstance(values, tuple) else values}

    def require_fit(self, band_count: int) -> None:
        if self.bands and len(self.bands) != band_count:
            raise InputError(f"--bands (data.bands) names {len(self.bands)} bands, and the model takes {band_count}.")
        if np.ndim(self.scale or ()) == 2 and len(self.scale or ()) != band_count:
            raise InputError(
                f"--scale (data.scale) has {len(self.scale or ())} ranges, and the model takes {band_count} bands. "
                "Give one range for all, or one for each."
            )


def warn_once(path: object, problem: str) -> None:
    """Warn of the first file in each folder with that problem. `problem` has {} in place of the file."""
    if not (named := _named(path.parent if isinstance(path, Path) else path, problem)):
        named.append(path)
        log.warning("%s", problem.replace("{}", str(path), 1))


@functools.lru_cache(maxsize=4096)
def _named(folder: object, problem: str) -> list[object]:
    return []


class Choice(NamedTuple):
    """Indices of a raster's bands."""

    taken: list[int]
    masks: list[int]


def choose(raster: Raster, wanted: Sequence[int | str] | None, count: int, path: object) -> Choice:
    path = raster.product.metadata if raster.product else path
    taken = _named_bands(raster, wanted, path) if wanted else _all_bands(raster, count, path)
    masks = [index for index, band in enumerate(raster.bands) if not band.is_measured and index not in taken]
    return Choice(taken, masks)


def warn_of_numbers(raster: Raster, wanted: Sequence[int | str] | None, taken: Sequence[int]) -> None:
    """Say which bands of a product a federation's numbers mean, as they mean others for another sensor."""
    bands = [raster.bands[index] for index in taken]
    meant = [band_names.role(str(own)) or sentinel2.ROLES.get(str(own)) for own in wanted or ()]
    is_plain = meant and all(role and role.startswith(b.role) for role, b in zip(meant, bands, strict=True))
    if raster.product and any(band.is_reflectance for band in bands) and not is_plain:
        warn_once(
            raster.product.metadata,
            f"The model's bands are taken by their numbers, which in {{}} are {', '.join(b.role for b in bands)}. "
            "For the same of every sensor, give such names in data.bands (--bands for a station or for predict)",
        )


def _is_grey(raster: Raster) -> bool:
    """A grey picture is a colour picture whose bands are equal."""
    return sum(band.is_measured for band in raster.bands) == 1 and raster.values.dtype == np.uint8


def _all_bands(raster: Raster, count: int, path: object) -> list[int]:
    def holding(*kinds: Alpha) -> list[int]:
        return [index for index, band in enumerate(raster.bands) if band.alpha is None or band.alpha in kinds]

    measured = holding(Alpha.MEASUREMENT)
    for taken in (measured, holding(Alpha.MEASUREMENT, Alpha.EITHER), holding()):
        if len(taken) == count:
            if len(taken) < len(measured):
                warn_once(path, "The band of {} that is tagged as alpha holds measurements. The model does not take it")
            bands = [raster.bands[index] for index in taken]
            for colours in ([band_names.key(band.label) for band in bands], [band.colour for band in bands]):
                if sorted(colours) == sorted(RGB):
                    return [taken[colours.index(colour)] for colour in RGB]
            return taken
    if _is_grey(raster) and count <= 3:
        return measured * count
    raise _misfit(raster, str(count), path)


def _named_bands(raster: Raster, wanted: Sequence[int | str], path: object) -> list[int]:
    is_colour = all(band in (1, 2, 3) or str(band).lower() in RGB for band in wanted)
    if _is_grey(raster) and is_colour and (len(wanted) > 2 or len(raster.bands) == 1):
        return [next(index for index, band in enumerate(raster.bands) if band.is_measured)] * len(wanted)
    taken = [_called(band, raster, path) if isinstance(band, str) else band - 1 for band in wanted]
    if max(taken) >= len(raster.bands):
        raise _misfit(raster, f"band {max(taken) + 1}", path)
    for index in taken:
        if raster.bands[index].alpha in (Alpha.QUALITY, Alpha.CLEAR_SKY):
            raise InputError(f"Band {index + 1} of {path} flags its clouds. Take it out of data.bands (--bands).")
        if raster.bands[index].alpha is Alpha.MASK:
            warn_once(path, f"Band {index + 1} of {{}} is taken as a band, though it looks like a true alpha mask")
    return taken


def _called(name: str, raster: Raster, path: object) -> int:
    """By what a product says that it measures, by its description, or else by its colour."""
    key, role, roles = band_names.key(name), band_names.role(name), [band.role for band in raster.bands]
    if raster.product and (file := raster.product.missing.get(role or name)):
        raise InputError(
            f"{path} lacks the file {file}, which has its band {quoted(name)}. Download it, or choose among those "
            f"that it has in data.bands: {_labels(raster)}."
        )
    for own in (role, "nir" if role == "nir08" else None):  # Landsat has one band for both of Sentinel-2's.
        if own and roles.count(own) == 1:
            return roles.index(own)
    for names in ([band.name for band in raster.bands], [band.colour for band in raster.bands]):
        matches = [index for index, own in enumerate(names) if band_names.key(own) == key]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{path} has {len(matches)} bands called {quoted(name)}. Choose its bands by number.")
    known = [band.label or band.colour for band in raster.bands if band.label or band.colour in RGB]
    missing = raster.product.missing.values() if raster.product else ()
    lacking = f" It lacks the file {', '.join(missing)}." if missing else ""
    raise InputError(
        f"{path} has no band called {quoted(name)}. It names {', '.join(known) or 'none'}.{lacking} "
        "Choose its bands by number or by those names, with data.bands (--bands for a station or for predict)."
    )


def _labels(raster: Raster) -> str:
    return json.dumps([band.label for band in raster.bands if band.is_measured])


def _misfit(raster: Raster, wanted: str, path: object) -> InputError:
    if raster.product:
        return InputError(
            f"{path} has the bands {_labels(raster)}, and the model takes {wanted}. Name those that it is to take in "
            'data.bands (--bands for a station or for predict). Landsat and Sentinel-2 share ["blue", "green", "red", '
            '"nir", "swir16", "swir22"].'
        )
    return InputError(
        f"{path} has {len(raster.content)} bands, and the model takes {wanted}. Choose bands that every file has "
        "with data.bands (--bands for a station or for predict), or move the file away."
    )


def stored_range(declared: Range | None, band: Band, dtype: np.dtype[np.generic], path: object) -> Range:
    """The stored values that the model sees as 0 and as 1."""
    if declared is None and dtype != np.uint8:
        raise InputError(
            f"{path} holds {dtype} values, whose range is not known. Declare it with data.scale "
            "(--scale for a station or for predict), such as [0, 10000]. `fedrs inspect` suggests one."
        )
    if declared is None:
        if band.is_calibrated:
            warn_once(path, "{} has scale and offset tags, which count only with data.scale. It is read from 0 to 255")
        return 0, 255
    if band.is_reflectance and max(map(abs, declared)) > _BRIGHTEST:  # So a range means the same for every sensor.
        declared = declared[0] / sentinel2.STEPS, declared[1] / sentinel2.STEPS
    low, high = ((end - band.offset) / band.gain for end in declared)
    if band.is_calibrated and (band.role or _reached(low, high, dtype) >= 0.1):
        return low, high
    if band.is_calibrated:
        # Such as 0 to 10000 for reflectances that are tagged with 0.0001: the range counts the stored steps.
        low, high = (end - band.offset / band.gain for end in declared)
        if band.offset and declared[0]:
            warn_once(path, f"With the offset that {{}} declares, the scale stands for its stored {low:g} to {high:g}")
    if dtype == np.uint8 and (_reached(low, high, dtype) < 0.5 or abs(high - low) <= 2):
        warn_once(path, f"The scale {list(declared)} is not one of eight bits, so {{}} is read from 0 to 255")
        return 0, 255
    return low, high


def _reached(one: float, other: float, dtype: np.dtype[np.generic]) -> float:
    """The share of a range that values of that type can take."""
    if dtype.kind == "f":
        return 1.0
    limits, (low, high) = np.iinfo(dtype.name), sorted((one, other))
    return (min(high, limits.max) - max(low, limits.min)) / (high - low)


def holds(values: Array, nodata: Sequence[float]) -> Array:
    """Return where the values are one of `nodata`. A float such as -3.4e38 is seldom typed in full."""
    if values.dtype.kind != "f":
        return np.isin(values, nodata)
    with np.errstate(all="ignore"):
        tolerances = [(value, 1e-3 if abs(value) > 1e30 else 1e-7) for value in nodata]
        matches = [np.isclose(values, np.float64(value), rtol, 0) for value, rtol in tolerances]
    return np.asarray(np.any(matches, axis=0))
