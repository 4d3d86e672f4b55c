"""The names of bands: as files describe them, as users ask for them, and in the names of files that hold one each."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_WORDS = ["red", "green", "blue", "nir", "coastal", "rededge", "swir", "tir", "pan", "vv", "vh", "hh", "hv"]
_QUALITY = ("scl", "qa_pixel", "qa60", "fmask")
_LETTERS = {"r": "red", "g": "green", "b": "blue", "n": "nir", "re": "rededge"}
_IN_A_NAME = re.compile(
    r"(?:(?<=_)(?:s[rt2]_(?=b)|s1_(?=[vh])))?"  # Landsat's SR_ and ST_, and S1_ and S2_ for the two Sentinels.
    rf"((?<![a-z0-9])(?:(?:b|band[ _-]?)\d{{1,3}}a?|{'|'.join(_QUALITY)}|(?:red[_-]edge|{'|'.join(_WORDS)})\d{{0,2}})"
    rf"|(?<=\d)(?-i:B)\d[\da]|(?<=[_-])(?:{'|'.join(_LETTERS)})$)"
    r"(?:[_-]\d+m)?(?![a-z0-9])",
    re.IGNORECASE,
)
ROLES = (
    *("coastal", "blue", "green", "yellow", "red", "rededge", "rededge1", "rededge2", "rededge3"),
    *("nir", "nir08", "nir09", "cirrus", "swir16", "swir22", "lwir"),
)
"""What bands measure, from the shortest wavelength up, by the common names of STAC."""
_OTHER_NAMES = {"swir1": "swir16", "swir2": "swir22", "lwir11": "lwir", "thermal": "lwir"}
_OTHER_NAMES |= {"rededge071": "rededge1", "rededge075": "rededge2", "rededge078": "rededge3"}
_RESOLUTION = re.compile(r"R\d+m")
_SENTINEL_1_NUMBER = re.compile(r"(?<=[0-9a-f]{6})-00\d$")


def key(name: str) -> str:
    """Equal for B04, b4 and "Band 4"."""
    plain = re.sub(r"[\s_-]", "", name.casefold())
    return re.sub(r"^(?:band|b)0*(?=\d)", "b", _LETTERS.get(plain, plain))


def role(name: str) -> str | None:
    """Return what a band of this name measures, if the name alone says so."""
    return plain if (plain := _OTHER_NAMES.get(key(name), key(name))) in ROLES else None


def is_quality(name: str) -> bool:
    return key(name) in map(key, _QUALITY)


def order(name: str) -> tuple[int, int, str]:
    """Numbered bands by number, with 8A after 8. Then red, green, blue and the other words, and a quality layer."""
    if is_quality(name):
        return len(_WORDS), 0, key(name)
    word, number, rest = re.split(r"(\d+|$)", key(name), maxsplit=1)
    return _WORDS.index(word) if word in _WORDS else -1, int(number or 0), rest


def colours(names: Sequence[str]) -> list[int] | None:
    """The places of red, green and blue, if the names tell. B4 alone does not: it is red, or else near infrared."""
    keys = [key(name) for name in names]
    is_sentinel_2 = "b8a" in keys or {"B02", "B03", "B04", "B08"} <= set(names)
    is_landsat_8 = {"b10", "b11"} & set(keys) and len(keys) <= 13
    for wanted in [("red", "green", "blue"), *([("b4", "b3", "b2")] if is_sentinel_2 or is_landsat_8 else [])]:
        if all(keys.count(band) == 1 for band in wanted):
            return [keys.index(band) for band in wanted]
    return None


class BandFile(NamedTuple):
    band: str
    scene: tuple[Path, str, str]
    """The folder, and the name before and after the band's. It is the same for the scene's other bands."""


def in_path(path: Path) -> BandFile | None:
    """For scene_B04.tif, B04/scene.tif, and Sentinel-2's R10m/scene_B04_10m.jp2."""
    stem, of_folder = _SENTINEL_1_NUMBER.sub("", path.stem), _IN_A_NAME.fullmatch(path.parent.name)
    if found := list(_IN_A_NAME.finditer(stem)):
        last = found[-1]
        is_sorted = _RESOLUTION.fullmatch(path.parent.name) or (of_folder and key(of_folder[1]) == key(last[1]))
        folder = path.parent.parent if is_sorted else path.parent
        return BandFile(last[1], (folder, stem[: last.start()], stem[last.end() :]))
    return BandFile(of_folder[1], (path.parent.parent, f"{stem}/", "")) if of_folder else None


def scene_of(path: Path) -> object:
    """Return what the files of one scene's bands have in common."""
    return found.scene if (found := in_path(path)) else path


def folder_of(path: Path) -> Path:
    """Return the folder of a file's scene, which is further up if each resolution has its own."""
    return path.parent.parent if _RESOLUTION.fullmatch(path.parent.name) else path.parent
