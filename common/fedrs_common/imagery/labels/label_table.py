"""Labelled images in a CSV of path and label, as spreadsheets save it."""

import unicodedata
from pathlib import Path
from typing import NamedTuple

from fedrs_common import csv_files
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.folders import is_image
from fedrs_common.imagery.labels.items import SIDES, Item, Listing, nfc
from fedrs_common.names import class_key

SUFFIXES = (".csv", ".tsv")

_NO_HEADER = "It needs a row for each image, under the header path,label."
_TOO_LARGE = "Keep only its columns of path and label, list fewer images, or put them in class folders."
_PATH_NAMES = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename")
_LABEL_NAMES = ("classname", "labelname", "label", "class", "category")


class _Columns(NamedTuple):
    path: int
    label: int
    width: int
    side: int | None = None
    has_header: bool = True


def scan(table: Path) -> Listing:
    rows, columns = _parse(table)
    listing, labels = Listing(), dict[Path, str]()
    for line, row in rows:
        cells = [*row, *[""] * columns.width]
        written, label, where = cells[columns.path], nfc(cells[columns.label]), f"{table}, line {line}"
        if class_key(written) in _PATH_NAMES:
            continue
        if not is_image(Path(written)):
            listing.skipped.append((table, f"line {line} names no image: {' | '.join(row)[:80]}"))
            continue
        if not label or any(row[columns.width :]):
            problem = "has more cells than the header. Quote any that holds the separator" if label else "has no label"
            raise InputError(f"{where}: the row of {written} {problem}.")
        side = SIDES.get(cells[columns.side].lower()) if columns.side is not None else None
        if columns.side is not None and side is None:
            raise InputError(f"{where}: the split is {cells[columns.side]!r}. Write train, test or val.")
        path = _locate(table.parent, written.replace("\\", "/"))
        if not path.is_file():
            listing.skipped.append((path, f"line {line} of {table.name} names it, and it does not exist"))
        elif path not in labels:
            labels[path] = label
            name = path.relative_to(table.parent) if path.is_relative_to(table.parent) else path
            listing.items.append(Item(label, nfc(name.as_posix()), path, side=side))
        elif class_key(labels[path]) != class_key(label):
            raise InputError(f"{where}: {written} is {label!r} here and {labels[path]!r} above. Keep one.")
    listing.items.sort(key=lambda item: Path(item.name))
    return listing


def _locate(folder: Path, written: str) -> Path:
    """macOS stores names decomposed, and a spreadsheet may not."""
    spellings = [folder / written, *(folder / unicodedata.normalize(form, written) for form in ("NFC", "NFD"))]
    return next((path for path in spellings if path.exists()), spellings[0])


def _parse(table: Path) -> tuple[list[csv_files.Row], _Columns]:
    columns, rows = csv_files.read_table(table, _columns, if_no_header=_NO_HEADER, if_too_large=_TOO_LARGE)
    body = rows[1:] if columns.has_header else rows
    for line, cells in body:
        if any("\n" in cells[column] for column in (columns.path, columns.label) if column < len(cells)):
            raise InputError(f"{table}, line {line}: a path or label runs over several lines. Is a quote left open?")
    return body, columns


def _columns(row: list[str]) -> _Columns | None:
    names = [class_key(cell) for cell in row]
    path, label = (next((names.index(n) for n in known if n in names), None) for known in (_PATH_NAMES, _LABEL_NAMES))
    if path is not None and label is not None:
        return _Columns(path, label, len(row), side=names.index("split") if "split" in names else None)
    # With no header that we know, only two columns are unambiguous.
    filled = [column for column, cell in enumerate(row) if cell]
    images = [column for column in filled if is_image(Path(row[column]))]
    if len(filled) == 2 and len(images) == 1:
        return _Columns(images[0], sum(filled) - images[0], max(filled) + 1, has_header=False)
    return None
