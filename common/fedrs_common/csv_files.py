"""A user's CSV, as spreadsheets save it: any usual separator, a title or `sep=` above the header, and empty rows."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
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


class Sheet:
    """A table's text, whose separator and header are still to be found. `cure` ends the message of any refusal."""

    def __init__(self, path: Path, cure: str, if_too_large: str) -> None:
        self.path, self._cure = path, cure
        self._text = read_text(path, MAX_BYTES, "a table", if_too_large)
        self._problem = "it has no header that names its columns"
        if max(self._text.count("\n"), self._text.count("\r")) > MAX_LINES:
            raise InputError(f"{path} is past a table's limit of {MAX_LINES:,} lines. {if_too_large}")

    def beginnings(self) -> dict[str, list[Row]]:
        """For each separator, the rows among which a header may be."""
        found = {}
        for separator in _SEPARATORS:
            try:
                found[separator] = list(islice(self._rows(separator), _ROWS_ABOVE_HEADER))
            except csv.Error as error:
                self._problem = str(error)
        return found

    def rows(self, separator: str) -> list[Row]:
        """Those that are not empty."""
        try:
            return list(self._rows(separator))
        except csv.Error as error:
            raise self.refusal(str(error)) from None

    def refusal(self, problem: str | None = None) -> InputError:
        return InputError(f"{self.path} cannot be used: {problem or self._problem}. {self._cure}")

    def _rows(self, separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(self._text, newline=None), delimiter=separator, skipinitialspace=True)
        trimmed = ([cell.strip().strip(_INVISIBLE) for cell in cells] for cells in reader)
        try:
            yield from (Row(reader.line_num, cells) for cells in trimmed if any(cells))
        except csv.Error as error:
            raise csv.Error(f"line {reader.line_num}: {error}") from None


def read_table(
    path: Path, columns_of: Callable[[list[str]], Columns | None], *, if_no_header: str, if_too_large: str
) -> tuple[Columns, list[Row]]:
    """Return what `columns_of` made of the header, and the rows that are not empty, with the header first.

    `columns_of` is shown the first rows under each separator, and returns None for any that is not the header.
    """
    sheet = Sheet(path, if_no_header, if_too_large)
    for separator, rows in sheet.beginnings().items():
        for index, row in enumerate(rows):
            if (columns := columns_of(row.cells)) is not None:
                return columns, sheet.rows(separator)[index:]
    raise sheet.refusal()


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell
