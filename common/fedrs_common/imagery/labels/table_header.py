"""Where a label table's rows begin, what its columns are called, and which of them names the images."""

from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from fedrs_common.csv_files import Row, Sheet
from fedrs_common.imagery.labels import roles
from fedrs_common.imagery.labels.table_paths import Finder, has_image_suffix

# Where a table has several of a kind, the first here counts.
_PATHS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imagename", "imagefile", "imagefilename", "img"),
    *("imgpath", "imgname", "imageid", "imgid", "fileid", "imagelabel", "chip", "chipid", "tile", "tileid", "patch"),
    *("patchid", "scene", "sceneid", "name", "id"),
)
_LABELS = ("classname", "labelname", "label", "class", "category", "categoryname", "tag")
_SAMPLED = 50


class Layout(NamedTuple):
    header: list[str]
    """Empty if there is none."""
    rows: list[Row]
    path: int


def key(heading: str) -> str:
    return "".join(roles.words(heading))


def columns_named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """In the order of `names`, and then of their plurals."""
    keys = [key(heading) for heading in header]
    plurals = [f"{name[:-1]}ies" if name.endswith("y") else name + "es"[not name.endswith("s") :] for name in names]
    return [column for name in (*names, *plurals) for column, found in enumerate(keys) if found == name]


def path_columns(header: Sequence[str]) -> list[int]:
    return columns_named(header, _PATHS)


def label_columns(header: Sequence[str]) -> list[int]:
    return columns_named(header, _LABELS)


def cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def layout(sheet: Sheet, finder: Finder) -> Layout:
    beginnings = sheet.beginnings()
    for separator, rows in beginnings.items():
        for index, row in enumerate(takewhile(lambda row: not _names_an_image(row), rows)):
            if path_columns(row.cells) and label_columns(row.cells):
                return _below(row.cells, sheet.rows(separator)[index + 1 :], sheet, finder)

    def fit(separator: str) -> tuple[int, int]:
        wide = [row for row in beginnings[separator] if len(row.cells) > 1]
        return sum(map(_names_an_image, wide)), len(wide)

    if not beginnings or not any(fit(separator := max(beginnings, key=fit))):
        raise sheet.refusal()
    rows, beginning = sheet.rows(separator), beginnings[separator]
    first = next((index for index, row in enumerate(beginning) if len(row.cells) > 1 and _names_an_image(row)), None)
    if first is None:
        return _without_suffixes(rows, sheet, finder)
    above = [index for index in range(first) if _width(rows[index]) >= _width(rows[first]) and _filled(rows[index]) > 1]
    if not above:
        return _below([], rows[first:], sheet, finder)
    index = max(above, key=lambda index: (bool(path_columns(rows[index].cells)), _filled(rows[index]), index))
    return _below(rows[index].cells, rows[index + 1 :], sheet, finder)


def _names_an_image(row: Row) -> bool:
    return any(map(has_image_suffix, row.cells))


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _width(row: Row) -> int:
    return max(column for column, text in enumerate(row.cells) if text) + 1


def _without_suffixes(rows: list[Row], sheet: Sheet, finder: Finder) -> Layout:
    """The first row that is as wide as most is the header, unless it looks like the rest."""
    ((usual, _),) = Counter(map(_width, rows[:_SAMPLED])).most_common(1)
    wide = (index for index, row in enumerate(rows[:_SAMPLED]) if _filled(row) > 1 and _width(row) >= usual)
    if (index := next(wide, None)) is None:
        raise sheet.refusal()
    first, rest = rows[index], rows[index + 1 :]
    if path_columns(first.cells) or label_columns(first.cells):
        return _below(first.cells, rest, sheet, finder)
    bare = _below([], rows[index:], sheet, finder)
    repeats = all(any(cell(row, c) == text for row in rest) for c, text in enumerate(first.cells) if c != bare.path)
    return bare if repeats or finder.matches([cell(first, bare.path)]) else Layout(first.cells, rest, bare.path)


def _below(header: list[str], rows: list[Row], sheet: Sheet, finder: Finder) -> Layout:
    """The column of images is known by its cells. Headings only decide between several."""
    sample = rows[:: max(1, len(rows) // _SAMPLED)]
    named, labels = path_columns(header), label_columns(header)
    others = [column for column in range(max((len(row.cells) for row in sample), default=0)) if column not in named]
    columns = named + [column for column in others if column not in labels]
    cells = {column: {cell(row, column) for row in sample} for column in columns}
    for column in columns:
        if any(map(has_image_suffix, cells[column])) and not _is_of_copies(header, column):
            return Layout(header, rows, column)
    # A row number may be the stem of another row's image, so the first named column that finds any counts.
    for column in named:
        if finder.matches(cells[column]):
            return Layout(header, rows, column)
    finds = {column: len(finder.matches(cells[column])) for column in columns}
    if named:
        return Layout(header, rows, next((c for c in columns if finds[c] == len(sample) > 2), named[0]))
    if not any(finds.values()):
        raise sheet.refusal("none of its columns names an image in or below its folder")
    return Layout(header, rows, max(columns, key=finds.__getitem__))


def _is_of_copies(header: Sequence[str], column: int) -> bool:
    words = roles.words(header[column]) if column < len(header) else []
    return any(roles.names_masks(word) or roles.names_thumbnails(word) for word in words) and "image" not in words
