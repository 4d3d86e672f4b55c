"""Which format a file has, by its first bytes, and which files beside it GDAL would read with it.

Left to itself, GDAL would also open formats that point at other hosts, so it is always told the driver.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedrs_common.imagery.rasters.raster import UnreadableImageError

PICTURES = ("JPEG", "PNG", "WEBP", "BMP")
_SIGNATURES = {
    "GTiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "PNG": (b"\x89PNG\r\n\x1a\n\0",),
    "JP2OpenJPEG": (b"\0\0\0\x0cjP", b"\xffO\xffQ\0"),
    "JPEG": (b"\xff\xd8\xff",),
    "WEBP": (b"RIFF",),
    "BMP": (b"BM",),
}
_HEAD_BYTES = 1024
_LAYERS = (".ovr", ".OVR", ".msk", ".MSK")
_ERDAS = b"EHFA_HEADER_TAG"
"""GDAL opens an .aux file only if it begins so."""


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def driver_of(path: Path, head: bytes) -> str | None:
    if path.suffix.lower() == ".vrt":
        return "VRT"
    return next((driver for driver, starts in _SIGNATURES.items() if head.startswith(starts)), None)


def is_lossy(dataset: Any) -> bool:
    """Whether an open raster has eight bits, and was compressed with loss."""
    said = [
        dataset.get_tag_item(name, "IMAGE_STRUCTURE") or "" for name in ("COMPRESSION", "COMPRESSION_REVERSIBILITY")
    ]
    return set(dataset.dtypes) == {"uint8"} and (
        dataset.driver == "JPEG" or said[0].endswith("JPEG") or said[1] == "LOSSY"
    )


def located(path: Path) -> Path:
    """A link's target, unless the link has sidecars of its own."""
    return path.resolve() if path.is_symlink() and not _beside(path) else path.absolute()


def sidecars(path: Path) -> list[Path]:
    """The files that can give it a place, a mask or tags."""
    return _beside(located(path))


def _beside(path: Path) -> list[Path]:
    stem, suffix = os.fspath(path).removesuffix(path.suffix), path.suffix.lower()
    placing = (f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld", ".tab", ".prj", ".rpb", "_rpc.txt")
    names = [stem + spelled for ending in placing for spelled in (ending, ending.upper())]
    names += [f"{path}{ending}" for ending in (".aux.xml", ".msk", ".MSK")]
    return [Path(name) for name in names if os.access(name, os.F_OK)]


def companions(path: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file of overviews or masks that GDAL would open with this one, and the driver that it must have."""
    for layer in (Path(f"{path}{ending}") for ending in _LAYERS):
        if layer.exists():
            if driver_of(layer, head_of(layer)) != "GTiff":
                raise UnreadableImageError(path, f"{layer.name} beside it is not a TIFF. Remove that file")
            yield layer, "GTiff"
    for pyramid in (Path(f"{start}{ending}") for start in (path, path.with_suffix("")) for ending in (".aux", ".AUX")):
        if (
            path.suffix.lower() != ".aux"
            and pyramid.is_file()
            and (head := head_of(pyramid)).upper().startswith(_ERDAS)
        ):
            if not head.startswith(b"\0", len(_ERDAS)):
                raise UnreadableImageError(path, f"{pyramid.name} beside it is not ERDAS's. Remove that file")
            yield pyramid, "HFA"
