"""The names of bands: as files describe them, as users ask for them, and in the names of files that hold one each."""

import re
from pathlib import Path
from typing import NamedTuple

_WORDS = ["red", "green", "blue", "nir", "coastal", "rededge", "swir", "tir", "pan", "vv", "vh", "hh", "hv"]
_IN_A_NAME = re.compile(
    rf"(?<![a-z0-9])((?:b|band[ _-]?)\d{{1,3}}a?|(?:{'|'.join(_WORDS)})\d{{0,2}})(?:[_-]\d+m)?(?![a-z0-9])",
    re.IGNORECASE,
)


def key(name: str) -> str:
    """Equal for B04, b4 and "Band 4"."""
    plain = re.sub(r"[\s_-]", "", name.casefold())
    return re.sub(r"^(?:band|b)0*(?=\d)", "b", plain)


def order(name: str) -> tuple[int, int, str]:
    """Numbered bands by number, with 8A after 8. Then red, green, blue and the other words."""
    word, number, rest = re.split(r"(\d+|$)", key(name), maxsplit=1)
    return _WORDS.index(word) if word in _WORDS else -1, int(number or 0), rest


class BandFile(NamedTuple):
    band: str
    scene: tuple[Path, str, str]
    """The folder, and the name before and after the band's. It is the same for the scene's other bands."""


def in_path(path: Path) -> BandFile | None:
    """For scene_B04.tif, and for B04/scene.tif."""
    if found := list(_IN_A_NAME.finditer(path.stem)):
        last = found[-1]
        return BandFile(last[1], (path.parent, path.stem[: last.start()], path.stem[last.end() :]))
    if whole := _IN_A_NAME.fullmatch(path.parent.name):
        return BandFile(whole[1], (path.parent.parent, f"{path.stem}/", ""))
    return None
