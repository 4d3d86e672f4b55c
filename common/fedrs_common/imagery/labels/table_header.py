"""What a label table's columns are called, and which of them names the images."""

from collections.abc import Sequence

from fedrs_common.csv_files import Row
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


def key(heading: str) -> str:
    return "".join(roles.words(heading))


def columns_named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the columns with those headings, in the order of `names` and then of their plurals."""
    keys = [key(heading) for heading in header]
    plurals = [f"{name[:-1]}ies" if name.endswith("y") else name + "es"[not name.endswith("s") :] for name in names]
    return [column for name in (*names, *plurals) for column, found in enumerate(keys) if found == name]


def path_columns(header: Sequence[str]) -> list[int]:
    return columns_named(header, _PATHS)


def label_columns(header: Sequence[str]) -> list[int]:
    return columns_named(header, _LABELS)


def known_headings(cells: Sequence[str]) -> int:
    """Count the path's and the label's. Alone, a word such as "tile" is a heading only at the start of its row."""
    filled = list(filter(None, cells))
    if path_columns(filled) and label_columns(filled):
        return 2
    return int(len(filled) > 1 and bool(path_columns(filled[:1])))


def image_column(header: Sequence[str], rows: Sequence[Row], finder: Finder) -> int | None:
    """Return the column whose cells name images. Headings only decide between several."""
    sample = rows[:: max(1, len(rows) // _SAMPLED)]
    named, labels = path_columns(header), label_columns(header)
    others = [column for column in range(max((len(row.cells) for row in sample), default=0)) if column not in named]
    columns = named + [column for column in others if column not in labels]
    cells = {column: {row.cell(column) for row in sample} for column in columns}
    for column in columns:
        if any(map(has_image_suffix, cells[column])) and not _is_of_copies(header, column):
            return column
    # A row number may be the stem of another row's image, so the first named column that finds any counts.
    for column in named:
        if finder.matches(cells[column]):
            return column
    finds = {column: len(finder.matches(cells[column])) for column in columns}
    if named:
        return next((column for column in columns if finds[column] == len(sample) > 2), named[0])
    return max(columns, key=finds.__getitem__) if any(finds.values()) else None


def _is_of_copies(header: Sequence[str], column: int) -> bool:
    words = roles.words(header[column]) if column < len(header) else []
    return any(roles.names_masks(word) or roles.names_thumbnails(word) for word in words) and "image" not in words
