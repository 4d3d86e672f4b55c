"""A VRT over local files. GDAL is given a checked copy and never the file, so it cannot be made to open a URL."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fedrs_common import nesting
from fedrs_common.imagery.rasters import files, formats
from fedrs_common.imagery.rasters.raster import UnreadableImageError

log = logging.getLogger(__name__)

_DEEPEST = 8
_MOST_REPEATS = 10_000
"""GDAL follows every way to a source, and VRTs that each name the next many times multiply those ways."""
_CURE = "Convert it to a GeoTIFF with gdal_translate"
_SOURCES = ("sourcefilename", "sourcedataset")
_KINDS = ("vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband")
# Each of these makes GDAL open something that is not a source.
_OTHER_FILES = re.compile("rpctransformer|geoloctransformer|arraysource|verticalshiftgrids|openoptions|group")
_ELSEWHERE = re.compile(r"://|/vsi", re.IGNORECASE)


class _Checked(NamedTuple):
    name: str
    """What GDAL is to open: a raster's absolute path, or the name of a VRT's copy in memory."""
    calibrations: set[tuple[float, float]]
    """The scale and offset of each band."""
    height: int = 0
    """How many VRTs lie on the longest way from it to a raster, with itself."""
    reads: int = 1
    """How many sources GDAL may visit for one of its bands."""


def checked_copy(path: Path, copies: ExitStack) -> str:
    """Return the name of a copy in memory, whose sources are absolute paths of local rasters or such copies."""
    tree = _Tree(copies)
    root = _parsed(path)
    rescales = any(element.tag.lower().startswith(("scaleratio", "lut")) for element in root.iter())
    copy = tree.copied(root, path, 0)
    # A VRT gives its sources' stored values under its own scale and offset.
    unlike = (source for source, checked in tree.sources.items() if not checked.calibrations & copy.calibrations)
    if not rescales and (source := next(unlike, None)):
        log.warning(
            "%s declares another scale or offset than %s, which reads its values as stored. "
            "Convert the sources with gdal_translate -unscale",
            source,
            path,
        )
    return copy.name


class _Tree:
    """The files under one VRT. Each is checked once, however often it is named."""

    def __init__(self, copies: ExitStack) -> None:
        self.sources: dict[Path, _Checked] = {}
        self._copies = copies
        self._mentions = 0

    def copied(self, root: Element, path: Path, depth: int) -> _Checked:
        from rasterio.io import MemoryFile

        for element in root.iter():
            _require_plain(element, path)
        named = {element: self._checked(source, path, depth + 1) for element, source in _sources(root, path)}
        for element, source in named.items():
            element.attrib, element.text = {"relativeToVRT": "0"}, source.name
        self._mentions += len(named)
        reads = max((sum(named[e].reads for e in band.iter() if e in named) for band in root), default=0)
        if reads > self._mentions + _MOST_REPEATS:
            raise UnreadableImageError(
                path,
                f"its VRTs name each other so often that a band is past the limit of {_MOST_REPEATS:,} "
                f"repeated sources. {_CURE}",
            )
        copy = self._copies.enter_context(MemoryFile(ElementTree.tostring(root, "unicode").encode(), ext=".vrt"))
        height = 1 + max((source.height for source in named.values()), default=0)
        return _Checked(copy.name, _calibrations(files.dataset(path, "VRT", copy.name)), height, max(reads, 1))

    def _checked(self, source: Path, named_by: Path, depth: int) -> _Checked:
        if source not in self.sources:
            driver = _driver(source, named_by)
            if driver != "VRT":
                files.require_plain_companions(source)
                self.sources[source] = _Checked(str(source), _calibrations(files.dataset(source, driver)))
            elif depth <= _DEEPEST:
                self.sources[source] = self.copied(_parsed(source), source, depth)
        if source not in self.sources or depth + self.sources[source].height > _DEEPEST + 1:
            raise UnreadableImageError(source, f"it is in a circle of VRTs, or under more than {_DEEPEST}. {_CURE}")
        return self.sources[source]


def _calibrations(dataset: Any) -> set[tuple[float, float]]:
    with dataset:
        return set(zip(dataset.scales, dataset.offsets, strict=True))


def sources(path: Path) -> list[Path]:
    """Return every file that it reads, once each, or none if it is unreadable."""
    found: dict[Path, None] = {}
    level = [path]
    for _ in range(_DEEPEST + 1):
        new: dict[Path, None] = {}
        for mosaic in level:
            with suppress(UnreadableImageError, OSError):
                new |= {source: None for _, source in _sources(_parsed(mosaic), mosaic) if source not in found}
        found |= new
        level = [source for source in new if source.suffix.lower() == ".vrt"]
    return list(found)


def _parsed(path: Path) -> Element:
    try:
        root = nesting.read_xml(path)
    except ValueError as error:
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
    return driver
