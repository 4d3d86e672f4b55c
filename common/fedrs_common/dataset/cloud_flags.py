"""Telling a band that flags clouds from those that measure, for `fedrs inspect` to suggest it."""

from collections.abc import Sequence

import numpy as np

from fedrs_common.imagery import clouds
from fedrs_common.imagery.clouds import Clouds
from fedrs_common.tensors import Array

_FMASK = {0, 1, 2, 3, 4, 255}
_FEWEST_MEASURED_VALUES = 16


def guessed(names: Sequence[str], values: Array) -> Clouds | None:
    """Return a band with a quality layer's name, or a last one of few values whose cloud is brighter than its sky.

    `values` has bands and pixels, with NaN for no data.
    """
    if len(names) < 2:
        return None
    if named := next((name for name in names if clouds.code_of(name)), None):
        return Clouds(named)
    first, flags = values[[0, -1]][:, ~np.isnan(values[0])]
    flags = np.nan_to_num(flags)  # A file's nodata can be the zero of a clear sky.
    held = set(np.unique(flags).tolist())
    if not held <= _FMASK or len(np.unique(first)) < _FEWEST_MEASURED_VALUES:
        return None
    if held == {0}:
        return Clouds(len(names))
    cloud = 4 if 4 in held else 1 if held <= {0, 1, 255} else None
    if not {0, cloud} <= held or first[flags == cloud].mean() <= first[flags == 0].mean():
        return None
    return Clouds(len(names), "fmask" if cloud == 4 else (1, 255))
