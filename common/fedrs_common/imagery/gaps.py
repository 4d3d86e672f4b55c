"""Filling the gaps in series of values."""

import numpy as np

from fedrs_common.tensors import Array


def filled(values: Array, axis: int = 0, *, cyclic: bool = False) -> Array:
    """Return float32 values in which each NaN lies on the line between its nearest known neighbours along `axis`.

    A gap at an end takes the nearest value, unless the series is `cyclic`, as December is followed by January.
    A series with no known value stays NaN.
    """
    series = np.ascontiguousarray(np.moveaxis(values, axis, 0), np.float32)
    known = ~np.isnan(series)
    before, since = _latest(series, known, cyclic)
    after, until = (array[::-1] for array in _latest(series[::-1], known[::-1], cyclic))
    if not cyclic:
        before, after = np.where(np.isnan(before), after, before), np.where(np.isnan(after), before, after)
    lines: Array = before + (after - before) * (since / np.maximum(since + until, 1))
    return np.moveaxis(lines, 0, axis)


def _latest(series: Array, known: Array, cyclic: bool) -> tuple[Array, Array]:
    """Return the latest known value at each step, and how many steps old it is."""
    values, ages = np.empty(series.shape, np.float32), np.empty(series.shape, np.float32)
    value, age = np.full(series.shape[1:], np.nan, np.float32), np.zeros(series.shape[1:], np.float32)
    for step in [*range(len(series))] * (2 if cyclic else 1):
        np.copyto(value, series[step], where=known[step])
        age += 1
        age *= ~known[step]
        values[step], ages[step] = value, age
    return values, ages
