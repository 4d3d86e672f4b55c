"""`fedrs predict` on images: a CSV of path, class and confidence."""

import csv
import logging
from pathlib import Path

from torch import Tensor

from fedrs.output.progress import tracked
from fedrs.predict import resolution
from fedrs.predict.classifier import Classifier
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.labels import folders
from fedrs_common.imagery.rasters import scenes
from fedrs_common.imagery.rasters.scenes import Files

log = logging.getLogger(__name__)

BATCH = 16
_HEADER = "path,class,confidence"


def scenes_at(source: Path) -> list[Files]:
    """One file, or all the scenes under a folder."""
    if not source.is_dir():
        return [(source,)]
    found = scenes.grouped([list(filter(folders.is_image, folders.files_under(source)))])
    for path, reason in found.skipped:
        log.warning("Skipping %s: %s", path, reason)
    if doubt := scenes.loose_bands(found.scenes):
        log.warning("%s", doubt)
    return found.scenes


def write_table(model: Classifier, source: Path, out: Path) -> int:
    """Return how many images were classified."""
    found = scenes_at(source)
    if out.exists() and out.stat().st_size and not _is_table(out):
        raise InputError(
            f"{out} exists and is not a table of predictions, so it is left as it is. Choose another --out."
        )
    resolution.warn_of_other_ground(model, found)
    rows = []
    for start in tracked(range(0, len(found), BATCH), "Classifying"):
        images: dict[Path, Tensor] = {}
        for files in found[start : start + BATCH]:
            try:
                images[files[0]] = model.read(*files)
            except UnreadableImageError as error:
                if files[0] == source:
                    raise
                log.warning("Skipping an image: %s", error)
        if images:
            for file, index, confidence in zip(images, *model.classify(list(images.values())), strict=True):
                rows.append((as_text(str(file)), as_text(model.classes[index]), f"{confidence:.4f}"))
    if not rows:
        raise InputError(f"{source} holds no image that can be read.")
    with storage.replacing(out) as draft, draft.open("w", encoding="utf-8", errors="replace", newline="") as table:
        csv.writer(table).writerows([_HEADER.split(","), *rows])
    return len(rows)


def _is_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER.encode()


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell
