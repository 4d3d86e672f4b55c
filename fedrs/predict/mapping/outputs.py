"""The names of a map's files, which of them may be replaced, and putting them in place together."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self
from xml.etree import ElementTree

from PIL import Image

from fedrs.migrations.maps import has_unmarked_preview
from fedrs.predict.mapping import hectares
from fedrs.predict.predictions import begins_with
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.rasters import band_names, opening
from fedrs_common.imagery.rasters.scenes import Files

log = logging.getLogger(__name__)

MARK = "FEDRS_FORMAT"
"""The key by which fedrs knows its own files. Each file that has room for it carries it."""
_LARGEST_NOTES = 2**25


class Outputs(NamedTuple):
    map: Path
    preview: Path
    hectares: Path
    polygons: Path
    attributes: Path
    style: Path

    @classmethod
    def beside(cls, out: Path) -> Self:
        preview, table, polygons, style = map(out.with_suffix, (".png", ".hectares.csv", ".gpkg", ".qml"))
        return cls(out, preview, table, polygons, Path(f"{out}.aux.xml"), style)

    def require_own(self, *, polygons: bool) -> None:
        tags = _tags(self.map)
        _require(self.map, MARK in tags)
        _require(self.preview, _is_preview(self.preview) or has_unmarked_preview(tags))
        require_own_table(self.hectares)
        if polygons:
            _require(self.polygons, _are_polygons(self.polygons))

    @contextmanager
    def drafted(self) -> Iterator["Outputs"]:
        """Yield the same names in a hidden folder. No file leaves it until all are whole."""
        folder = self.map.with_name(f".{self.map.name}.drafts")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            drafts = self.beside(folder / self.map.name)
            yield drafts
            self._take(drafts)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _take(self, drafts: "Outputs") -> None:
        # A GIS writes these two as well. A user's work in them is kept, and is no reason to refuse a map.
        may_go = {self.attributes: _are_attributes(self.attributes), self.style: _is_style(self.style)}
        for path, draft in zip(self, drafts, strict=True):
            if path.exists() and not may_go.get(path, True):
                log.warning(
                    "%s is not from fedrs, and is left as it is. For the map's own, remove it and map again", path
                )
            elif draft.exists():
                storage.sync(draft)
                draft.replace(path)
            elif path in may_go:
                path.unlink(missing_ok=True)
            elif _are_polygons(path):
                log.warning("%s holds the polygons of an earlier map. Give --polygons to replace them", path)
        storage.sync(self.map.parent)


def in_folder(found: Sequence[Files], source: Path, out: Path) -> list[Path]:
    """Return the path of each scene's map. Scenes that would share a name, as a.jpg and a.png, keep their endings."""
    root = source if source.is_dir() else source.parent
    short = [_stem(files, root) for files in found]
    uses = Counter(str(stem).casefold() for stem in short)
    return [
        out / f"{stem if uses[str(stem).casefold()] == 1 else files[0].relative_to(root)}.tif"
        for stem, files in zip(short, found, strict=True)
    ]


def _stem(files: Files, root: Path) -> Path:
    first = files[0].relative_to(root)
    if len(files) > 1 and (band := band_names.in_path(first)):
        folder, before, after = band.scene
        name = "_".join(filter(None, (part.strip("/_-. ") for part in (before, after))))
        return folder / (name or (root / folder).resolve().name)
    return first.with_suffix("")


def require_own_table(path: Path) -> None:
    _require(path, begins_with(path, hectares.HEADER))


def _require(path: Path, is_own: bool) -> None:
    if path.exists() and not is_own:
        raise InputError(f"{path} exists, and is left as it is. Choose another --out.")


def _tags(path: Path) -> dict[str, str]:
    try:
        with opening.opened(path) as existing:
            return dict(existing.dataset.tags())
    except InputError:
        return {}


def _is_preview(path: Path) -> bool:
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as picture:
        return MARK in picture.info
    return False


def _are_polygons(path: Path) -> bool:
    """Whether the file holds a map's polygons, to which no user has added a layer, a field or a style."""
    if not begins_with(path, "SQLite format 3"):
        return False
    import pyogrio

    with suppress(pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError):
        if len(pyogrio.list_layers(path)) == 1:
            info = pyogrio.read_info(path)
            return MARK in (info["layer_metadata"] or {}) and list(info["fields"]) == ["value", "class", "hectares"]
    return False


def _notes(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() and path.stat().st_size < _LARGEST_NOTES else b""


def _is_style(path: Path) -> bool:
    return f"<!-- {MARK} ".encode() in _notes(path)


def _are_attributes(path: Path) -> bool:
    """Whether the file is from fedrs, or holds only the statistics that GDAL leaves when a map is looked at."""
    try:
        root = ElementTree.fromstring(_notes(path))
    except ElementTree.ParseError:
        return False
    keys = [item.get("key", "") for item in root.iter("MDI")]
    parts = {part.tag for part in (*root, *root.iterfind("PAMRasterBand/*"))}
    are_statistics = parts <= {"PAMRasterBand", "Description", "Metadata", "Histograms"} and all(
        key.startswith("STATISTICS_") for key in keys
    )
    return root.tag == "PAMDataset" and (MARK in keys or are_statistics)
