"""The names of a map's files, and putting them in place together."""

import logging
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from fedrs.predict.mapping import styles
from fedrs_common import outputs, storage
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.scenes import Files

log = logging.getLogger(__name__)


class MapFiles(NamedTuple):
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

    def require_free(self, *, polygons: bool) -> None:
        outputs.require_free(self.map, ".tif", ".tiff")
        for path in (self.preview, self.hectares, *([self.polygons] if polygons else [])):
            outputs.require_free(path)

    @contextmanager
    def drafted(self) -> Iterator["MapFiles"]:
        """Yield names in a hidden folder. No file leaves it until all are whole.

        They lead through a link with a plain path, as GDAL's wrappers take a `!` for an archive and need UTF-8.
        """
        folder = self.map.with_name(f".{storage.fingerprint(self.map.name)}.drafts").absolute()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        try:
            with tempfile.TemporaryDirectory(prefix="fedrs-") as scratch:
                (link := Path(scratch, "drafts")).symlink_to(folder)
                yield self.beside(link / "map.tif")
            self._take(self.beside(folder / "map.tif"))
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _take(self, drafts: "MapFiles") -> None:
        self.require_free(polygons=drafts.polygons.exists())
        for path, draft in zip(self[:4], drafts[:4], strict=True):
            if draft.exists():
                outputs.put(draft, path)
            elif path.exists() and not outputs.obstacle(path):
                log.warning("%s holds the polygons of an earlier map. Give --polygons to replace them", path)
        # A GIS writes these two as well. A user's work in them stays, and is no reason to refuse a map.
        for path, draft, digest in (
            (self.attributes, drafts.attributes, styles.digest_of_attributes),
            (self.style, drafts.style, outputs.of_bytes),
        ):
            if why := outputs.obstacle(path, digest):
                log.warning("%s. For the map's own, remove it and map again", why)
            elif draft.exists():
                outputs.put(draft, path, digest)
            else:
                path.unlink(missing_ok=True)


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
    name = scenes.name_of(files)
    return name.relative_to(root) if root in name.parents else Path(name.resolve().name)
