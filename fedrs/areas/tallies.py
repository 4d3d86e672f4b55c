"""A map's points, checked one by one and then counted by class. The counts hold no place, and so can be shared."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator
from rasterio.crs import CRS

from fedrs.areas import legends, marks, point_files
from fedrs.areas.class_map import ClassMap
from fedrs.areas.point_files import Points
from fedrs.predict.mapping.contents import NO_CLASS
from fedrs_common.errors import InputError, quoted, suggestion
from fedrs_common.imagery.rasters import globe
from fedrs_common.names import class_key
from fedrs_common.tensors import Array

_OFF_THE_MAP = -1
_CODE = re.compile(r"(-?\d{1,15})(?:[.,]0+)?")


class Stratum(BaseModel):
    """One class of one map."""

    model_config = ConfigDict(allow_inf_nan=False)

    name: str
    pixels: PositiveInt
    hectares: float = Field(gt=0, lt=1e15)
    references: dict[str, PositiveInt]
    """How many of its points each true class has."""

    @model_validator(mode="after")
    def _has_enough_points(self) -> Self:
        if not min(2, self.pixels) <= sum(self.references.values()) < 2**31:
            raise ValueError("a stratum needs two points")
        return self


class Tally(BaseModel):
    """All that an estimate needs of one map and its points."""

    name: str
    id: str
    legend: list[str] | None
    """The map's kinds of ground, or None if it has only numbers."""
    unknown: str | None
    """The stratum of what the map's maker was not sure of."""
    doubts: list[str]
    """In what way the points are not a whole sample that fedrs drew."""
    strata: list[Stratum] = Field(min_length=1)

    @property
    def classes(self) -> list[str]:
        """The legend, or else the numbers that are on the map."""
        return self.legend or [stratum.name for stratum in self.strata]


def tallied(source: ClassMap, path: Path, encoding: str, extra_classes: Sequence[str]) -> Tally:
    """Refuse the file if any point cannot be used, since leaving one out would bias the estimates."""
    points = point_files.read(path, encoding)
    pixels = _pixels(source, points.xs, points.ys, points.crs)
    mapped = _classes_at(source, pixels)
    references, problems = _references(source, points, extra_classes)
    if problems := _misplaced(source, points, pixels, mapped) + problems:
        raise InputError(f"{path} has points that cannot be used. {' '.join(problems)}")

    counts = defaultdict[int, Counter[str]](Counter)
    for place, reference in zip(mapped.tolist(), references, strict=True):
        counts[place][reference] += 1
    there = np.flatnonzero(source.pixels).tolist()
    if thin := [source.names[place] for place in there if counts[place].total() < min(2, source.pixels[place])]:
        raise InputError(
            f"{path} has fewer than two points where {source.path} has {legends.listed(thin)}. Each class of the map "
            "needs two for an interval. Draw the points with `fedrs sample`, and keep them all."
        )
    return Tally(
        name=source.path.name,
        id=source.id,
        legend=source.classes if source.is_named else None,
        unknown=source.unknown,
        doubts=marks.doubts(source.id, points.rows, points.marks, pixels.tolist()),
        strata=[
            Stratum(
                name=source.names[place],
                pixels=int(source.pixels[place]),
                hectares=source.hectares[place],
                references=dict(sorted(counts[place].items())),  # The file's order would tell of single points.
            )
            for place in there
        ],
    )


def _pixels(source: ClassMap, xs: Array, ys: Array, crs: object) -> Array:
    """Return the number of each point's pixel, or _OFF_THE_MAP."""
    height, width = source.dataset.shape
    xs, ys = point_files.projected(xs, ys, crs, source.crs)
    if source.crs.is_geographic:  # A map may cross the date line, or count its longitudes up to 360.
        middle, _ = source.transform @ (width / 2, height / 2)
        xs = globe.beside(xs, middle)
    columns, rows = np.floor(~source.transform @ (xs, ys))
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    return np.where(is_inside, rows * width + columns, _OFF_THE_MAP).astype(np.int64)


def _classes_at(source: ClassMap, pixels: Array) -> Array:
    classes = np.full(len(pixels), NO_CLASS)
    for strip in source.strips():
        own = pixels - strip.row_off * strip.width
        if (is_within := (own >= 0) & (own < strip.height * strip.width)).any():
            classes[is_within] = source.read(strip).ravel()[own[is_within]]
    return classes


def _misplaced(source: ClassMap, points: Points, pixels: Array, mapped: Array) -> list[str]:
    is_blank, is_off = ~np.isfinite([points.xs, points.ys]).all(axis=0), pixels == _OFF_THE_MAP
    is_swapped = is_off.copy()
    if is_off.any():
        is_swapped[is_off] = _pixels(source, points.ys[is_off], points.xs[is_off], points.crs) != _OFF_THE_MAP
    kinds = {
        "No coordinates": is_blank,
        "Longitude and latitude are swapped": is_swapped,
        f"Off the map {source.path}": is_off & ~is_swapped & ~is_blank,
        f"On nodata in {source.path}": ~is_off & (mapped == NO_CLASS),
    }
    rows = np.array(points.rows)
    problems = [f"{kind}: {marks.some(rows[has].tolist())}." for kind, has in kinds.items() if has.any()]
    if is_off.all() and not is_swapped.any():
        problems.append(f"Check that they are this map's, and in {CRS.from_wkt(points.crs).to_string()[:40]}.")
    return problems


def _references(source: ClassMap, points: Points, extra_classes: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return each point's true class, and what is wrong with those that have none."""
    known = {class_key(name): name for name in (*extra_classes, *source.classes) if name.strip()}
    # Beside a class that is called 3 and has another value, a number could be a name or a value.
    takes_values = all(source.name_of(int(code[1])) == code[0] for code in map(_CODE.fullmatch, source.classes) if code)

    def meant(text: str) -> str | None:
        code = _CODE.fullmatch(text)
        name = known.get(class_key(code[1] if code else text)) or known.get(class_key(text))
        if name is None and code and takes_values:
            name = source.name_of(int(code[1]))
            return None if name == source.unknown else name
        return name

    classes = {text: meant(text) for text in dict.fromkeys(points.references)}
    wrong = defaultdict[str, list[str]](list)
    for row, text in zip(points.rows, points.references, strict=True):
        if classes[text] is None:
            wrong[text].append(row)
    problems = [f"An empty reference: {marks.some(wrong.pop(''))}. Fill in each point's class."] if "" in wrong else []
    for text, rows in list(wrong.items())[: marks.NAMED]:
        problems.append(
            f"The reference {quoted(text)} is no class: {marks.some(rows)}.{suggestion(text, source.classes)}"
        )
    if len(wrong) > marks.NAMED:
        problems.append(f"Nor are {len(wrong) - marks.NAMED:,} other references.")
    if wrong:
        problems.append(f"The map has {legends.listed(source.classes)}. For a class that it lacks, give --extra-class.")
    return [classes[text] or "" for text in points.references], problems
