"""A user's CSV, as spreadsheets save it: any usual separator, a title or `sep=` above the header, and empty rows."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from fedrs_common import limits
from fedrs_common.errors import InputError
from fedrs_common.text_files import read_text

Columns = TypeVar("Columns")

MAX_BYTES = 128 * limits.MIB
MAX_LINES = 2_000_000

_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 20
_INVISIBLE = "\ufeff\u200b\x1a\0"


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the space around them. A row may have fewer or more than the header."""


def read_table(
    path: Path, columns_of: Callable[[list[str]], Columns | None], *, if_no_header: str, if_too_large: str
) -> tuple[Columns, list[Row]]:
    """Return what `columns_of` made of the header, and the rows that are not empty, with the header first.

    `columns_of` is shown the first rows under each separator, and returns None for any that is not the header.
    """
    text = read_text(path, MAX_BYTES, "a table", if_too_large)
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{path} is past a table's limit of {MAX_LINES:,} lines. {if_too_large}")
    problem = "it has no header that names its columns"
    for separator in _SEPARATORS:
        try:
            rows = _rows(text, separator)
        except csv.Error as error:
            problem = str(error)
            continue
        for index, row in enumerate(rows[:_ROWS_ABOVE_HEADER]):
            if (columns := columns_of(row.cells)) is not None:
                return columns, rows[index:]
    raise InputError(f"{path} cannot be used: {problem}. {if_no_header}")


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    trimmed = ([cell.strip().strip(_INVISIBLE) for cell in cells] for cells in reader)
    try:
        return [Row(reader.line_num, cells) for cells in trimmed if any(cells)]
    except csv.Error as error:
        raise csv.Error(f"line {reader.line_num}: {error}") from None
