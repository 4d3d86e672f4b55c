"""What the pixels of an archive mean, gathered scene by scene: fill, ranges, tags and masks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedrs_common.dataset import cloud_flags
from fedrs_common.imagery import clouds
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.imagery.rasters import band_names
from fedrs_common.imagery.rasters.products import sentinel2
from fedrs_common.imagery.rasters.raster import RGB, Alpha, Band, Product, Raster
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.tensors import Array

_PIXELS_SAMPLED = 200_000
_FAR = 10
"""A fill is this many times farther from the other values than they are from each other, or is a usual one."""
_USUAL_FILLS = (-999, -9999, -99999, -32768, -32767, 9999, 32767, 65535)
_DIM = 100
_NARROWER = 10
"""A band whose values span this many times less than the widest does not share its range."""


class _Sample(NamedTuple):
    values: Array
    """Bands and pixels, as stored. NaN for no data."""
    bands: tuple[Band, ...]
    is_integer: bool
    is_deep: bool
    numbers: tuple[int, ...]
    """Those that the bands have in their file."""

    def place(self, wanted: int | str) -> int | None:
        if isinstance(wanted, int):
            return self.numbers.index(wanted) if wanted in self.numbers else None
        roles = [band.role for band in self.bands]
        keys = roles if wanted in roles else [band_names.key(band.name or band.colour) for band in self.bands]
        return keys.index(key) if (key := band_names.key(wanted)) in keys else None

    def under_a_clear_sky(self, flags: Clouds | None) -> "_Sample":
        if flags is None or (place := self.place(flags.band)) is None:
            return self
        meaning = flags.values or clouds.code_of(self.bands[place].name) or ()
        return self._replace(values=self.values[:, ~clouds.hidden(np.nan_to_num(self.values[place]), meaning)])


class Survey:
    def __init__(self, scenes: int) -> None:
        self._pixels_a_scene = max(4, _PIXELS_SAMPLED // scenes)
        self._samples: list[_Sample] = []
        self._pixels = 0
        self._fills = Counter[float]()
        self._white_borders = 0
        self._stacked: list[Path] = []
        self._tags = defaultdict[tuple[tuple[float, float], ...], list[Path]](list)
        self._names = Counter[tuple[str, ...]]()
        self._alphas = Counter[Alpha]()
        self._products: dict[Path, Product] = {}

    def add(self, raster: Raster, path: Path) -> None:
        for scene in raster.scenes:
            has_flags = any(band.alpha is Alpha.QUALITY for band in scene.bands)
            self._add(
                clouds.masked(scene, None, path) if has_flags else scene,
                path,
                max(4, self._pixels_a_scene // len(raster.scenes)),
            )

    def _add(self, raster: Raster, path: Path, sampled: int) -> None:
        bands, values = tuple(band for band in raster.bands if band.is_measured), raster.content
        valid = np.ones(raster.values.shape, bool) if raster.valid is None else raster.valid
        masks = [not band.is_measured for band in raster.bands]
        is_under_clouds = any(band.alpha is Alpha.CLEAR_SKY for band in raster.bands)
        hidden = ~raster.values[masks].all(axis=0) & bool(raster.values[masks].any() or is_under_clouds)
        valid = valid[np.logical_not(masks)] & ~hidden
        self._pixels += values[0].size
        for fill, is_fill in _fills(values, valid):
            if fill == 255 and values.dtype == np.uint8:  # So are snow, cloud and roofs.
                self._white_borders += 1
            else:
                self._fills[fill] += int(is_fill.any(axis=0).sum())
                valid = valid & ~is_fill
        step = max(1, values[0].size // sampled) | 1
        some, known = (array.reshape(len(values), -1)[:, ::step] for array in (values, valid))
        kind, numbers = values.dtype, tuple(n for n, band in enumerate(raster.bands, 1) if band.is_measured)
        self._samples.append(
            _Sample(np.where(known, some.astype(float), np.nan), bands, kind.kind != "f", kind != np.uint8, numbers)
        )
        if raster.product:
            self._products[raster.product.metadata] = raster.product
        elif kind != np.uint8 or any(band.is_calibrated for band in bands):
            self._tags[tuple(dict.fromkeys((band.gain, band.offset) for band in bands))].append(path)
        self._names[tuple(band.label or (band.colour if band.colour in RGB else "") for band in bands)] += 1
        self._alphas.update({band.alpha for band in raster.bands if band.alpha})
        if raster.stacked and not raster.product:
            self._stacked.append(path)

    @property
    def alpha_is_a_band(self) -> bool:
        return self._alphas[Alpha.MEASUREMENT] > self._alphas[Alpha.MASK]

    def _clouds(self) -> Clouds | None:
        """Return the band that flags clouds, if all images have the same bands and one of them looks like it."""
        if len({len(sample.bands) for sample in self._samples}) != 1 or self._products:
            return None
        names = [band.name for band in self._samples[0].bands]
        return cloud_flags.guessed(names, np.concatenate([sample.values for sample in self._samples], axis=1))

    def _reflectances(self) -> list[str]:
        """Return those that all images have, which they can only if they are products."""
        shared = set.intersection(*({band.role for band in one.bands if band.is_reflectance} for one in self._samples))
        return [role for role in band_names.ROLES if role in shared]

    def _bands(self) -> Sequence[int | str] | None:
        """The bands to suggest, or None for pictures. Unlike files are matched by band names, if they share three."""
        counts = {len(names) for names in self._names}
        if reflectances := self._reflectances():
            return reflectances
        if self.alpha_is_a_band:
            return list(range(1, max(counts) + 1))
        shared = set.intersection(*({band_names.key(name) for name in names if name} for names in self._names))
        is_deep = any(sample.is_deep for sample in self._samples)
        if len(self._names) > 1 and len(shared) >= min(3, *counts) and shared != set(RGB):
            return [name for name in next(iter(self._names)) if band_names.key(name) in shared]
        if len(counts) > 1 and shared == set(RGB):
            return list(RGB)
        if counts == {3} or (counts <= {1, 3} and not is_deep):
            return None
        return list(range(1, min(counts) + 1))

    def _rgb_bands(self, bands: Sequence[int | str]) -> list[int | str] | None:
        """In the terms of `bands`, if there are others too and all images agree."""
        if len(bands) <= 3:
            return None
        found = set[tuple[int | str, ...]]()
        for own in {sample.bands for sample in self._samples}:
            names = [band.label or band.colour for band in own]
            places = band_names.colours(names) or band_names.colours([band.colour for band in own]) or []
            by_name = {band_names.key(band): band for band in bands if isinstance(band, str)}
            found.add(tuple(by_name.get(band_names.key(names[place]), place + 1) for place in places))
        agreed = list(found.pop()) if len(found) == 1 else []
        return agreed if agreed and set(agreed) <= set(bands) else None

    def suggestion(self) -> dict[str, Any]:
        if not self._samples:
            return {}
        bands, fills = self._bands(), sorted(self._fills)
        if flags := self._clouds():
            first = self._samples[0]
            bands = [band for band in bands or first.numbers if first.place(band) != first.place(flags.band)]
        nodata = [int(fill) if fill.is_integer() and abs(fill) < 2**31 else fill for fill in fills]
        found = {
            "bands": bands,
            "rgb_bands": self._rgb_bands(bands or ()),
            "scale": [0, 1] if self._reflectances() else self.scale(bands, flags),
            "nodata": nodata[0] if len(nodata) == 1 else nodata or None,
            **Sensor(clouds=flags).cloud_keys,
        }
        return {key: value for key, value in found.items() if value is not None}

    def peaks_differ_by(self) -> float:
        """Return how many times the largest value of the brightest image is that of the darkest, without fills."""
        peaks = [np.nanmax(np.abs(sample.values), initial=0) for sample in self._samples]
        return float(max(peaks) / min(peak for peak in peaks if peak)) if any(peaks) else math.inf

    def scale(self, bands: Sequence[int | str] | None, flags: Clouds | None = None) -> list[Any] | None:
        """Return a value for `data.scale`, or None for eight bits that need none."""
        deep = [sample for sample in self._samples if sample.is_deep]
        samples = [sample.under_a_clear_sky(flags) for sample in deep or self._samples]
        # Beside integers with no tags, a range can only be one of stored steps.
        in_steps = any(sample.is_integer and not any(b.is_calibrated for b in sample.bands) for sample in samples)
        chosen: Sequence[int | str] = bands or range(1, 4)
        by_band = defaultdict[int, list[Array]](list)
        for sample in samples:
            for place, wanted in enumerate(chosen):
                if (index := sample.place(wanted)) is not None:
                    band = sample.bands[index]
                    stored = sample.values[index]
                    meant = stored[~np.isin(stored, list(self._fills))] * band.gain + band.offset
                    step = 1 / sentinel2.STEPS if band.is_reflectance else band.gain
                    by_band[place].append(meant / step if in_steps and sample.is_integer else meant)
        known = [values[np.isfinite(values)] for values in map(np.concatenate, by_band.values())]
        ends = [np.quantile(values, [0.001, 0.999]) if values.size else np.zeros(2) for values in known]
        if not deep and len(self._tags) < 2:
            is_dim = 2 < (top := max(high for _, high in ends)) < _DIM and not self._tags
            return _rounded(0, top) if is_dim else None
        ranges = _ranges([(low, high) for low, high in ends])
        return ranges[0] if all(own == ranges[0] for own in ranges) else ranges

    def findings(self) -> Iterator[str]:
        suggested = self.suggestion()
        for fill, pixels in sorted(self._fills.items()):
            yield f"{fill:g} looks like a fill that no tag declares: {pixels / self._pixels:.2%} of the pixels"
        for kind, count in Counter(product.kind for product in self._products.values()).items():
            yield f"{count} product{'s' * (count != 1)} of {kind}, with values and bands as the metadata says"
        for product in [product for product in self._products.values() if product.missing][:5]:
            yield f"{product.metadata} lacks {', '.join(product.missing.values())}. Download what the model is to use"
        if "cloud_band" in suggested:
            yield (
                f"Band {suggested['cloud_band']} looks like flags of cloud and shadow. data.cloud_band keeps what it "
                "flags out of training, scores and maps"
            )
        if self._white_borders:
            yield f"A white border in {_images(self._white_borders)}. If it is a fill, set data.nodata = 255"
        for tags, paths in self._tags.items() if set(self._tags) != {((1, 0),)} else ():
            said = " or ".join(f"scale {gain:g} and offset {offset:g}" for gain, offset in tags)
            declared = "no scale or offset" if tags == ((1, 0),) else said
            yield f"Tags with {declared} in {_images(len(paths))}, such as {paths[0]}. data.scale allows for them"
        if np.ndim(suggested.get("scale", ())) == 2:
            yield "No one range suits all bands, so data.scale has one for each"
        elif "scale" in suggested and not (self._tags or self._products):
            yield "The eight-bit values use only a part of their range, which data.scale stretches"
        meanings = {
            Alpha.MEASUREMENT: "that holds measurements, such as near infrared. It is a band, and masks nothing",
            Alpha.MASK: "that is a mask",
            Alpha.EITHER: "that could be a mask or a measurement. It masks, unless data.bands names it",
        }
        for alpha, count in self._alphas.items():
            if alpha is Alpha.CLEAR_SKY:
                yield f"In {_images(count)}, a quality layer keeps cloud and shadow out of training, scores and maps"
            else:
                yield f"In {_images(count)}, a band tagged as alpha {meanings[alpha]}"
        for names, count in self._names.most_common(5):
            if any(names) and (names != RGB or len(self._names) > 1):
                yield f"The bands {', '.join(name or '?' for name in names)} in {_images(count)}"
        named = {frozenset(map(band_names.key, names)) for names in self._names if all(names)}
        differ = len(named) > 1 or (len({len(names) for names in self._names}) > 1 and "bands" in suggested)
        if differ and not self._reflectances():
            yield "The images differ in their bands. Check that the model is given the same of each, with data.bands"
        if "rgb_bands" in suggested:
            yield (
                f"Red, green and blue are the bands {suggested['rgb_bands']}, which data.rgb_bands shows to a "
                "pretrained encoder. Leave it out for a model that learns all bands from scratch"
            )
        elif len(suggested.get("bands", ())) > 3:
            yield (
                "Nothing tells which bands are red, green and blue, so a pretrained encoder is shown the first three, "
                "beside statistics of all. data.rgb_bands names others, such as [4, 3, 2] for all of Sentinel-2's"
            )
        if self._stacked:
            yield f"A file or a page for each band in {_images(len(self._stacked))}, such as {self._stacked[0]}"


def _images(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _fills(values: Array, valid: Array) -> Iterator[tuple[float, Array]]:
    """Each value that looks like a fill, with where it is."""
    is_flat = (values == values[:1]).all(axis=0) & valid.any(axis=0)
    rim = np.ones(is_flat.shape, bool)
    rim[1:-1, 1:-1] = False
    for value, count in Counter(values[0][is_flat & rim].tolist()).most_common(2):
        where = is_flat & (values[0] == value)
        is_plain_colour = value not in (0, 255) and (values.dtype == np.uint8 or len(values) == 1)
        if count >= 0.03 * rim.sum() and 0.01 <= where.mean() < 1 and not is_plain_colour:
            yield float(value), np.broadcast_to(where, values.shape)
            valid = valid & ~where
    while values.dtype != np.uint8 and (outlier := _outlier(values[valid], values[0].size)) is not None:
        yield outlier, (values == outlier) & valid
        valid = valid & (values != outlier)


def _outlier(seen: Array, pixels: int) -> float | None:
    """The lowest or the highest value, if it is a usual fill, or is frequent and far from all others."""
    for extreme in (seen.min(), seen.max()) if seen.size else ():
        value, others = float(extreme), seen[seen != extreme].astype(float)
        gap, width = (np.abs(others - value).min(), np.ptp(others)) if others.size else (math.inf, 0)
        is_usual = value in _USUAL_FILLS or abs(value) > 1e30
        is_frequent = seen.size - others.size >= 0.01 * pixels and value != 0
        if (is_usual and gap > 0.05 * width) or (is_frequent and gap > _FAR * width > 0):
            return value
    return None


def _ranges(ends: list[tuple[float, float]]) -> list[list[float]]:
    """Bands of one kind share a range, so that their colours keep their balance."""
    ranges: dict[int, list[float]] = {}
    while left := {index: own for index, own in enumerate(ends) if index not in ranges}:
        lowest, highest = max(left.values(), key=lambda own: own[1] - own[0])
        width = highest - lowest
        alike = {
            index: (low, high)
            for index, (low, high) in left.items()
            if _NARROWER * (high - low) >= width and low <= highest + width and high >= lowest - width
            if (low + high < 0) == (lowest + highest < 0)
        }
        common = _rounded(min(low for low, _ in alike.values()), max(high for _, high in alike.values()))
        ranges |= dict.fromkeys(alike, common)
    return [ranges[index] for index in range(len(ends))]


def _rounded(low: float, high: float) -> list[float]:
    """Outwards to one significant figure, from zero unless the values lie far from it, as kelvins do."""
    if 0.8 * high < low < high:
        unit = _rounded_up(high - low)
        return [float(f"{end * unit:g}") for end in (math.floor(low / unit), math.ceil(high / unit))]
    low = low if low < -0.01 * max(high, 0) else 0
    return [-_rounded_up(-low) if low < 0 else 0, _rounded_up(high) if high > 0 else 0 if low < 0 else 1]


def _rounded_up(value: float) -> float:
    unit = 10 ** math.floor(math.log10(value))
    return float(f"{math.ceil(value / unit) * unit:g}")
