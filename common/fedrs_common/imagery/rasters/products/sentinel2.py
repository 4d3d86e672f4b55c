"""A Sentinel-2 SAFE folder, of Level-2A or Level-1C."""

import re
from pathlib import Path

from fedrs_common import nesting
from fedrs_common.imagery.rasters import dates
from fedrs_common.imagery.rasters.raster import CLOUDS, Band, Product, quality

ROLES = {
    "B01": "coastal",
    "B02": "blue",
    "B03": "green",
    "B04": "red",
    "B05": "rededge1",
    "B06": "rededge2",
    "B07": "rededge3",
    "B08": "nir",
    "B8A": "nir08",
    "B09": "nir09",
    "B10": "cirrus",
    "B11": "swir16",
    "B12": "swir22",
}
"""In the order of the metadata's `band_id`."""
STEPS = 10_000
"""The stored steps in a reflectance of one, unless the metadata says otherwise."""

_LEVEL_2A, _LEVEL_1C = "MTD_MSIL2A.xml", "MTD_MSIL1C.xml"
_METRES = {"B01": 60, "B02": 10, "B03": 10, "B04": 10, "B08": 10, "B09": 60}
"""The pixels at which bands are measured, where they are not of 20 m."""
_LAYER = re.compile(r"(.+)_(B\d[\dA]|SCL)(?:_(\d+)m)?\.(?i:jp2|tiff?)")
_CLASSI = tuple(quality(f"MSK_CLASSI_{name}") for name in ("OPAQUE", "CIRRUS", "SNOW"))


def is_metadata(path: Path) -> bool:
    return path.name in (_LEVEL_2A, _LEVEL_1C)


def metadata_of(raster: Path) -> Path | None:
    if "GRANULE" in raster.parts[-5:-3] and {"IMG_DATA", "QI_DATA"} & set(raster.parts[-3:-1]):
        root = next(folder for folder in raster.parents if folder.name == "GRANULE").parent
    elif raster.name.endswith("-ql.jpg") and (raster.parent / "GRANULE").is_dir():
        root = raster.parent
    elif raster.parts[-2:-1] == ("HTML",) and (raster.parent.parent / "GRANULE").is_dir():
        root = raster.parent.parent
    else:
        return None
    return root / (_LEVEL_1C if (root / _LEVEL_1C).exists() or "MSIL1C" in root.name else _LEVEL_2A)


def read(metadata: Path) -> Product:
    is_2a, root = metadata.name == _LEVEL_2A, metadata.parent
    texts = {(e.tag.rpartition("}")[2], e.get("band_id")): e.text for e in nesting.read_xml(metadata).iter()}
    steps = float(texts.get(("BOA_QUANTIFICATION_VALUE" if is_2a else "QUANTIFICATION_VALUE", None)) or STEPS)
    offset = "BOA_ADD_OFFSET" if is_2a else "RADIO_ADD_OFFSET"
    prefix, finest = _finest_files(root)
    layers, missing = dict[Path, tuple[Band, ...]](), dict[str, str]()
    for place, (name, role) in enumerate(ROLES.items()):
        added = float(texts.get((offset, str(place))) or texts.get((offset, None)) or 0)
        if name in finest:
            layers[finest[name]] = (Band(name=name, role=role, gain=1 / steps, offset=added / steps, nodata=0),)
        elif not (is_2a and name == "B10"):
            missing[role] = f"{prefix}_{name}{f'_{_METRES.get(name, 20)}m' * is_2a}.jp2"
    if flags := finest.get("SCL") if is_2a else next(root.glob("GRANULE/*/QI_DATA/MSK_CLASSI_B00.jp2"), None):
        layers[flags] = (quality("SCL"),) if is_2a else _CLASSI
    else:
        missing[CLOUDS] = f"{prefix}_SCL_20m.jp2" if is_2a else "MSK_CLASSI_B00.jp2"
    day = dates.in_text(texts.get(("PRODUCT_START_TIME", None)) or prefix)
    stem = root.parent / root.name.removesuffix(".SAFE")
    return Product(metadata, stem, f"Sentinel-2 Level-{'2A' if is_2a else '1C'}", day, layers, missing)


def _finest_files(root: Path) -> tuple[str, dict[str, Path]]:
    """Return what the names of the files begin with, and the file of each band.

    A coarser copy stands in for a band only if all files of the band's own resolution were left out.
    """
    paths = sorted(root.glob("GRANULE/*/IMG_DATA/**/[!.]*"), reverse=True)
    named = {path: found.groups("0") for path in paths if (found := _LAYER.fullmatch(path.name))}
    prefixes, resolutions = {parts[0] for parts in named.values()}, {int(parts[2]) for parts in named.values()}
    if len(prefixes) > 1:
        raise ValueError(f"its folder holds {' and '.join(sorted(prefixes))}, and a product is of one tile")
    return min(prefixes, default="*"), {
        band: path  # R10m comes last, and so wins.
        for path, (_, band, metres) in named.items()
        if int(metres) <= (own := _METRES.get(band, 20)) or own not in resolutions
    }
