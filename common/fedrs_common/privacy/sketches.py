"""A few numbers from which the length of a sum can be told, though no station knows that sum.

A count sketch adds values up in buckets, with random signs. The sum of the stations' sketches is the sketch of their
sum, and has on average the same squared length as that sum.
"""

import hashlib
import math

import numpy as np

from fedrs_common.privacy import masks
from fedrs_common.tensors import Array, Arrays, Layout, Spec, Tensors, norm
from fedrs_common.wire.codecs import CHANGES

_SKETCHES = "ring/sketches"
_FEWEST_BUCKETS, _MOST_BUCKETS, _VALUES_PER_BUCKET = 8, 64, 512


def public_bytes(count: int, *purpose: int | str) -> Array:
    """Random bytes on which all parties agree. NumPy's generators may change from one of its versions to the next."""
    stream = np.zeros(count, np.uint8)
    masks.apply({"": stream}, [(hashlib.sha256(repr(purpose).encode()).digest(), 1)])
    return stream


def public_signs(count: int, *purpose: int | str) -> Array:
    return np.unpackbits(public_bytes(-(-count // 8), *purpose), count=count).view(np.int8) * 2 - 1


def sketch(values: Array, buckets: int, *purpose: int | str) -> Array:
    signed = values.reshape(-1) * public_signs(values.size, *purpose)
    starts = np.arange(buckets) * values.size // buckets
    return np.add.reduceat(signed, starts, dtype=np.float64 if values.dtype.kind == "f" else np.int64)


class ChangeSketches:
    """The sketch and the length of each tensor of changes in a layout."""

    def __init__(self, layout: Layout, seed: int, round: int) -> None:
        self.sizes = {name: spec.size for name, spec in layout.items() if name.startswith(CHANGES) and spec.size}
        self._purpose = seed, round, "sketch"
        self._buckets = {
            name: min(size, _MOST_BUCKETS, max(_FEWEST_BUCKETS, size // _VALUES_PER_BUCKET))
            for name, size in self.sizes.items()
        }
        # They travel as one tensor, since a name costs as much as a small sketch.
        self.layout = {_SKETCHES: Spec((sum(self._buckets.values()) + len(self.sizes),), np.dtype("f8"))}

    def of(self, arrays: Arrays) -> Tensors:
        each = [sketch(arrays[name], buckets, *self._purpose, name) for name, buckets in self._buckets.items()]
        lengths = [norm({name: arrays[name]}) for name in self.sizes]
        return Tensors({_SKETCHES: np.concatenate([*each, lengths])})

    def scales(self, total: Arrays, stations: int) -> list[float]:
        """From the summed sketches, the root mean square to expect of each tensor of the stations' mean."""
        *each, lengths = np.split(total[_SKETCHES], np.cumsum(list(self._buckets.values())))
        # Changes that cancel do so only while all stations are there. Without a third of them, about this much is left.
        least = lengths / (2 * math.sqrt(stations))
        of_sums = np.maximum([np.linalg.norm(buckets) for buckets in each], least)
        scales: list[float] = (of_sums / np.sqrt(list(self.sizes.values())) / stations).tolist()
        return scales
