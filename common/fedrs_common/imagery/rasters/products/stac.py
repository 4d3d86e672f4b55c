"""A STAC item whose rasters have been downloaded. No address in it is fetched."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from fedrs_common import nesting
from fedrs_common.imagery.rasters import band_names, dates
from fedrs_common.imagery.rasters.products import sentinel2
from fedrs_common.imagery.rasters.raster import CLOUDS, Band, Product, quality

_RASTERS = (".tif", ".tiff", ".jp2")
_PREVIEWS = {"visual", "overview", "thumbnail"}
_LARGEST_ITEM_BYTES = 2**22
_OFFSET_SINCE_BASELINE, _OFFSET = 4, -0.1
"""Sentinel-2's, for catalogues that give the baseline and no offset."""


def is_metadata(path: Path) -> bool:
    with suppress(OSError):
        if path.suffix.lower() == ".json" and path.is_file() and path.stat().st_size <= _LARGEST_ITEM_BYTES:
            content = path.read_bytes()
            return b'"stac_version"' in content and b'"Feature"' in content
    return False


class Items:
    """The items among some paths, beside them, or one folder up."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.damaged: dict[Path, str] = {}
        self._by_raster: dict[Path, Path] = {}
        folders = {path.parent for path in paths if path.suffix.lower() in _RASTERS}
        nearby = (file for folder in folders | {folder.parent for folder in folders} for file in folder.glob("*.json"))
        for item in filter(is_metadata, [*paths, *sorted(nearby)]):
            try:
                for asset in _assets(nesting.read_json(item)).values():
                    self._by_raster.setdefault(_located(asset["href"], item), item)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                self.damaged[item] = f"it is a damaged STAC item ({error}). Download it again"

    def of(self, raster: Path) -> Path | None:
        return self._by_raster.get(raster)

    def rasters_of(self, item: Path) -> list[Path]:
        return [raster for raster, own in self._by_raster.items() if own == item and raster.suffix.lower() in _RASTERS]


def calibrates(item: Path) -> bool:
    """Whether the item says how its values become reflectance."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return any(band.is_calibrated for bands in read(item).layers.values() for band in bands)
    return False


def read(metadata: Path) -> Product:
    item = nesting.read_json(metadata)
    properties, listed, seen = item["properties"], dict[Path, tuple[Band, ...]](), set[tuple[str, ...]]()
    rasters = {_located(asset["href"], metadata): (key, asset) for key, asset in _assets(item).items()}
    # Catalogues offer one band in several formats, so those that are at hand come first.
    for path, (key, asset) in sorted(rasters.items(), key=lambda entry: not entry[0].exists()):
        if path.suffix.lower() in _RASTERS and not _PREVIEWS & {key, *asset.get("roles", ())}:
            bands = tuple(_bands(key, asset, properties))
            if bands and (labels := tuple(band.label for band in bands)) not in seen:
                listed[path] = bands
                seen.add(labels)
    if any(band.role for bands in listed.values() for band in bands):  # The rest then tell of aerosols and the like.
        listed = {path: bands for path, bands in listed.items() if any(b.role or b.alpha for b in bands)}
    in_order = sorted(listed.items(), key=lambda entry: _order(entry[1][0]))
    layers = {path: bands for path, bands in in_order if path.exists()}
    missing = {
        CLOUDS if b.alpha else b.label: path.name for path, bands in in_order if path not in layers for b in bands
    }
    day = dates.in_text(properties.get("datetime") or properties.get("start_datetime") or "")
    is_alone = metadata.stem in ("item", "stac", metadata.parent.name)
    name = metadata.parent if is_alone else metadata.with_suffix("")
    return Product(metadata, name, "a STAC catalogue", day, layers, missing)


def _assets(item: Any) -> dict[str, Any]:
    """A collection of features has none."""
    return dict(item["assets"]) if item["type"] == "Feature" else {}


def _located(href: str, item: Path) -> Path:
    """An address, or a path to no file in or below the item's folder, stands for the file of that name beside it."""
    parts = urlsplit(href)
    written = PurePosixPath(unquote(parts.path) if parts.scheme else href)
    below = Path(os.path.relpath(item.parent / written, item.parent))
    is_local = parts.scheme in ("", "file") and ".." not in below.parts and (item.parent / below).is_file()
    return item.parent / (below if is_local else written.name)


def _bands(key: str, asset: dict[str, Any], properties: dict[str, Any]) -> Iterator[Band]:
    """STAC 1.1 has one list of bands, 1.0 has one for each extension, and earlier items count into their own."""
    if band_names.is_quality(name := key.removesuffix("-jp2").partition(".")[0]):
        yield quality(name.upper())
        return
    spectral = [properties["eo:bands"][one] if isinstance(one, int) else one for one in asset.get("eo:bands", ())]
    lists = [one for one in (asset.get("bands"), spectral, asset.get("raster:bands")) if one]
    for parts in zip(*lists, strict=True) if lists else [()] * ("data" in asset.get("roles", ())):
        facts = {field.rpartition(":")[2]: value for part in (asset, *parts) for field, value in part.items()}
        yield _band(facts, facts.get("name") or key, key, properties)


def _band(facts: dict[str, Any], name: str, key: str, properties: dict[str, Any]) -> Band:
    if band_names.is_quality(name):
        return quality(name)
    common = facts.get("common_name") or ""
    names = [name, key, common] if common == "rededge" else [common, name, key]  # Several bands are of the red edge.
    is_sentinel_2 = "sentinel-2" in f"{properties.get('platform')} {properties.get('constellation')}".lower()
    roles = [sentinel2.ROLES.get(own.upper()) for own in names if is_sentinel_2]
    role = next(filter(None, [*roles, *map(band_names.role, names)]), "")
    gain, offset, nodata = float(facts.get("scale", 1)), float(facts.get("offset", 0)), facts.get("nodata")
    if role and "scale" not in facts and (baseline := properties.get("s2:processing_baseline")):
        gain, offset, nodata = 1 / sentinel2.STEPS, _OFFSET * (float(baseline) >= _OFFSET_SINCE_BASELINE), 0
    if properties.get("earthsearch:boa_offset_applied"):  # That catalogue lists an offset which its files have lost.
        offset = 0
    role = "nir" if role == "nir08" and not is_sentinel_2 else role
    return Band(name=name, role=role, gain=gain or 1, offset=offset, nodata=None if nodata is None else float(nodata))


def _order(band: Band) -> tuple[object, ...]:
    return bool(band.alpha), band_names.ROLES.index(band.role) if band.role else -1, band_names.order(band.name)
