"""`fedrs sample`: a stratified random sample of a map's pixels, whose strata are the map's classes."""

import heapq
import os
from bisect import bisect_left
from pathlib import Path

import numpy as np

from fedrs.areas import class_map, estimates, marks, point_files
from fedrs.areas.class_map import ClassMap
from fedrs_common import outputs, seeds
from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

MOST_POINTS = 100_000
_ENOUGH_FOR_A_RARE_CLASS = 50  # Olofsson et al. (2014) advise 50 to 100.


def sample(
    map: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    count: int | None = None,
    precision: float | None = None,
    seed: int = 0,
) -> dict[str, int]:
    """Draw points from a class map into a .gpkg or .csv file, and return how many each class has.

    Give their `count`, or else a `precision`: with 0.02, the 95% intervals of the overall accuracy and of each class's
    share of the map will be within 2 percentage points.
    """
    if (count is None) == (precision is None):
        raise InputError("Give either --count, such as 500, or --precision, such as 0.03 for 3 percentage points.")
    if count is not None and not 0 < count <= MOST_POINTS:
        raise InputError(f"--count is {count}, and must be from 1 to {MOST_POINTS:,}.")
    if precision is not None and not 0 < precision < 0.5:
        raise InputError(f"--precision is {precision:g}. Give a share below 0.5, such as 0.03 for 3 percentage points.")
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed is {seed}. Give a whole number from 0 to 2^63 - 1.")
    outputs.require_free(Path(out), ".gpkg", ".csv")
    with class_map.opened(Path(map)) as source:
        there = source.pixels > 0
        pixels, hectares, points = source.pixels[there], source.hectares[there], np.zeros(len(there), int)
        points[there] = allocated(
            _count_for(precision, pixels, hectares) if precision else count or 0, pixels, hectares
        )
        count = int(points.sum())
        chosen = drawn(source, points, seeds.generator(seed, "sample", count))
        own_marks = [marks.mark(source.id, count, seed, pixel) for pixel in chosen.tolist()]
        rows, columns = np.divmod(chosen, source.dataset.width)
        xs, ys = source.transform @ (columns + 0.5, rows + 0.5)
        point_files.write(Path(out), xs, ys, source.crs, own_marks)
        return dict(zip(source.names, points.tolist(), strict=True))


def allocated(count: int, pixels: Array, hectares: Array) -> Array:
    """Share points among classes by their areas, once rare ones have enough. That takes at most half of the points."""
    if count < (fewest := _fewest(pixels)):
        raise InputError(
            f"{count} points are too few for two in each of {len(pixels)} classes. Give at least {fewest}."
        )
    if count > pixels.sum():
        raise InputError(f"The map has only {pixels.sum():,} pixels with a class. Give a --count of no more.")
    points = np.minimum(pixels, np.clip(count // (2 * len(pixels)), 2, _ENOUGH_FOR_A_RARE_CLASS)).tolist()

    def claim(place: int) -> tuple[float, int]:
        return (points[place] + 0.5) / hectares[place] if points[place] < pixels[place] else np.inf, place

    claims = sorted(claim(place) for place in range(len(points)))
    for _ in range(count - sum(points)):
        points[place := claims[0][1]] += 1
        heapq.heapreplace(claims, claim(place))
    return np.array(points)


def _fewest(pixels: Array) -> int:
    return int(np.minimum(pixels, 2).sum())


def _count_for(precision: float, pixels: Array, hectares: Array) -> int:
    def is_enough(count: int) -> bool:
        return estimates.widest_interval(allocated(count, pixels, hectares), hectares) <= precision

    counts = range(_fewest(pixels), min(MOST_POINTS, pixels.sum()) + 1)
    if (place := bisect_left(counts, True, key=is_enough)) == len(counts):
        raise InputError(f"--precision {precision:g} would take more than {counts[-1]:,} points. Give a larger one.")
    return counts[place]


def drawn(source: ClassMap, points: Array, generator: np.random.Generator) -> Array:
    """Return the numbers of the chosen pixels, shuffled so that their order tells nothing of their classes.

    Every pixel waits a random time, which is shorter for a larger one, and the first of each class are chosen. So a
    point stands for the same area anywhere in its class, and only those that are first so far are held.
    """
    pixels, classes, times = np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0)
    to_beat = np.append(np.full(len(points), np.inf), 0)  # The last is for NO_CLASS.
    for window in source.strips():
        own = source.read(window).ravel()
        waits = generator.standard_exponential(own.size) / (source.areas.uniform or source.areas.within(window).ravel())
        early = np.flatnonzero(waits < to_beat[own])
        pixels = np.append(pixels, early + window.row_off * window.width)
        classes, times = np.append(classes, own[early]), np.append(times, waits[early])
        order = np.lexsort((times, classes))
        ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        last, kept = order[ranks == points[classes[order]] - 1], order[ranks < points[classes[order]]]
        to_beat[classes[last]] = times[last]
        pixels, classes, times = pixels[kept], classes[kept], times[kept]
    return generator.permutation(pixels)
