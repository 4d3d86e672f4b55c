"""A scene that is open in GDAL and read a window at a time: a file, its pages, a file for each band, or a series."""

import itertools
import logging
import warnings
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedrs_common.imagery.rasters import band_names, dates, files, formats, grids, products, vrt
from fedrs_common.imagery.rasters.grids import Grid
from fedrs_common.imagery.rasters.ground import Place
from fedrs_common.imagery.rasters.orientation import Box, Orientation
from fedrs_common.imagery.rasters.raster import RGB_BANDS, Alpha, Band, Product, Raster, Stacked, UnreadableImageError
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

MAX_BLOCK_BYTES = 2**30
"""The limit on what is decoded in one piece: a tile or strip of a file, or some windows of a map."""
CACHE_BYTES = 320 * 2**20
"""GDAL keeps so much of what it has decoded, which holds two rows of a Sentinel-2 product's tiles."""
_MOST_PAGES = 256
_SAMPLES_A_SIDE, _SAMPLE_SIDE = 8, 64


class OtherGroundError(UnreadableImageError):
    """Files that were opened as one scene's bands show different ground."""


class _Layer(NamedTuple):
    """One file or page."""

    dataset: Any
    path: Path
    driver: str


@contextmanager
def opened(*paths: Path) -> Iterator["OpenScene"]:
    """Open the files of one scene, or those of a series date by date.

    Until it is closed, GDAL has no network in this thread.
    """
    with files.reading() as stack:
        yield _scene_or_series(paths, stack)


class KeptOpen:
    """A scene that stays open between reads, so that GDAL decodes a large tile once for all the chips in it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        with files.reading() as stack:
            self._scene = _scene_or_series(paths, stack)
            self.shape: tuple[int, int] = self._scene.dataset.shape
            weakref.finalize(self, stack.pop_all().close)

    def read(self, box: Box) -> Raster:
        import rasterio

        with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES), files.reading():
            return self._scene.read(box)


def _scene_or_series(paths: Sequence[Path], stack: ExitStack) -> "OpenScene":
    files.allow_open(len(paths))
    parts = [_scene(part, stack) for part in products.split(paths)]
    if len(parts) == 1:
        return parts[0]
    if all(part.days and part.grid for part in parts):
        return _OpenSeries(parts, stack)
    return OpenScene([layer for part in parts for layer in part.layers])


def _scene(part: Product | tuple[Path, ...], stack: ExitStack) -> "OpenScene":
    product = part if isinstance(part, Product) else None
    paths: Iterable[Path] = part.layers if isinstance(part, Product) else part
    return OpenScene([layer for path in paths for layer in _layers(path, stack)], product)


def _layers(path: Path, stack: ExitStack) -> list[_Layer]:
    import rasterio

    def layer(name: object, driver: str) -> _Layer:
        return _Layer(stack.enter_context(files.dataset(path, driver, name)), path, driver)

    try:
        driver = formats.driver_of(path, formats.head_of(path))
        if driver is None:
            raise UnreadableImageError(path, "it is not an image of a known kind")
        files.require_plain_companions(formats.located(path))
        first = layer(vrt.checked_copy(path, stack) if driver == "VRT" else formats.located(path), driver)
        names = first.dataset.subdatasets if driver == "GTiff" else []
        pages = [layer(name, driver) for name in names[1:_MOST_PAGES]]
    except (OSError, rasterio.errors.RasterioError) as error:
        raise UnreadableImageError(path, getattr(error, "strerror", None) or error) from error
    except UnicodeEncodeError as error:
        raise UnreadableImageError(path, "its path is not UTF-8, which GDAL needs. Rename it") from error
    if not first.dataset.count:
        raise UnreadableImageError(path, "it has no bands")
    are_bands = all((page.dataset.count, page.dataset.shape) == (1, first.dataset.shape) for page in [first, *pages])
    if pages and not (are_bands and len(names) <= _MOST_PAGES):
        log.warning("Only the first of the %d pages of %s is read. Save the others as files", len(names), path)
        return [first]
    return [first, *pages]


class OpenScene:
    """A scene that is open for reading, whose width, height and boxes are those of the upright scene."""

    def __init__(self, layers: Sequence[_Layer], product: Product | None = None) -> None:
        self.layers, self.product = layers, product
        self.path = product.metadata if product else layers[0].path
        finest = max(layers, key=lambda layer: layer.dataset.width * layer.dataset.height)
        self.dataset = finest.dataset
        """Coarser bands are brought to its grid."""
        # Asked for later, they would raise the error that a bad .prj leaves in GDAL.
        self._colours = {layer: _colours(layer) for layer in layers}
        self.place = Place.of(self.dataset, finest.path)
        files.require_local_grids(self.place.crs, finest.path)
        exif = self.dataset.tags().get("EXIF_Orientation", "") if finest.driver == "JPEG" else ""
        self.orientation = self.place.orientation or Orientation.of_exif(int(exif) if exif.isdecimal() else 1)
        self.height, self.width = self.dataset.shape[:: -1 if self.orientation.transposed else 1]
        self.band_count = sum(layer.dataset.count for layer in layers)
        for layer in layers:
            if layer.path != finest.path and not _covers_the_same(layer.dataset, self.dataset):
                raise OtherGroundError(layer.path, f"it does not cover the ground of its scene's {finest.path.name}")

    @property
    def pixel_m(self) -> float | None:
        return self.place.pixel_m(self.dataset.width, self.dataset.height)

    @cached_property
    def grid(self) -> Grid | None:
        """None without a transform of its own, as with control points."""
        if self.place.transform is None or "transform" not in self.place.profile:
            return None
        return Grid.upright(self.place.wkt, self.place.transform, self.orientation, self.width, self.height)

    @cached_property
    def days(self) -> tuple[date, ...]:
        """Its date if it has one, or those of a series."""
        day = self.product and self.product.day
        day = day or dates.of(self.path, self.dataset.tags() | self.dataset.tags(ns="IMAGERY"))
        return (day,) if day else ()

    @property
    def pixel_bytes(self) -> int:
        return sum(_pixel_bytes(layer.dataset) for layer in self.layers)

    @property
    def may_lack_data(self) -> bool:
        has_mask = any(flag.name != "all_valid" for flags in self.dataset.mask_flag_enums for flag in flags)
        return has_mask or len(self.layers) > 1 or bool(self.product) or self.dataset.dtypes[0].startswith("float")

    @property
    def tells_of_values(self) -> bool:
        """Whether it has nodata, a mask band, or names or tags for its bands."""
        return _is_masked(self.dataset) or any(band.name or band.is_calibrated for band in self._bands[0])

    def require_small_blocks(self) -> None:
        for dataset, path, _ in self.layers:
            rows, columns = dataset.block_shapes[0]
            if rows * columns * _pixel_bytes(dataset) > MAX_BLOCK_BYTES:
                raise UnreadableImageError(
                    path,
                    f"its blocks of {columns} by {rows} pixels are past the limit of 1 GiB each. "
                    "Save it with smaller tiles",
                )

    def stored_box(self, box: Box) -> Box:
        return self.orientation.stored_box(box, self.width, self.height)

    def read(self, box: Box | None = None) -> Raster:
        box = self.stored_box(box or Box(0, 0, self.width, self.height))
        parts = [self._part(layer, bands, box) for layer, bands in zip(self.layers, self._bands, strict=True)]
        return Raster.joined(parts, self._stacked).each_array(self.orientation.upright)._replace(product=self.product)

    def stored(self, box: Box, step: int = 1) -> Array:
        """The bands of a box of the file, unturned and with no meaning given to them, as labels need."""
        shape = (max(1, box.height // step), max(1, box.width // step))
        with _reading(self.layers[0]):
            return np.asarray(self.dataset.read(**{**self._window(self.dataset, box), "out_shape": shape}))

    @property
    def _stacked(self) -> Stacked | None:
        return None if len(self.layers) == 1 else "pages" if self.layers[-1].path == self.path else "files"

    def samples(self) -> list[Box]:
        """Small boxes all over it, for judging a scene that is too large to read."""
        width, height = min(self.width, _SAMPLE_SIDE), min(self.height, _SAMPLE_SIDE)
        tops, lefts = (
            np.linspace(0, whole - part, min(_SAMPLES_A_SIDE, -(-whole // part)), dtype=int).tolist()
            for whole, part in ((self.height, height), (self.width, width))
        )
        return [Box(left, top, width, height) for top, left in itertools.product(tops, lefts)]

    @cached_property
    def _bands(self) -> list[tuple[Band, ...]]:
        """They are judged once, so that every window is read alike."""
        return [self._of_layer(layer) for layer in self.layers]

    def _of_layer(self, layer: _Layer) -> tuple[Band, ...]:
        own = tuple(self._band(layer, index) for index in layer.dataset.indexes)
        if self.product is None:
            return own
        if len(told := self.product.layers[layer.path]) > len(own):
            problem = f"it has {len(own)} bands, and {self.path.name} lists {len(told)} for it"
            raise UnreadableImageError(layer.path, f"{problem}. Download both again")
        return (*map(_as_told, told, own), *own[len(told) :])

    def _band(self, layer: _Layer, index: int) -> Band:
        dataset, at = layer.dataset, index - 1
        colour, name, alpha = self._colours[layer][at].name, "", None
        with suppress(UnicodeDecodeError):
            name = dataset.descriptions[at] or ""
        if self._stacked == "files" and (found := band_names.in_path(layer.path)):
            name, alpha = found.band, Alpha.QUALITY if band_names.is_quality(found.band) else None
        if colour == "alpha" and dataset.count > 1:
            with _reading(layer):
                windows = (self._window(dataset, self.stored_box(box)) for box in self.samples())
                seen = np.concatenate([dataset.read(index, **window).ravel() for window in windows])
            alpha = Alpha.judged(_at_full_depth(seen, dataset), in_picture=layer.driver in formats.PICTURES)
        gain, offset = dataset.scales[at] or 1.0, dataset.offsets[at]
        if (gain, offset) == (1, 0):
            with suppress(ValueError):  # As a conversion from netCDF or HDF leaves them.
                tags = dataset.tags(index)
                gain, offset = float(tags.get("scale_factor", 1)) or 1.0, float(tags.get("add_offset", 0))
        return Band(colour, name, gain, offset, alpha, _bits(dataset))

    def _window(self, dataset: Any, box: Box) -> dict[str, Any]:
        from rasterio.windows import Window

        across, down = dataset.width / self.dataset.width, dataset.height / self.dataset.height
        window = Window(box.left * across, box.top * down, box.width * across, box.height * down)
        return {"window": window, "out_shape": (box.height, box.width)}

    def _part(self, layer: _Layer, bands: tuple[Band, ...], box: Box) -> Raster:
        dataset, window = layer.dataset, self._window(layer.dataset, box)
        if any(name.startswith("complex") for name in dataset.dtypes):
            raise UnreadableImageError(layer.path, "its values are complex. Convert them to amplitudes")
        with _reading(layer):
            if len(set(dataset.dtypes)) == 1:
                values = dataset.read(**window)
            else:
                values = np.stack([dataset.read(index, **window) for index in dataset.indexes])
            valid = dataset.read_masks(**window) > 0 if _needs_gdals_mask(dataset) else None
        fills = [
            own if band.nodata is None else band.nodata for band, own in zip(bands, dataset.nodatavals, strict=True)
        ]
        if any(fill is not None for fill in fills):  # GDAL lets a mask band take the place of nodata.
            valid = np.ones(values.shape, bool) if valid is None else valid
            for own, of_band, nodata in zip(valid, values, fills, strict=True):
                if nodata is not None:
                    own &= of_band != (int(nodata) if values.dtype.kind != "f" and nodata % 1 == 0 else nodata)
        if values.dtype.kind == "f":
            valid = np.isfinite(values) & (True if valid is None else valid)
        is_indexed = (
            bands[0].colour == "palette" and bands[0].alpha is None and not any(band.is_measured for band in bands[1:])
        )
        if is_indexed and (painted := _painted(Raster(values, valid, bands), dataset)) is not None:
            return painted
        values = _at_full_depth(values, dataset)
        is_negative = values.dtype.kind == "u" and dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES"
        return Raster(~values if is_negative else values, valid, bands)


class _OpenSeries(OpenScene):
    """Scenes of several dates, on the grid of the finest, which is widened to hold them all."""

    def __init__(self, scenes: Sequence[OpenScene], stack: ExitStack) -> None:
        from rasterio.vrt import WarpedVRT

        self._dates = [(one.days[0], one.grid, one) for one in scenes if one.grid]
        _, self._grid, finest = min(self._dates, key=lambda dated: dated[2].pixel_m or 0)
        super().__init__(finest.layers, finest.product)
        self.path, self.band_count = scenes[0].path, sum(scene.band_count for scene in scenes)
        self.days = tuple(day for day, *_ in self._dates)
        if others := {grid for _, grid, _ in self._dates} - {self._grid}:
            if None in {grid.crs for grid in (self._grid, *others)}:
                raise OtherGroundError(self.path, "its scenes differ in their grids, and one has no CRS")
            self._grid = self._grid.part(self._grid.around([self._grid, *others]))
            self.dataset = stack.enter_context(WarpedVRT(self.dataset, **self._grid._asdict()))
            self.place, self.orientation = Place.of(self.dataset, self.path), Orientation()
            self.height, self.width = self.dataset.shape

    @property
    def pixel_bytes(self) -> int:
        return sum(scene.pixel_bytes for *_, scene in self._dates)

    @property
    def may_lack_data(self) -> bool:
        return True

    def require_small_blocks(self) -> None:
        for *_, scene in self._dates:
            scene.require_small_blocks()

    def read(self, box: Box | None = None) -> Raster:
        box = box or Box(0, 0, self.width, self.height)
        return Raster.of_series(
            [
                (
                    day,
                    scene.read(box) if grid == self._grid else grids.resampled(scene.read, grid, self._grid.part(box)),
                )
                for day, grid, scene in self._dates
            ]
        )


@contextmanager
def _reading(layer: _Layer) -> Iterator[None]:
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (RasterioError, CPLE_BaseError) as error:
        raise UnreadableImageError(layer.path, error.__cause__ or error) from error


def _as_told(told: Band, tagged: Band) -> Band:
    """Return a band as its product's metadata has it, and as its file has where that says nothing."""
    values = told if told.is_calibrated else tagged
    return told._replace(colour=tagged.colour, gain=values.gain, offset=values.offset)


def _colours(layer: _Layer) -> Any:
    with _reading(layer):
        return layer.dataset.colorinterp


def _pixel_bytes(dataset: Any) -> int:
    """NumPy has no complex integers, which GDAL stores in four bytes."""
    return sum(4 if name == "complex_int16" else np.dtype(name).itemsize for name in dataset.dtypes)


def _covers_the_same(one: Any, other: Any) -> bool:
    if one.transform.is_identity or other.transform.is_identity:
        return bool(abs(one.width / other.width - one.height / other.height) * other.height <= 1)
    return bool(one.crs == other.crs and np.allclose(one.bounds, other.bounds, rtol=0, atol=max(one.res + other.res)))


def _is_masked(dataset: Any) -> bool:
    flags = {flag.name for of_band in dataset.mask_flag_enums for flag in of_band}
    return flags != {"all_valid"} and "alpha" not in flags


def _needs_gdals_mask(dataset: Any) -> bool:
    """GDAL reads the values again for a mask of nodata, which is worth it only for its tolerance with floats."""
    flags = {flag.name for of_band in dataset.mask_flag_enums for flag in of_band}
    is_exact = all(
        value is None or np.isnan(value) or (value.is_integer() and "int" in kind)
        for value, kind in zip(dataset.nodatavals, dataset.dtypes, strict=True)
    )
    return _is_masked(dataset) and not (flags <= {"nodata", "all_valid"} and is_exact)


def _bits(dataset: Any) -> int:
    """Eight, unless it has fewer."""
    return int(dataset.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8)) if set(dataset.dtypes) == {"uint8"} else 8


def _at_full_depth(values: Array, dataset: Any) -> Array:
    """GDAL gives a picture of fewer than eight bits as it is stored, and Pillow spreads it from 0 to 255."""
    bits = _bits(dataset)
    return values if bits >= 8 else np.rint(values * (255 / (2**bits - 1))).astype(np.uint8)


def _painted(raster: Raster, dataset: Any) -> Raster | None:
    """A band of indices as their colours, with any alpha band after them. None if it has no table of colours."""
    try:
        table = dataset.colormap(1)
    except ValueError:
        return None
    palette = np.array([*(table[index] for index in range(len(table))), (0, 0, 0, 0)], np.uint8)
    indices = raster.values[0].astype(np.int64)
    colours = palette[np.where((indices >= 0) & (indices < len(table)), indices, -1)].transpose(2, 0, 1)
    values = np.concatenate([colours[:3], (raster.values[1:] > 0) * np.uint8(255)])
    valid = (colours[3] > 0) & (True if raster.valid is None else raster.valid[0])
    return Raster(values, np.broadcast_to(valid, values.shape), RGB_BANDS + raster.bands[1:])
