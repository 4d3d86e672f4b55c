"""A product of Landsat 4 to 9 in Collection 2, of Level-2 or Level-1."""

import math
import re
from pathlib import Path

from fedrs_common import nesting
from fedrs_common.imagery.rasters import dates
from fedrs_common.imagery.rasters.raster import CLOUDS, Band, Product, quality

_ID = re.compile(r"L(?:T0[45]|E07|[CO]0[89])_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_02_(?:T1|T2|RT)")
_METADATA = ("_MTL.xml", "_MTL.txt", "_MTL.json")
_DELIVERED = re.compile(r"(_(S[RT]_\w+|B\d+(_VCID_\d)?|QA_[A-Z]+|[SV][AZ]A|thumb_\w+))\.\w+|\.jpe?g", re.IGNORECASE)
_BEFORE_LANDSAT_8 = {1: "blue", 2: "green", 3: "red", 4: "nir", 5: "swir16", 6: "lwir", 7: "swir22"}
_SINCE_LANDSAT_8 = {1: "coastal", 2: "blue", 3: "green", 4: "red", 5: "nir", 6: "swir16", 7: "swir22"}
_SINCE_LANDSAT_8 |= {9: "cirrus", 10: "lwir"}


def is_metadata(path: Path) -> bool:
    return path.name.endswith(_METADATA) and bool(_ID.match(path.name))


def metadata_of(raster: Path) -> Path | None:
    if not ((found := _ID.match(raster.name)) and _DELIVERED.fullmatch(raster.name, found.end())):
        return None
    forms = [raster.with_name(found[0] + ending) for ending in _METADATA]
    return next(filter(Path.exists, forms), forms[0])


def read(metadata: Path) -> Product:
    """A Level-2 file repeats the keys of its Level-1 source with other values, so each is taken from its group."""
    groups, identifier = _groups(metadata), metadata.name.rpartition("_MTL")[0]
    contents, image = groups["PRODUCT_CONTENTS"], groups["IMAGE_ATTRIBUTES"]
    mission, level = int(identifier[3]), int(identifier[6])
    factors = groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS" if level == 2 else "LEVEL1_RADIOMETRIC_RESCALING"]
    sun = 1.0 if level == 2 else math.sin(math.radians(float(image["SUN_ELEVATION"])))
    listed: dict[str, Band] = {}
    for number, role in (_SINCE_LANDSAT_8 if mission >= 8 else _BEFORE_LANDSAT_8).items():
        if file := contents.get(f"FILE_NAME_BAND_ST_B{number}"):
            kelvins = groups["LEVEL2_SURFACE_TEMPERATURE_PARAMETERS"]
            gain, offset = (float(kelvins[f"TEMPERATURE_{term}_BAND_ST_B{number}"]) for term in ("MULT", "ADD"))
        elif role != "lwir" and (file := contents.get(f"FILE_NAME_BAND_{number}")):
            gain, offset = (float(factors[f"REFLECTANCE_{term}_BAND_{number}"]) / sun for term in ("MULT", "ADD"))
        else:
            continue
        listed[file] = Band(name=f"B{number}", role=role, gain=gain, offset=offset, nodata=0)
    listed[contents["FILE_NAME_QUALITY_L1_PIXEL"]] = quality("QA_PIXEL")
    at_hand = {path.name.upper(): path for path in metadata.parent.glob(f"{identifier}_*")}
    layers: dict[Path, tuple[Band, ...]] = {at_hand[f.upper()]: (b,) for f, b in listed.items() if f.upper() in at_hand}
    missing = {band.role or CLOUDS: file for file, band in listed.items() if file.upper() not in at_hand}
    name = metadata.parent if metadata.parent.name == identifier else metadata.with_name(identifier)
    day = dates.in_text(image["DATE_ACQUIRED"])
    return Product(metadata, name, f"Landsat {mission} Level-{level}", day, layers, missing)


def _groups(metadata: Path) -> dict[str, dict[str, str]]:
    if metadata.suffix == ".xml":
        return {group.tag: {key.tag: key.text or "" for key in group} for group in nesting.read_xml(metadata)}
    if metadata.suffix == ".json":
        return dict(nesting.read_json(metadata)["LANDSAT_METADATA_FILE"])
    groups, group = dict[str, dict[str, str]](), dict[str, str]()
    for line in nesting.content(metadata).decode().splitlines():
        key, _, value = (part.strip(' \t"') for part in line.partition("="))
        if key == "GROUP":
            group = groups.setdefault(value, {})
        else:
            group[key] = value
    return groups
