"""`fedrs predict` on images: a CSV of path, class and confidence."""

import csv
import logging
from pathlib import Path

from torch import Tensor

from fedrs.output.progress import tracked
from fedrs.predict.classifier import Classifier
from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.decoding import UnreadableImageError
from fedrs_common.imagery.labels import folders

log = logging.getLogger(__name__)

BATCH = 16
_HEADER = "path,class,confidence"


def write_table(model: Classifier, source: Path, out: Path) -> int:
    """Return how many images were classified."""
    files = list(filter(folders.is_image, folders.files_under(source))) if source.is_dir() else [source]
    if out.exists() and out.stat().st_size and not _is_table(out):
        raise InputError(
            f"{out} exists and is not a table of predictions, so it is left as it is. Choose another --out."
        )
    rows = []
    for start in tracked(range(0, len(files), BATCH), "Classifying"):
        images: dict[Path, Tensor] = {}
        for file in files[start : start + BATCH]:
            try:
                images[file] = model.read(file)
            except UnreadableImageError as error:
                if file == source:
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
