"""The one reader of the station, the data server and `predict`: from a file to the square that a model takes."""

import math
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from fedrs_common.config import Config
from fedrs_common.config.sections import Scale, periods_in_a_year
from fedrs_common.imagery import clouds, decoding, sensor
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.rasters.raster import Alpha, Band, Raster, UnreadableImageError
from fedrs_common.imagery.sensor import Sensor, warn_once
from fedrs_common.imagery.series import periods
from fedrs_common.migrations import fingerprints
from fedrs_common.tensors import Array

_NEVER_MEASURED = (32767, 65535)
_MOST_VALUES_JUDGED = 2**14


@dataclass(frozen=True)
class Reader:
    """Gives rows, columns and bands: of uint8, or with a `scale` of uint16, in which 65535 is the top of the scale."""

    size: int
    band_count: int = 3
    """Of all periods together."""
    bands: tuple[int | str, ...] | None = None
    scale: Scale | None = None
    nodata: tuple[float, ...] | None = None
    as_stored: bool = False
    """Whether it takes a file's numbers as they are stored, and not for what its tags say that they mean.

    No config asks for that. A model that learnt from files in that way says so, and goes on reading them alike.
    """
    marks_gaps: bool = False
    """Whether 0 stands for no data alone. A pixel that lacks one band then lacks all, and any value is at least 1."""
    own: Sensor = field(default_factory=Sensor)
    """How to read files that are not like the federation's. It changes how they are read, and not what is given."""
    clouds: Clouds | None = None
    period_days: int | None = None
    ignores_products: bool = False
    """Whether it leaves a product's metadata and quality layer unused. Only a model that learnt in that way says so."""

    @classmethod
    def of(cls, config: Config, own: Sensor | None = None) -> Self:
        common = Sensor.of(config.data)
        shape = config.image_size, config.data.channels
        period_days, marks_gaps = config.data.period_days, config.model.traits.of_pixels
        return cls(*shape, **vars(common), own=own or Sensor(), period_days=period_days, marks_gaps=marks_gaps)

    def __post_init__(self) -> None:
        self.own.require_fit(self.bands_a_date)

    @property
    def bands_a_date(self) -> int:
        return self.band_count // periods_in_a_year(self.period_days)

    @property
    def of_files(self) -> Sensor:
        """How its files are read."""
        return self.own.over(Sensor(self.bands, self.scale, self.nodata, self.clouds))

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger]:
        return np.dtype(np.uint8 if self.scale is None else np.uint16)

    def settings(self) -> dict[str, Any]:
        """Return the fields for a fingerprint. An optional one counts only if used, so a new one renames no share."""
        own = {key: value for key, value in vars(self.own).items() if value or key != "clouds"}
        given = vars(self) | {"own": own if self.own != Sensor() else None}
        used = {key: value for key, value in given.items() if value or key in ("bands", "scale")}
        return used | fingerprints.OF_EVERY_READER

    def read(self, *files: Path) -> Array:
        """From one file, from one for each band, or from those of a series."""
        return self.square(decoding.decode(*files), files[0])

    def square(self, raster: Raster, path: Path) -> Array:
        pixels, valid = self.convert(raster, path)
        if not valid.any():
            raise UnreadableImageError(path, "all of it is nodata or transparent")
        return self.fitted(pixels)

    def fitted(self, pixels: Array) -> Array:
        return resized(pixels, self.size)

    def convert(self, raster: Raster, path: object) -> tuple[Array, Array]:
        """Return the pixels, with nodata as zero, and where any band has data."""
        if self.period_days is None:
            pixels, valid = self._of_one_date(Raster.joined(raster.scenes, "files"), path)
            return pixels.transpose(1, 2, 0), np.asarray(valid.any(axis=0))
        days = [day for day, _ in raster.dates] or [date.min]
        if len(set(days)) == 1 and self.bands_a_date < self.band_count:
            raise UnreadableImageError(path, "it is one date, and the model takes a series. Give the files of all")
        of_dates, valids = zip(*(self._of_one_date(scene, path) for scene in raster.scenes), strict=True)
        pixels = periods.composite(days, of_dates, valids, self.period_days)
        return pixels.transpose(1, 2, 0), np.asarray(np.any([valid.any(axis=0) for valid in valids], axis=0))

    def _of_one_date(self, raster: Raster, path: object) -> tuple[Array, Array]:
        """Return the pixels with the bands first, and where each has data."""
        chosen = self.of_files
        if self.ignores_products:
            raster = _as_plain_files(raster)
        if self.as_stored:
            raster, chosen = self._without_meaning(raster, chosen, path)
        raster = clouds.masked(raster, chosen.clouds, path)
        taken, masks = sensor.choose(raster, chosen.bands, self.bands_a_date, path)
        if raster.product and not self.own.bands:
            sensor.warn_of_numbers(raster, chosen.bands, taken)
        values, declared = raster.values[taken], _each(chosen.scale, self.bands_a_date)
        ranges = [
            sensor.stored_range(own, raster.bands[index], values.dtype, path)
            for own, index in zip(declared, taken, strict=True)
        ]
        valid = None if raster.valid is None else raster.valid[taken]
        if chosen.nodata:
            valid = ~sensor.holds(values, chosen.nodata) & (True if valid is None else valid)
        if valid is not None and values.dtype.kind != "f" and not self.as_stored:
            valid = _with_coincidences(valid, values, ranges)
        if masks:
            valid = np.broadcast_to(raster.values[masks].all(axis=0), values.shape) & (True if valid is None else valid)
        if values.dtype == np.uint8 and set(ranges) == {(0, 255)}:
            pixels = values if self.scale is None else values * np.uint16(257)
        else:
            # With tags, a range can be meant in either of two units, so faint values are more likely a mistake.
            is_doubtful = not raster.product and any(raster.bands[index].gain != 1 for index in taken)
            faintest = 0.01 if is_doubtful else 0.001
            pixels = self._scaled(values, valid, ranges, declared, faintest, path)
        if self.marks_gaps:
            pixels, valid = (
                pixels.clip(min=1),
                None if valid is None else np.broadcast_to(valid.all(axis=0), valid.shape),
            )
        return (pixels, np.broadcast_to(True, pixels.shape)) if valid is None else (pixels * valid, valid)

    def _without_meaning(self, raster: Raster, chosen: Sensor, path: object) -> tuple[Raster, Sensor]:
        """Drop the tags and any second page, take all alpha for a mask, and give eight bits their whole range."""
        if any(band.offset for band in raster.bands):
            warn_once(path, "{} declares an offset, which this model ignores. Allow for it with --scale")
        order = sorted(range(len(raster.bands)), key=lambda index: raster.bands[index].alpha is not None)
        lacks_room = not chosen.bands and len(order) != self.band_count
        if raster.stacked == "pages" or (raster.stacked and lacks_room):
            warn_once(path, "This model takes only the first band of {}")
            order = order[:1]
        if len(order) not in (2, 4):  # GDAL masks by alpha only after one band or three.
            order = [index for index in order if raster.bands[index].alpha is not Alpha.MEASUREMENT]
        bands = (raster.bands[index] for index in order)
        plain = tuple(
            band._replace(name=band.name * bool(chosen.bands), gain=1.0, offset=0.0, alpha=band.alpha and Alpha.EITHER)
            for band in bands
        )
        if raster.values.dtype == np.uint8:
            chosen = replace(chosen, scale=self.own.scale)
        if (bits := raster.bands[0].bits) < 8:
            raster = raster._replace(values=np.rint(raster.values / 255 * (2**bits - 1)).astype(np.uint8))
        return Raster(raster.values[order], None if raster.valid is None else raster.valid[order], plain), chosen

    def _scaled(
        self,
        values: Array,
        valid: Array | None,
        ranges: list[sensor.Range],
        declared: list[sensor.Range | None],
        faintest: float,
        path: object,
    ) -> Array:
        pixels, shares_outside, are_faint = np.empty(values.shape, self.dtype), [], []
        judged = (slice(None, None, 1 + math.isqrt(values[0].size // _MOST_VALUES_JUDGED)),) * 2
        for index, (low, high) in enumerate(ranges):
            with np.errstate(all="ignore"):  # Nodata may be NaN or enormous, and is set to zero afterwards.
                fractions = (values[index].astype(np.float32, copy=False) - low) / (high - low)
                steps = fractions.clip(0, 1)
                steps *= np.iinfo(self.dtype).max
                np.rint(steps, out=pixels[index], casting="unsafe")
            seen = fractions[judged] if valid is None else fractions[judged][valid[index][judged]]
            is_crushed = seen.size and 0 < seen.max() < faintest and 2 * np.ptp(seen) > seen.max()
            shares_outside.append(1.0 if is_crushed else np.mean((seen < 0) | (seen > 1)) if seen.size else 0.0)
            # Such as Sentinel-2's cirrus band, every stored step of which survives.
            are_faint.append(is_crushed and values.dtype.kind != "f" and abs(high - low) <= np.iinfo(self.dtype).max)
        if np.mean(shares_outside) > 0.5:
            warn_once(path, "Most values of {} lie outside the scale, or at its very bottom")
        elif lost := [index for index, share in enumerate(shares_outside) if share > 0.95 and not are_faint[index]]:
            warn_once(
                path,
                f"The model's band {', '.join(str(index + 1) for index in lost)} of {{}} lies outside the scale "
                f"{list(declared[lost[0]] or ())}, or at its very bottom, and is lost. "
                "Give data.scale a range for each band: `fedrs inspect` suggests them",
            )
        return pixels


class WithoutEnlarging(Reader):
    """A reader that leaves a small square image as it is, for whoever receives it to enlarge."""

    def fitted(self, pixels: Array) -> Array:
        return pixels if pixels.shape[0] == pixels.shape[1] < self.size else super().fitted(pixels)


def _as_plain_files(raster: Raster) -> Raster:
    if any(band.alpha is Alpha.QUALITY for band in raster.bands):
        raster = raster.only([index for index, band in enumerate(raster.bands) if band.alpha is not Alpha.QUALITY])
    if raster.product is None:
        return raster
    return raster._replace(bands=tuple(Band(name=band.name) for band in raster.bands), product=None)


def _each(scale: Scale | None, count: int) -> list[sensor.Range | None]:
    if scale is None:
        return [None] * count
    return [(low, high) for low, high in np.broadcast_to(scale, (count, 2)).tolist()]


def _with_coincidences(valid: Array, values: Array, ranges: list[sensor.Range]) -> Array:
    """With nodata 255, the red of (255, 240, 240) is a measurement: the other bands have data, and it is in range."""
    if not (is_partial := valid.any(axis=0) & ~valid.all(axis=0)).any():
        return valid
    (lows, highs), some, valid = np.sort(ranges).T[..., None], values[:, is_partial], valid.copy()
    valid[:, is_partial] |= (some >= lows) & (some <= highs) & ~np.isin(some, _NEVER_MEASURED)
    return valid


def resized(pixels: Array, size: int) -> Array:
    if pixels.shape[:2] == (size, size):
        return np.ascontiguousarray(pixels)
    bands = pixels.transpose(2, 0, 1) if pixels.dtype == np.uint8 else pixels.transpose(2, 0, 1).astype(np.float32)
    planes = [np.asarray(Image.fromarray(band).resize((size, size), Image.Resampling.BICUBIC)) for band in bands]
    stacked = np.stack(planes, axis=-1)
    return stacked if pixels.dtype == np.uint8 else np.rint(stacked.clip(0, 65535)).astype(np.uint16)
