"""Which format a file has, by its first bytes, and which files beside it GDAL would read with it.

Left to itself, GDAL would also open formats that point at other hosts, so it is always told the driver.
"""

import os
from pathlib import Path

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


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def driver_of(path: Path, head: bytes) -> str | None:
    if path.suffix.lower() == ".vrt":
        return "VRT"
    return next((driver for driver, starts in _SIGNATURES.items() if head.startswith(starts)), None)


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


def require_plain_sidecars(path: Path) -> None:
    """GDAL opens overviews and masks with any driver, and wherever an .aux.xml says that they are."""
    for layer in (Path(f"{path}{ending}") for ending in _LAYERS):
        if layer.exists():
            if driver_of(layer, head_of(layer)) != "GTiff":
                raise UnreadableImageError(path, f"{layer.name} beside it is not a TIFF. Remove that file")
            require_plain_sidecars(layer)
    notes = Path(f"{path}.aux.xml")
    if notes.exists() and b"overview_file" in notes.read_bytes().lower():
        raise UnreadableImageError(path, f"{notes.name} names overviews in another place. Remove that entry")
