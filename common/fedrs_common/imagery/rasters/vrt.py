"""A VRT over local files. GDAL is given a checked copy and never the file, so it cannot be made to open a URL."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fedrs_common.imagery.rasters import formats
from fedrs_common.imagery.rasters.raster import UnreadableImageError

_DEEPEST = 8
_CURE = "Convert it to a GeoTIFF with gdal_translate"
_SOURCES = ("sourcefilename", "sourcedataset")
_KINDS = ("vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband")
# Each of these makes GDAL open something that is not a source.
_OTHER_FILES = re.compile("rpctransformer|geoloctransformer|arraysource|verticalshiftgrids|openoptions|group")
_ELSEWHERE = re.compile(r"://|/vsi", re.IGNORECASE)


def checked_copy(path: Path, copies: ExitStack, depth: int = 0) -> str:
    """Return the name of a copy in memory, whose sources are absolute paths of local rasters."""
    from rasterio.io import MemoryFile

    if depth > _DEEPEST:
        raise UnreadableImageError(path, f"it is in a circle of VRTs, or under more than {_DEEPEST}. {_CURE}")
    root = _parsed(path)
    for element in root.iter():
        _require_plain(element, path)
    for element, source in _sources(root, path):
        element.attrib = {"relativeToVRT": "0"}
        is_nested = _driver(source, path) == "VRT"
        element.text = checked_copy(source, copies, depth + 1) if is_nested else str(source)
    copy = copies.enter_context(MemoryFile(ElementTree.tostring(root, "unicode").encode(), ext=".vrt"))
    return str(copy.name)


def sources(path: Path, depth: int = 0) -> list[Path]:
    """Every file that it reads, or none if it is unreadable."""
    try:
        direct = list(dict.fromkeys(source for _, source in _sources(_parsed(path), path)))
    except (UnreadableImageError, OSError):
        return []
    nested = [source for source in direct if source.suffix.lower() == ".vrt" and depth < _DEEPEST]
    return [*direct, *(inner for source in nested for inner in sources(source, depth + 1))]


def rescales(path: Path) -> bool:
    """Whether it changes its sources' values by itself."""
    return any(element.tag.lower().startswith(("scaleratio", "lut")) for element in _parsed(path).iter())


def _parsed(path: Path) -> Element:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UnreadableImageError(path, f"it is not valid XML ({error})") from error
    if root.tag != "VRTDataset":
        raise UnreadableImageError(path, "it is not a VRT of rasters")
    return root


def _require_plain(element: Element, path: Path) -> None:
    """GDAL matches names in any case, and takes an attribute for an element of the same name."""
    tag, attributes = element.tag.lower(), {name.lower(): value for name, value in element.attrib.items()}
    if attributes.get("subclass", _KINDS[0]).lower() not in _KINDS or _OTHER_FILES.fullmatch(tag):
        raise UnreadableImageError(
            path, f"it uses {attributes.get('subclass', element.tag)}, which is not read. {_CURE}"
        )
    is_remark = tag in ("mdi", "description") and not len(element)
    texts = [*attributes.values(), element.tail or "", "" if is_remark or tag in _SOURCES else element.text or ""]
    names_a_file = tag == "subclass" or attributes.keys() & set(_SOURCES) or "overview_file" in str(attributes).lower()
    if names_a_file or (tag in _SOURCES and len(element)) or any(map(_ELSEWHERE.search, texts)):
        raise UnreadableImageError(path, f"its {element.tag} points at something that is no local file. {_CURE}")


def _sources(root: Element, path: Path) -> Iterator[tuple[Element, Path]]:
    for element in root.iter():
        if element.tag.lower() in _SOURCES:
            written = (element.text or "").strip()
            if "://" in written or written.lower().startswith("/vsi"):
                raise UnreadableImageError(path, f"its source {written} is no local file. {_CURE}")
            yield element, (path.resolve().parent / written.replace("\\", "/")).resolve()


def _driver(source: Path, path: Path) -> str:
    if not source.is_file():
        raise UnreadableImageError(path, f"its source {source} is missing")
    head = formats.head_of(source)
    driver = formats.driver_of(source, head)
    # A source is opened with whichever driver claims it, and those of web services look for markup before any NUL.
    has_markup = b"<" in head.partition(b"\0")[0] or "<" in str(source)
    if driver is None or (driver != "VRT" and has_markup):
        raise UnreadableImageError(path, f"its source {source} is not a raster of a known kind. {_CURE}")
    formats.require_plain_sidecars(source)
    return driver
