"""A user's CSV, as spreadsheets save it: any usual separator, a title or `sep=` above the header, and empty rows."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

from fedrs_common import limits
from fedrs_common.errors import InputError
from fedrs_common.text_files import read_text

MAX_BYTES = 128 * limits.MIB
MAX_LINES = 2_000_000

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED = 20
_INVISIBLE = "\ufeff\u200b\x1a\0"


class Row(NamedTuple):
    line: int
    cells: list[str]
    """They have no space around them, and may be fewer or more than the header's."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_table(
    path: Path,
    encoding: str,
    *,
    known_headings: Callable[[list[str]], int],
    is_record: Callable[[list[str]], bool] = lambda cells: False,
    if_unusable: str,
    if_too_large: str,
) -> tuple[Row | None, list[Row]]:
    """Return a table's header, or None if it begins with a record, and the rows below that are not empty.

    The header is above the first row that `is_record`. It is the row with the most `known_headings`, and where none
    has any, one that is as wide as the table.
    """
    text = read_text(path, encoding, MAX_BYTES, "a table", if_too_large)
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{path} is past a table's limit of {MAX_LINES:,} lines. {if_too_large}")

    def beginning(separator: str) -> tuple[list[Row], list[Row]]:
        """Return the first rows that the separator parts, as those above the first record and the rest."""
        rows = [row for row in islice(_rows(text, separator), _ROWS_SEARCHED) if len(row.cells) > 1]
        above = list(takewhile(lambda row: not is_record(row.cells), rows))
        return above, rows[len(above) :]

    def fit(separator: str) -> tuple[int, int, int]:
        try:
            above, records = beginning(separator)
        except csv.Error:
            return 0, 0, 0
        known = max((known_headings(row.cells) for row in above), default=0)
        return sum(is_record(row.cells) for row in records), known, len(above)

    try:
        separator = max(_SEPARATORS, key=fit)
        (above, records), rows = beginning(separator), list(_rows(text, separator))
    except csv.Error as error:
        raise InputError(f"{path} cannot be used: {error}. {if_unusable}") from None
    width = median_low([_width(row) for row in records or above] or [0])
    headers = [row for row in above if known_headings(row.cells) or (_width(row) >= width and _filled(row) > 1)]
    if records:  # Without any to stop at, the later of these rows are the table's body.
        headers.sort(key=lambda row: (_filled(row), row.line), reverse=True)
    if header := max(headers, key=lambda row: known_headings(row.cells), default=None):
        return header, rows[rows.index(header) + 1 :]
    if not records:
        raise InputError(f"{path} cannot be used: it has no header that names its columns. {if_unusable}")
    return None, rows[rows.index(records[0]) :]


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    trimmed = ([cell.strip().strip(_INVISIBLE) for cell in cells] for cells in reader)
    try:
        yield from (Row(reader.line_num, cells) for cells in trimmed if any(cells))
    except csv.Error as error:
        raise csv.Error(f"line {reader.line_num}: {error}") from None


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _width(row: Row) -> int:
    return max(column for column, text in enumerate(row.cells) if text) + 1


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell
