"""Laying dates on the calendar of `data.period_days`, which begins on 1 January of whatever year."""

from collections.abc import Sequence
from datetime import date

import numpy as np

from fedrs_common.config.sections import periods_in_a_year
from fedrs_common.imagery import gaps
from fedrs_common.tensors import Array

_PIXELS_AT_A_TIME = 8192
"""So few that all their periods stay in the processor's cache."""


def period_of(day: date, period_days: int) -> int:
    """Count from 0. The last period takes the days that are left over."""
    return min((day.timetuple().tm_yday - 1) // period_days, periods_in_a_year(period_days) - 1)


def composite(days: Sequence[date], pixels: Sequence[Array], valid: Sequence[Array], period_days: int) -> Array:
    """Return the bands of each period in turn: the mean of its dates that have data, or else filled in.

    Each date has bands, rows and columns of unsigned integers, which are zero where they are not valid.
    """
    (bands, rows, columns), count = pixels[0].shape, periods_in_a_year(period_days)
    periods, step = [period_of(day, period_days) for day in days], max(1, _PIXELS_AT_A_TIME // columns)
    result = np.empty((count, bands, rows, columns), pixels[0].dtype)
    for band in range(bands):
        for top in range(0, rows, step):
            part = band, slice(top, top + step)
            sums, counts = np.zeros((2, count, *pixels[0][part].shape), np.float32)
            for period, values, known in zip(periods, pixels, valid, strict=True):
                sums[period] += values[part]
                counts[period] += known[part]
            counts[0] += ~counts.any(axis=0)  # A pixel with no data at all is zero throughout.
            with np.errstate(invalid="ignore"):
                sums /= counts
            np.rint(gaps.filled(sums, cyclic=True), out=result[:, *part], casting="unsafe")
    return result.reshape(-1, rows, columns)
