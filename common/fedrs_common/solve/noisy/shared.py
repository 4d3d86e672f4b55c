"""A batch with only a share of its noise, in the form in which secure aggregation adds it to the others'.

Nothing may be rounded here. Each station's own noise is too little to cover what the rounding would show of it.
"""

import numpy as np

from fedrs_common.solve.noisy.sums import STEP
from fedrs_common.tensors import Arrays, Tensors


def packed(batch: Arrays) -> Tensors:
    """The scatter travels as its multiples of the noise's grid, modulo 2^32."""
    residues = np.rint(batch["scatter"] / STEP).astype(np.int64).astype(np.uint32)
    return Tensors(batch, scatter=residues, stations=np.array(1.0))


def unpacked(total: Arrays) -> Tensors:
    """Return the one batch that a cohort's add up to."""
    alike = {name: total[name] / total["stations"] for name in ("centre", "bounds")}
    return Tensors(total, scatter=total["scatter"].view(np.int32) * STEP, **alike)
