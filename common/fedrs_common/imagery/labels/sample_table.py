"""Tables of samples, in which each row has a label and columns of values, such as a field's NDVI on every date.

A row is read as an image of one pixel, with a band for each column.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import filterfalse, pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fedrs_common import csv_files, storage
from fedrs_common.config.sections import Data
from fedrs_common.csv_files import Row
from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_common.imagery import gaps, sensor
from fedrs_common.imagery.labels import folders, label_table, roles, table_header
from fedrs_common.imagery.labels.items import Item, Listing, nfc
from fedrs_common.imagery.labels.table_columns import Columns
from fedrs_common.imagery.labels.table_paths import has_image_suffix
from fedrs_common.imagery.rasters.raster import Band, Raster, UnreadableImageError
from fedrs_common.imagery.reader import Reader
from fedrs_common.names import class_key
from fedrs_common.tasks import Label
from fedrs_common.tasks.truth import Truth, identity_of
from fedrs_common.tensors import Array

FILE = "samples.csv"
"""The table that a folder stands for."""

_EXPECTED = "It needs a row for each sample, under a header such as label,ndvi_1,ndvi_2."
_TOO_LARGE = "Remove the columns that the model does not take, or keep fewer rows."
_ROWS_LOOKED_AT = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GAPS = roles.vocabulary("na n/a #n/a <na> nan none null nodata \\n - -- . inf -inf #div/0! #num!") | {""}
_COUNTERS = roles.vocabulary("index idx row objectid unnamed0 systemindex fold target") | {""}
_WORDS_OF_CODES = roles.vocabulary("id fid code class label category")
_PLACES_AND_DATES = roles.vocabulary("x y lat lon long lng latitude longitude easting northing year date doy")
_TOTALS = roles.vocabulary("total totals grandtotal sum mean average")
_YEAR = "january february march april may june july august september october november december"
_MONTHS = {name: month for month, whole in enumerate(_YEAR.split()) for name in (whole, whole[:3])}
_WHEN = re.compile("|".join([r"(?:t|d|doy|day|w|week|m|month|p)?(\d{1,20})", *_MONTHS]))


def _located(source: Path) -> Path:
    """Return the table that a path stands for."""
    if not (table := source / FILE if source.is_dir() else source).exists():
        cure = " For a table in each station's folder, set stations.partition = 'folders'." * source.is_dir()
        raise InputError(f"No such file: {table}. With data.columns, the samples are the rows of a table.{cure}")
    return table


class Table(NamedTuple):
    path: Path
    header: list[str]
    rows: list[Row]

    @classmethod
    def read(cls, source: Path, encoding: str) -> Self:
        header, rows = csv_files.read_table(
            path := _located(source),
            encoding,
            known_headings=lambda cells: len(table_header.label_columns(cells)) * (len(set(cells)) > 2),
            is_record=lambda cells: (
                2 * sum(number(cell) is not None for cell in cells if cell) >= len(cells)
                and not table_header.label_columns(cells)
            ),
            if_unusable=_EXPECTED,
            if_too_large=_TOO_LARGE,
        )
        if header is None:  # Its headings are numbers, such as the days of a year.
            header = rows[0]
        rows = [row for row in rows if row.cells != header.cells]  # As tables that were joined have.
        return cls(path, [nfc(cell) for cell in header.cells], rows)

    def names(self, wanted: str | Sequence[str]) -> list[str]:
        """Return the headings that a pattern matches, in the table's order. A list is returned as it is."""
        if not isinstance(wanted, str):
            return list(wanted)
        if not (found := [name for name in self.header if name and fnmatchcase(name.casefold(), wanted.casefold())]):
            raise InputError(
                f"{self.path} has no column that matches {quoted(wanted)} of data.columns. "
                f"It has {', '.join(self.header)}."
            )
        return found

    def place_of(self, name: str, key: str = "data.columns") -> int:
        places = [place for place, heading in enumerate(self.header) if class_key(heading) == class_key(name)]
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns called {quoted(name)}. Rename or remove one.")
        if not places:
            raise InputError(
                f"{self.path} has no column {quoted(name)}, which {key} names.{suggestion(name, self.header)} "
                "Add the column, or rename the one that is meant."
            )
        return places[0]

    def values(self, names: Sequence[str]) -> Array:
        """Return a row of values for each row, with NaN in the gaps."""
        if long := next((row for row in self.rows if any(row.cells[len(self.header) :])), None):
            raise InputError(
                f"{self.path}, line {long.line}: the row has more cells than the header. Quote any that holds the "
                "separator, such as a number with a decimal comma."
            )
        places = [self.place_of(name) for name in names]
        cells = [[row.cell(place) for place in places] for row in self.rows]
        numbers = [[number(cell) for cell in own] for own in cells]
        for row, texts, found in zip(self.rows, cells, numbers, strict=True):
            if None in found:
                raise InputError(
                    f"{self.path}, line {row.line}: {quoted(names[found.index(None)])} is "
                    f"{quoted(texts[found.index(None)])}, which is no number. Empty the cell if its value is not "
                    "known, or leave the column out of data.columns."
                )
        commas = [cell for own in cells for cell in own if "," in cell]
        if commas and all(map(_THOUSANDS.fullmatch, commas)):
            raise InputError(
                f"{self.path} has values such as {quoted(commas[0])}, whose comma may part thousands or decimals. "
                "Save them with a decimal point, and with no separator of thousands."
            )
        return np.array(numbers, np.float64).reshape(len(self.rows), len(names))

    def numeric_columns(self) -> list[str]:
        """Return the headings of the columns that hold measurements, as far as their cells and names tell."""
        found = []
        for place in self._measured:
            kinds = Counter(number(cell) is not None for row in self.rows if (cell := row.cell(place)))
            if kinds[True] > kinds[False] and table_header.key(self.header[place]) not in _PLACES_AND_DATES:
                found.append(self.header[place])
        # A date that this table has no value for still belongs to its series.
        of_series = ([self.header[place] for place in places] for places in series(tuple(self.header)))
        dated = {name for names in of_series if 2 * len(set(names) & set(found)) >= len(names) for name in names}
        return [name for name in self.header if name in found or name in dated]

    @property
    def _measured(self) -> list[int]:
        """The columns whose headings do not say that they count rows, or code their classes."""
        return [
            place
            for place, name in enumerate(self.header)
            if table_header.key(name) not in _COUNTERS and _WORDS_OF_CODES.isdisjoint(roles.words(name))
        ]

    def numbers(self) -> list[bytes]:
        """Return what each row is known by: all of its numbers, in any order, but for counters and codes.

        Nothing that a run chooses enters into it, or a coordinator could have a row spend again under other columns.
        """
        places = self._measured
        numbers = np.array([[number(row.cell(place)) for place in places] for row in self.rows], np.float64)
        with np.errstate(over="ignore"):
            rounded = np.sort(numbers.astype(np.float32)) + np.float32(0)  # The sum turns -0 into 0.
        return [own[np.isfinite(own)].astype("<f4").tobytes() for own in rounded]


def paths_in(source: Path) -> list[Path]:
    """Return the table that `source` is or holds, or else one for each of its folders."""
    if not source.is_dir():
        return [source] if source.suffix.lower() in label_table.SUFFIXES else []
    if (source / FILE).exists():
        return [source / FILE]
    return [site / FILE for site in folders.station_folders(folders.unwrapped(source)) if (site / FILE).exists()]


def found_in(source: Path, encoding: str) -> list[Table]:
    """Return the tables of `source`, if they have measurements and name no images. Columns of 0 and 1 are tags."""
    with suppress(InputError, OSError):
        tables = [Table.read(path, encoding) for path in paths_in(source)]
        cells = {cell for table in tables for row in table.rows[:_ROWS_LOOKED_AT] for cell in row.cells}
        if tables and tables[0].numeric_columns() and not any(map(has_image_suffix, cells)):
            return tables if any(number(cell) not in (None, 0, 1) for cell in cells if cell) else []
    return []


@lru_cache(maxsize=2**16)
def number(cell: str) -> float | None:
    """Return NaN for a gap, and None for text."""
    if (text := cell.casefold().replace("\u2212", "-")) in _GAPS:
        return math.nan
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


@lru_cache(maxsize=16)
def series(names: tuple[str, ...]) -> list[list[int]]:
    """Return the places of the columns that hold one quantity on several dates, such as red_1 and red_2, in order."""
    groups = defaultdict[tuple[str, ...], dict[int, list[int]]](dict)
    for place, name in enumerate(names):
        words = re.findall(r"[^\W_]+", name.casefold())
        if not any(map(_WHEN.fullmatch, words)):
            words = re.split(r"(\d+)$", name.casefold())
        steps = [int(found[1] or _MONTHS[found[0]]) for found in map(_WHEN.fullmatch, words) if found]
        groups[tuple(filterfalse(_WHEN.fullmatch, words))][place] = steps
    return list(map(_in_time, groups.values()))


def _in_time(steps: dict[int, list[int]]) -> list[int]:
    """Tools sort headings as text, with 10 before 2. Whole dates keep their order, as does a season over New Year."""
    given = list(steps.values())
    falls = sum(later < earlier for earlier, later in pairwise(given))
    is_meant = any(len(own) != 1 for own in given) or (falls == 1 and given[-1] < given[0])
    return list(steps) if is_meant else sorted(steps, key=steps.__getitem__)


def as_pixels(values: Array, names: Sequence[str], reader: Reader, path: Path) -> Array:
    """Fill each row's gaps and scale it as `Reader` does a pixel. A row that lacks a whole quantity becomes zeros."""
    chosen = reader.of_files
    assert chosen.scale is not None
    low, high = np.broadcast_to(chosen.scale, (len(names), 2)).T
    values = np.where(np.isfinite(values) & ~sensor.holds(values, chosen.nodata or [math.nan]), values, math.nan)
    for places in series(tuple(names)):
        values[:, places] = gaps.filled(values[:, places], axis=1)
    fractions, is_whole = (values - low) / (high - low), ~np.isnan(values).any(axis=1, keepdims=True)
    if (((fractions < 0.001) | (fractions > 1)).mean(axis=1) > 0.9).any():
        sensor.warn_once(path, "Rows of {} lie outside the scale, or at its very bottom")
    steps = np.rint(np.nan_to_num(fractions).clip(0, 1) * np.iinfo(np.uint16).max).clip(min=1)
    return np.asarray(steps * is_whole, np.uint16)


def as_raster(values: Array, names: Sequence[str]) -> Raster:
    """Return rows of values as a column of pixels."""
    planes = values.T[..., None]
    return Raster(planes, np.isfinite(planes), tuple(Band() for _ in names))


@dataclass(frozen=True, slots=True)
class SampleRow(Item):
    """Its `path` is the table."""

    line: int = field(kw_only=True)
    columns: tuple[str, ...] = field(kw_only=True, compare=False)
    values: bytes = field(kw_only=True)
    """Those of its columns, in float64."""
    numbers: bytes = field(kw_only=True)
    """All of its numbers, by which it is known again."""

    def example(self, reader: Reader, classes: Sequence[str]) -> tuple[Array, Label]:
        pixels = as_pixels(np.frombuffer(self.values)[None], self.columns, reader, self.files[0])
        if not pixels.any():
            raise UnreadableImageError(self.files[0], f"line {self.line} has gaps that none of its values can fill")
        return pixels[None], self.label(classes)

    def truth(self, reader: Reader, classes: Sequence[str]) -> Truth:
        return Truth(identity_of(self.numbers.hex()))

    def raster(self) -> Raster:
        return as_raster(np.frombuffer(self.values)[None], self.columns)

    def stamp(self) -> tuple[str, str, int, int]:
        return self.values.hex(), self.class_name, 0, 0


def listing(source: Path, data: Data, *, is_unfinished: bool = False) -> Listing:
    """List the rows that have a label, and of an unfinished table the others too. Copies of a row count once."""
    assert data.columns is not None
    table = Table.read(source, data.encoding)
    names = tuple(table.names(data.columns))
    values, (labels, columns) = table.values(names), _labels(table, names, data.label_field)
    found, idle = dict[tuple[bytes, bytes, str], SampleRow](), []
    for row, label, side, own, known in zip(table.rows, labels, columns.sides(), values, table.numbers(), strict=True):
        is_total = row is table.rows[-1] and class_key(label) in _TOTALS and class_key(label) not in data.class_keys
        label = "" if roles.names_no_label(label) and class_key(label) not in data.class_keys else label
        if is_total or np.isnan(own).all() or not (label or is_unfinished):
            idle.append(row.line)
        elif side or not columns.is_split or is_unfinished:
            name = f"{table.path.name}@{storage.fingerprint(known.hex())}"  # It orders the rows, wherever they stand.
            item = SampleRow(
                label, name, table.path, side=side, line=row.line, columns=names, values=own.tobytes(), numbers=known
            )
            found.setdefault((known, item.values, class_key(label)), item)
    if not found:
        raise InputError(f"{table.path} has no row with a label and values. {_EXPECTED}")
    findings = []
    if idle:
        findings.append(f"{len(idle):,} rows of {table.path} have no label or no values, such as line {idle[0]}")
    if others := len(table.rows) - len(idle) - len(found):
        causes = "copies of others" + " or on no side of the split" * columns.is_split
        findings.append(f"{others:,} rows of {table.path} are left out, as they are {causes}")
    return Listing(sorted(found.values(), key=lambda item: item.name), findings=findings)


def _labels(table: Table, names: Sequence[str], label_field: str | None) -> tuple[list[str], Columns]:
    """Return each row's label, and the columns that are not its values, which may have a split."""
    taken = [table.place_of(name) for name in names]
    named = (
        [table.place_of(label_field, "data.label_field")] if label_field else table_header.label_columns(table.header)
    )
    if not named:
        others = [name for place, name in enumerate(table.header) if place not in taken]
        raise InputError(
            f"{table.path} has no column called label or class. Name the one that has the classes in "
            f"data.label_field, or with --label-field. Beside its values it has {', '.join(others) or 'none'}."
        )
    if named[0] in taken:
        raise InputError(
            f"data.columns takes {quoted(table.header[named[0]])} of {table.path}, which has the labels. Leave it out."
        )
    rest = [place for place in range(len(table.header)) if place not in (*taken, named[0])]
    rows = [Row(row.line, [row.cell(place) for place in rest]) for row in table.rows]
    columns = Columns(table.path, [table.header[place] for place in rest], rows, path=-1)
    return [nfc(row.cell(named[0])) for row in table.rows], columns
