"""Filling the gaps in series of values."""

import numpy as np

from fedrs_common.tensors import Array

_NEVER = 1e30
"""The age of the latest known value, before there is one."""


def filled(values: Array, axis: int = 0, *, cyclic: bool = False) -> Array:
    """Return float32 values in which each NaN lies on the line between its nearest known neighbours along `axis`.

    A gap at an end takes the nearest value, unless the series is `cyclic`, as December is followed by January.
    A series with no known value stays NaN.
    """
    series = np.array(np.moveaxis(values, axis, 0), np.float32, order="C")
    missing, ages = np.isnan(series), np.empty_like(series)
    steps = [*range(len(series))] * (2 if cyclic else 1)  # A first lap finds what lies beyond the end.
    value, age = np.zeros(series.shape[1:], np.float32), np.full(series.shape[1:], _NEVER, np.float32)
    for step in steps:
        np.copyto(value, series[step], where=~missing[step])
        age *= missing[step]
        age += 1
        series[step], ages[step] = value, age
    # Going backwards, each step covers its share of the way from the value after it to the latest known one.
    value[missing.all(axis=0)] = np.nan
    for lap, step in enumerate(reversed(steps)):
        share = 1 / ages[step]
        value = series[step] * share + value * (1 - share)
        if lap >= len(steps) - len(series):
            series[step] = value
    return np.moveaxis(series, 0, axis)
