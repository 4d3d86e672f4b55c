"""Labelled images in a CSV of path and label, as spreadsheets save it."""

import codecs
import csv
import io
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedrs_common import limits
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.folders import is_image
from fedrs_common.imagery.labels.items import SIDES, Item, Listing, nfc
from fedrs_common.names import class_key

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 128 * limits.MIB
MAX_LINES = 2_000_000

_TOO_LARGE = "Keep only its columns of path and label, list fewer images, or put them in class folders."
_PATH_NAMES = ("path", "filepath", "imagepath", "file", "filename", "image", "imagename")
_LABEL_NAMES = ("classname", "labelname", "label", "class", "category")
_ROWS_ABOVE_HEADER = 20


class _Columns(NamedTuple):
    first_row: int
    path: int
    label: int
    side: int | None = None
    width: int = 2


def scan(table: Path) -> Listing:
    rows, columns = _parse(table)
    listing, labels = Listing(), dict[Path, str]()
    for line, row in rows[columns.first_row :]:
        cells = [*row, *[""] * columns.width]
        written, label, where = cells[columns.path], nfc(cells[columns.label]), f"{table}, line {line}"
        if not any(row) or class_key(written) in _PATH_NAMES:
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


def _text(table: Path) -> str:
    content = limits.read_at_most(table, MAX_BYTES, "a table", _TOO_LARGE)
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise InputError(f"{table} is past a table's limit of {MAX_LINES:,} lines. {_TOO_LARGE}")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")  # Excel's plain "CSV" in western Europe.


def _parse(table: Path) -> tuple[list[tuple[int, list[str]]], _Columns]:
    text, complaint = _text(table), "it has no columns named path and label"
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip().strip("\ufeff\u200b\x1a\0") for cell in row]) for row in reader]
        except csv.Error as error:
            complaint = f"line {reader.line_num}: {error}"
            continue
        if columns := _columns([row for _, row in rows[:_ROWS_ABOVE_HEADER]]):
            for line, row in rows[columns.first_row :]:
                if any(
                    "\n" in cell
                    for cell in row[columns.path : columns.path + 1] + row[columns.label : columns.label + 1]
                ):
                    raise InputError(
                        f"{table}, line {line}: a path or label runs over several lines. Is a quote left open?"
                    )
            return rows, columns
    raise InputError(
        f"{table} cannot be used: {complaint}. It needs a row for each image, under the header path,label."
    )


def _columns(rows: Sequence[list[str]]) -> _Columns | None:
    for index, row in enumerate(rows):
        names = [class_key(cell) for cell in row]
        path, label = (
            next((names.index(n) for n in known if n in names), None) for known in (_PATH_NAMES, _LABEL_NAMES)
        )
        if path is not None and label is not None:
            return _Columns(index + 1, path, label, names.index("split") if "split" in names else None, len(row))
        # With no header that we know, only two columns are unambiguous.
        filled = [column for column, cell in enumerate(row) if cell]
        images = [column for column in filled if is_image(Path(row[column]))]
        if len(filled) == 2 and len(images) == 1:
            return _Columns(index, images[0], sum(filled) - images[0], width=max(filled) + 1)
    return None
