"""Labelled images in a table, as spreadsheets, competitions and labelling tools write it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedrs_common import csv_files
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import roles, table_header, tags
from fedrs_common.imagery.labels.items import Item, Listing, Side, Unlabelled, nfc
from fedrs_common.imagery.labels.table_columns import Columns
from fedrs_common.imagery.labels.table_paths import AmbiguousPathError, Finder, has_image_suffix
from fedrs_common.names import class_key

SUFFIXES = (".csv", ".tsv")

_EXPECTED = "It needs a row for each image, under the header path,label."
_TOO_LARGE = "Keep only its columns of path and label, list fewer images, or put them in class folders."


class MissingLabelError(InputError):
    """Under `multilabel`, the row would be an image that shows none of the classes."""


class Entry(NamedTuple):
    """A row that names an image."""

    line: int
    written: str
    file: str | None
    """The image's path from the table's folder, or None if it was not found."""
    labels: tuple[str, ...]
    """One for each cell that gives any."""
    tags: tuple[str, ...]
    """The same, with any that hold several taken apart."""
    side: Side | None


class _Layout(NamedTuple):
    header: list[str]
    """It is empty if the table has none."""
    rows: list[csv_files.Row]
    path: int


@dataclass
class Table:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[tuple[Path, str]] = field(default_factory=list)


def read(table: Path, encoding: str, class_keys: Collection[str] = (), *, multilabel: bool = False) -> Table:
    """Return the rows, however many tags each has. An image may have several rows."""
    finder, found = Finder(table.parent), Table()
    layout = _layout(table, encoding, finder)
    files = _files(table, layout, finder)
    rows = _naming_images(table, layout, files, found)
    if not rows:
        return found
    columns = Columns(table, layout.header, rows, layout.path)
    (labels, heading), sides = columns.labels(), columns.sides()
    distinct = set(labels)
    for row, own in zip(rows, labels, strict=True) if any("\n" in "".join(own) for own in distinct) else ():
        if "\n" in "".join(own):
            raise _open_quote(table, row)
    names = {label for own in distinct for label in own}
    given = {(row.cells[layout.path], label) for row, own in zip(rows, labels, strict=True) for label in own}
    try:
        # The heading of a one-hot column is one tag, whatever it looks like.
        parts = (
            {name: (name,) for name in names}
            if heading is None
            else tags.in_cells(
                names,
                class_keys,
                multilabel=multilabel,
                headed_tags=heading.endswith("tags"),
                cell_for_each=len(dict(given)) < len(given),
            )
        )
    except tags.AmbiguousTagsError as error:
        line = next(row.line for row, own in zip(rows, labels, strict=True) if str(error) in own)
        raise InputError(
            f"{table}, line {line}: {quoted(str(error))} may be one tag or several. List every class in "
            "data.classes, or part tags with semicolons."
        ) from None
    split = {own: tuple({class_key(tag): tag for label in own for tag in parts[label]}.values()) for own in distinct}
    for row, own, side in zip(rows, labels, sides, strict=True):
        written = row.cells[layout.path]
        if side is None and columns.is_split:
            found.skipped.append((table, f"line {row.line} puts {written} on no side of the split"))
        else:
            found.entries.append(Entry(row.line, written, files.get(written), own, split[own], side))
    found.skipped += [(table, reason) for reason in columns.unused]
    return found


def _layout(table: Path, encoding: str, finder: Finder) -> _Layout:
    first, rows = csv_files.read_table(
        table,
        encoding,
        known_headings=table_header.known_headings,
        is_record=lambda cells: any(map(has_image_suffix, cells)),
        if_unusable=_EXPECTED,
        if_too_large=_TOO_LARGE,
    )
    header = first.cells if first else []
    if (path := table_header.image_column(header, rows or ([first] if first else []), finder)) is None:
        raise InputError(
            f"{table} cannot be used: none of its columns names an image in or below its folder. {_EXPECTED}"
        )
    # Where paths have no suffix, only the disk tells the first record from a header in words of the user's own.
    if first and not table_header.known_headings(header) and finder.matches([first.cell(path)]):
        return _Layout([], [first, *rows], path)
    return _Layout(header, rows, path)


def _open_quote(table: Path, row: csv_files.Row) -> InputError:
    return InputError(f"{table}, line {row.line}: a path or label runs over several lines. Is a quote left open?")


def _files(table: Path, layout: _Layout, finder: Finder) -> dict[str, str]:
    try:
        return finder.files(row.cell(layout.path) for row in layout.rows)
    except AmbiguousPathError as error:
        line = next(row.line for row in layout.rows if row.cell(layout.path) == error.written)
        raise InputError(f"{table}, line {line}: {error}") from None


def _naming_images(table: Path, layout: _Layout, files: Collection[str], found: Table) -> list[csv_files.Row]:
    rows = []
    for row in layout.rows:
        written = row.cell(layout.path)
        if "\n" in written:
            raise _open_quote(table, row)
        if written in files or has_image_suffix(written):
            if layout.header and any(row.cells[len(layout.header) :]):
                raise InputError(
                    f"{table}, line {row.line}: the row of {written} has more cells than the header. Quote any that "
                    "holds the separator, such as a list of tags."
                )
            rows.append(row)
        elif row.cells != layout.header and not table_header.path_columns([written]):
            found.skipped.append((table, f"line {row.line} names no image: {' | '.join(row.cells)[:80]}"))
    return rows


def scan(table: Path, encoding: str, class_keys: Collection[str], *, is_unfinished: bool = False) -> Listing:
    found, folder = read(table, encoding, class_keys), table.parent
    _refuse_other_kinds(table, found.entries)
    listing, first = Listing(skipped=found.skipped), dict[str, Entry]()
    names = {entry.tags[0] for entry in found.entries if entry.tags}
    unlabelled = {name for name in names if roles.names_no_label(name) and class_key(name) not in class_keys}
    for entry in found.entries:
        # A competition keeps the labels of its test side to itself.
        if not entry.tags and entry.side in (None, "train") and not is_unfinished:
            raise MissingLabelError(f"{table}, line {entry.line}: the row of {entry.written} has no label.")
        if entry.file is None:
            reason = f"line {entry.line} of {table.name} names it, and it does not exist"
            listing.skipped.append((folder / entry.written.replace("\\", "/"), reason))
        elif not entry.tags or entry.tags[0] in unlabelled:
            said = f": it says {quoted(entry.tags[0])}. {roles.UNLESS_LISTED}" if entry.tags else ""
            reason = f"line {entry.line} of {table.name} gives it no label{said}"
            listing.skipped.append(Unlabelled(folder / entry.file, reason))
        elif (earlier := first.setdefault(entry.file, entry)) is not entry:
            _check_repeat(table, earlier, entry)
    # With no labels on the other side, something must still be held out.
    is_split = {entry.side for entry in first.values()} != {"train"} or all(e.side == "train" for e in found.entries)
    listing.items = [
        Item(entry.tags[0], nfc(file), folder / file, side=entry.side if is_split else None)
        for file, entry in first.items()
    ]
    # As paths sort, part by part.
    listing.items.sort(key=lambda item: item.name[:1] + item.name[1:].replace("/", "\0"))
    return listing


def refuse_masks(table: Path, entries: Collection[Entry]) -> None:
    labelled = [entry for entry in entries if entry.labels]
    if labelled and all(has_image_suffix(entry.labels[0]) for entry in labelled):
        raise roles.OtherTaskError(
            f"{table} is a segmentation set, with {len(labelled)} pairs of image and mask, such as "
            f"{labelled[0].written} and {labelled[0].labels[0]}.",
            "segment",
        )


def _refuse_other_kinds(table: Path, entries: Collection[Entry]) -> None:
    refuse_masks(table, entries)
    if several := [entry for entry in entries if len(entry.tags) > 1]:
        entry = several[0]
        problem = (
            f"{table} is multi-label: {len(several)} of its {len(entries)} rows have several tags. Line {entry.line} "
            f"gives {entry.written} {', '.join(map(repr, entry.tags))}."
        )
        if len(entry.labels) > 1:
            raise roles.OtherTaskError(problem, "multilabel", "Or keep one tag in each row.")
        otherwise = f"If {quoted(entry.labels[0])} is one class, list all in data.classes."
        raise roles.DoubtfulLabelsError(problem, "multilabel", otherwise)


def _check_repeat(table: Path, earlier: Entry, entry: Entry) -> None:
    where = f"{table}, line {entry.line}: {entry.written} is"
    if entry.tags != earlier.tags and class_key(entry.tags[0]) != class_key(earlier.tags[0]):
        problem = (
            f"{where} {quoted(entry.tags[0])} here and {quoted(earlier.tags[0])} above, as in a multi-label table."
        )
        raise roles.OtherTaskError(problem, "multilabel", "Or keep one.")
    if entry.side != earlier.side:
        raise InputError(f"{where} on the {entry.side} side here and on the {earlier.side} side above. Keep one.")
