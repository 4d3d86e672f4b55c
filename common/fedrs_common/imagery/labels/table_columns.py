"""What the rows of a label table say beside their paths: labels, in one column or one-hot, and sides of a split."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from fedrs_common.csv_files import Row
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels import roles
from fedrs_common.imagery.labels.items import Side, nfc
from fedrs_common.imagery.labels.table_header import columns_named, key, label_columns, path_columns

_YES = re.compile(r"1([.,]0*)?(e\+?0+)?|true|t|yes|y|x|[\u2713\u2714]|wahr|vrai|verdadero", re.IGNORECASE)
_NO = re.compile(r"0([.,]0*)?(e\+?0+)?|false|f|no|n|-|falsch|faux|falso|", re.IGNORECASE)
_NOTES = roles.vocabulary("note notes comment comments remark remarks")
_COUNTERS = roles.vocabulary("id index idx row fid objectid unnamed0 fold")
_LESSER_LABELS = (
    "landcover",
    "landuse",
    "lulc",
    "target",
    "classid",
    "labelid",
    "categoryid",
    "classification",
    "type",
)
_SPLITS = ("split", "subset", "set", "partition", "datasplit", "traintest", "traintestsplit")


def _flag(value: str) -> bool | None:
    return True if _YES.fullmatch(value) else False if _NO.fullmatch(value) else None


class Columns:
    """`rows` are those that name an image, in the column `path`."""

    def __init__(self, table: Path, header: Sequence[str], rows: Sequence[Row], path: int) -> None:
        self._table, self._rows = table, rows
        width = len(header) or max((len(row.cells) for row in rows), default=0)
        self._header = [*header] or [""] * width
        self._values = {column: Counter(row.cell(column) for row in rows) for column in range(width) if column != path}
        self._labels = [column for column in label_columns(header) if column != path]
        self.unused: list[str] = []
        """Why columns that are named like a split are not used as one."""

    def labels(self) -> tuple[list[tuple[str, ...]], str | None]:
        """Each row's labels, which may hold several tags, and the key of their heading unless they are one-hot."""
        if not self._labels and len(one_hot := self._one_hot()) > 1:
            flags = {column: self._flags(column) for column in one_hot}
            return [tuple(one_hot[c] for c in flags if flags[c][row.cell(c)]) for row in self._rows], None
        columns = self._with_labels()
        labels = [tuple(nfc(text) for column in columns if (text := row.cell(column))) for row in self._rows]
        return labels, key(self._header[columns[0]])

    def sides(self) -> list[Side | None]:
        """Return each row's side, which is None with no split and for a row that is called unlabelled."""
        found = [self._sides_in_words(column) for column in self._worded] + list(self._sides_in_flags())
        for row, *sides in zip(self._rows, *found, strict=True) if len(found) > 1 else ():
            if len(set(sides)) > 1:
                raise self._error(row, "its columns disagree on the split. Name the one that counts split")
        return found[0] if found else [None] * len(self._rows)

    @property
    def is_split(self) -> bool:
        return bool(self._worded or self._flagged)

    def _error(self, row: Row, problem: str) -> InputError:
        return InputError(f"{self._table}, line {row.line}: {problem}.")

    def _first(self, column: int, values: Sequence[str]) -> Row:
        wanted = set(values)
        return next(row for row in self._rows if row.cell(column) in wanted)

    def _rest(self) -> list[int]:
        """The columns that hold something, and are not counters, notes or the split."""
        return [
            column
            for column, values in self._values.items()
            if any(values) and key(self._header[column]) not in _COUNTERS | _NOTES
            if column not in self._worded and column not in self._flagged
        ]

    def _with_labels(self) -> list[int]:
        if self._labels:
            first, rest = self._labels[0], self._rest()
            twins = [column for column in self._labels if key(self._header[column]) == key(self._header[first])]
            more = [column for column in self._numbered() if column not in twins and self._shares_values(column, first)]
            # A spreadsheet pads the header above tags that have spilled out of their cell.
            spilled = first + 1 in rest and not self._header[first + 1] and self._shares_values(first + 1, first)
            return twins + more + [first + 1] * spilled
        rest = self._rest()
        lesser = [column for column in columns_named(self._header, _LESSER_LABELS) if column in rest]
        if any(self._header):
            rest = [column for column in rest if self._header[column] or len(rest) == 1]
            rest = [column for column in rest if column not in path_columns(self._header) or len(rest) == 1]
        if chosen := self._numbered() or lesser[:1] or rest * (len(rest) == 1):
            return chosen
        names = ", ".join(quoted(self._header[column] or column + 1) for column in rest)
        problem = f"any of the columns {names} may hold its labels" if rest else "it has no column of labels"
        raise InputError(f"{self._table} cannot be used: {problem}. Give it a header, with path and label in it.")

    def _numbered(self) -> list[int]:
        """Columns such as tag_1 and tag_2."""
        stems = [key(heading).rstrip("0123456789") if heading[-1:].isdecimal() else "" for heading in self._header]
        return sorted(column for column in label_columns(stems) if column in self._values)

    def _shares_values(self, column: int, other: int) -> bool:
        return any(value in self._values[other] for value in self._values[column] if value)

    def _one_hot(self) -> dict[int, str]:
        """The class of each column that holds mostly flags, without the prefix that pandas gives them all."""
        names = {column: nfc(self._header[column]) for column in self._rest() if self._header[column]}
        names = {column: name for column, name in names.items() if self._is_flags(column)}
        prefixes = {name.partition("_")[0] for name in names.values()}
        if len(prefixes) == 1 and label_columns([*prefixes]) and all("_" in name[:-1] for name in names.values()):
            return {column: name.partition("_")[2] for column, name in names.items()}
        # A class that no image has is still a column, and shows that the others are one-hot.
        empty = {column: self._header[column] for column, values in self._values.items() if not any(values)}
        return names and names | {column: name for column, name in empty.items() if name and key(name) not in _NOTES}

    def _is_flags(self, column: int) -> bool:
        counts = Counter[bool]()
        for value, count in self._values[column].items():
            counts[_flag(value) is not None] += count * bool(value)
        return counts[True] >= max(1, counts[False])

    def _flags(self, column: int) -> dict[str, bool]:
        if odd := [value for value in self._values[column] if _flag(value) is None]:
            row = self._first(column, odd)
            raise self._error(row, f"{quoted(self._header[column])} is {quoted(row.cell(column))}. Write 1 or 0")
        return {value: bool(_flag(value)) for value in self._values[column]}

    @cached_property
    def _worded(self) -> list[int]:
        """The columns of train, test and val. Any but `split` is known by its values, whatever its heading."""
        named = [column for column in columns_named(self._header, _SPLITS) if column in self._values]
        if named and key(self._header[named[0]]) == "split":
            return named[:1]
        found = []
        for column, values in self._values.items():
            # A column of many values is no split, and is not worth reading as one.
            sides = {value: side for value in values if (side := roles.side(value))} if len(values) < 20 else {}
            is_mostly = 2 * sum(values[value] for value in sides) > len(self._rows) and len(set(sides.values())) > 1
            if column not in self._labels[:1] and (is_mostly or (sides and column in named)):
                found.append(column)
            elif column in named and any(values):
                self.unused.append(
                    f"its column {quoted(self._header[column])} has no train, test or val, so is no split"
                )
        return found

    def _sides_in_words(self, column: int) -> list[Side | None]:
        sides = {value: roles.side(value) for value in self._values[column]}
        if odd := [value for value, side in sides.items() if side is None and not roles.names_no_label(value)]:
            row = self._first(column, odd)
            raise self._error(row, f"the split is {quoted(row.cell(column))}. Write train, test or val")
        return [sides[row.cell(column)] for row in self._rows]

    @cached_property
    def _flagged(self) -> dict[int, Side]:
        """Columns such as is_test. By itself, `train` may be a class, and `valid` a verdict on quality."""
        if any(key(self._header[column]) == "split" for column in self._worded):
            return {}
        keys = {column: key(self._header[column]) for column in self._values}
        sides = {column: side for column, name in keys.items() if (side := roles.side(name.removeprefix("is")))}
        sides = {column: side for column, side in sides.items() if self._is_flags(column)}
        if len(sides) != 1:
            return sides
        ((column, side),) = sides.items()
        if not keys[column].startswith("is") and (keys[column] in ("train", "valid", "dev") or not self._labels):
            return {}
        if keys[column] == "isvalid" and all(self._flags(column).values()):
            self.unused.append(f"its column {quoted(self._header[column])} is true in every row, so is no split")
            return {}
        return sides

    def _sides_in_flags(self) -> Iterator[list[Side | None]]:
        if not self._flagged:
            return
        flags = {column: self._flags(column) for column in self._flagged}
        unmarked = [side for side in ("train", "test", "val") if side not in self._flagged.values()]
        sides: list[Side | None] = []
        for row in self._rows:
            marked = {side for column, side in self._flagged.items() if flags[column][row.cell(column)]}
            if len(marked) > 1 or not (marked or unmarked):
                raise self._error(row, f"it is on {len(marked)} sides of the split. Mark one")
            sides.append(marked.pop() if marked else roles.side(unmarked[0]))
        yield sides
