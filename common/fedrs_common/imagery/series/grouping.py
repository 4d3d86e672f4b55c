"""Which scenes show the same ground, and so are the dates of one series."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrs_common.config.sections import periods_in_a_year
from fedrs_common.errors import InputError
from fedrs_common.imagery.rasters import dates, scenes
from fedrs_common.imagery.rasters.grids import Grid
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.imagery.rasters.scenes import Files, Grouped

_CURE = "Give a folder with several dates of each ground, and check the CRS of each"
_PERIOD_DAYS = {32: 16, 12: 30, 6: 61, 4: 91}
"""The period that suits a series of at least so many dates. Fewer than four show no course through the year."""


class Dated(NamedTuple):
    days: tuple[date, ...]
    files: Files
    grid: Grid


def grouped(found: Sequence[Files], period_days: int, labels: Callable[[Files], object] = lambda _: None) -> Grouped:
    """Return the files of each series, date by date. Scenes with different `labels` are never one series."""
    alike, result, alone = defaultdict[object, list[Files]](list), Grouped([], []), list[Dated]()
    for files in found:
        alike[labels(files)].append(files)
    for series in (series for some in alike.values() for series in _by_ground(some, result.skipped)):
        if _count(series) > 1 or periods_in_a_year(period_days) == 1:
            result.scenes.append(tuple(path for one in series for path in one.files))
        else:
            alone += series
    if alone and not result.scenes:
        other = next((one.files[0] for one in alone if one.days != alone[0].days), None)
        cause = f"It and {other} do not overlap, or differ in their labels" if other else "It has no other date"
        raise InputError(f"{alone[0].files[0]} is in no series, which data.period_days asks for. {cause}. {_CURE}.")
    if result.skipped and not result.scenes:
        raise InputError("{} is in no series: {}.".format(*result.skipped[0]))
    result.skipped.extend(
        (one.files[0], f"it overlaps no other date, and so is in no series. {_CURE}") for one in alone
    )
    return result


def most_dates(found: Sequence[Files]) -> int:
    """Return the most dates that any ground has."""
    return max(map(_count, _by_ground(found, [])), default=0)


def suggested_period(count: int) -> int | None:
    return next((days for least, days in _PERIOD_DAYS.items() if count >= least), None)


def _count(series: Sequence[Dated]) -> int:
    return len({day for one in series for day in one.days})


def _by_ground(found: Sequence[Files], skipped: list[tuple[Path, str]]) -> list[list[Dated]]:
    """Return the dates of each ground in order. Scenes with no date or no place are added to `skipped`."""
    by_grid = defaultdict[Grid, list[Dated]](list)
    for files in found:
        try:
            dated = _dated(files, scenes.version(files))
            by_grid[dated.grid].append(dated)
        except UnreadableImageError as error:
            skipped.append((files[0], error.reason))
    joined = [[one for grid in grids for one in by_grid[grid]] for grids in _overlapping(list(by_grid))]
    return sorted((sorted(series, key=lambda one: one[:2]) for series in joined), key=lambda series: series[0].files)


@lru_cache(maxsize=4096)
def _dated(files: Files, version: tuple[str | int, ...]) -> Dated:
    with opened(*files) as scene:
        if not scene.days:
            raise UnreadableImageError(files[0], f"it has no date, which data.period_days needs. {dates.CURE}")
        if scene.grid is None or scene.grid.crs is None:
            cure = "Give it a CRS and a grid, with gdal_edit or gdalwarp"
            raise UnreadableImageError(files[0], f"it has no place, by which to find its other dates. {cure}")
        return Dated(scene.days, files, scene.grid)


def _overlapping(grids: list[Grid]) -> Iterator[list[Grid]]:
    """Yield each grid with those whose middles lie on it, the largest first. Neighbouring tiles stay apart."""
    grids = sorted(grids, key=lambda grid: -abs(grid.transform.determinant) * grid.width * grid.height)
    half = np.array([0.5])
    middles = {
        crs: np.hstack([grid.coordinates(half * grid.width, half * grid.height, crs) for grid in grids])
        for crs in {grid.crs for grid in grids}
    }
    is_free = np.ones(len(grids), bool)
    for place, grid in enumerate(grids):
        if is_free[place]:
            with np.errstate(invalid="ignore"):
                columns, rows = ~grid.transform @ tuple(middles[grid.crs])
            taken = is_free & (columns > 0) & (columns < grid.width) & (rows > 0) & (rows < grid.height)
            is_free &= ~taken
            yield [grids[other] for other in np.flatnonzero(taken)]
