"""Tensors as integers that secure aggregation can mask, and whose sum over a cohort cannot wrap around."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedrs_common.tensors import Array, Arrays, Layout, Spec, Tensors
from fedrs_common.wire.chunks import OutOfRangeError, PayloadError
from fedrs_common.wire.codecs import CHANGES, round_stochastically

# For each codec, the narrowest integers and how many times its expected size a value may be before it is clipped.
_PRECISION = {"quantized": (8, 24), "fp16": (16, 128), "lossless": (32, 4096), "none": (32, 4096)}
_FEWEST_LEVELS = 12
_SMALL_TENSOR = 4096
WIDE_STEP = 2.0**-30
_BLIND_STEP = 2.0**-16

_CHECK, _SIZES, _CLIPPED = "ring/check", "ring/sizes", "ring/clipped"


class _Grid(NamedTuple):
    bits: int
    step: float


class Ring:
    """The integers of one secure sum. All its stations use the same, which follow from terms that they have signed."""

    def __init__(
        self, layout: Layout, members: int, codec: str, scales: Sequence[float], *, finer: bool, hide_sizes: bool
    ) -> None:
        """`finer` takes smaller steps. `hide_sizes` leaves out the changes' sizes and the count of clipped values."""
        self._members = max(members, 1)
        self._changes = [name for name in layout if name.startswith(CHANGES)]
        self._hide_sizes = hide_sizes
        reported = {_SIZES: Spec((len(self._changes),), np.dtype("f8")), _CLIPPED: Spec((), np.dtype("i8"))}
        self._plain = {**layout, **({} if hide_sizes else reported)}
        self._grids = {
            name: _Grid(64, WIDE_STEP if spec.dtype.kind == "f" else 1.0) for name, spec in self._plain.items()
        }
        for index, name in enumerate(self._changes):
            if index < len(scales) and 0 < scales[index] < np.inf:
                self._grids[name] = self._fitted(codec, scales[index], finer or layout[name].size < _SMALL_TENSOR)
            elif codec in ("quantized", "fp16"):
                self._grids[name] = _Grid(32, _BLIND_STEP)
        self.layout = {
            name: Spec(self._plain[name].shape, np.dtype(f"u{g.bits // 8}")) for name, g in self._grids.items()
        }
        self.layout[_CHECK] = Spec((1,), np.dtype("u8"))

    def _fitted(self, codec: str, scale: float, finer: bool) -> _Grid:
        bits, reach = _PRECISION[codec]
        if finer:
            bits, reach = max(bits, 16), max(reach, 96)
        while self._limit(bits) < _FEWEST_LEVELS * (reach // 24):
            bits *= 2
        return _Grid(bits, reach * scale / self._limit(bits))

    def _limit(self, bits: int) -> int:
        """The largest value of which the cohort's sum still fits. 62 bits leave room for a float's rounding."""
        return ((1 << min(bits - 1, 62)) - 1) // self._members

    def shrink(self, arrays: Arrays, rng: np.random.Generator) -> Tensors:
        wire, clipped = Tensors(), 0
        for name in self._changes:
            bits, step = self._grids[name]
            limit = self._limit(bits)
            scaled = np.divide(arrays[name], step, dtype=np.float32 if bits <= 16 else np.float64)
            clipped += int(np.count_nonzero(np.abs(scaled) > limit))
            wire[name] = np.asarray(round_stochastically(scaled, rng).clip(-limit, limit), f"i{bits // 8}")
        sizes = [np.linalg.norm(arrays[name]) / np.sqrt(max(arrays[name].size, 1)) for name in self._changes]
        exact = {**arrays, _SIZES: np.array(sizes), _CLIPPED: np.asarray(clipped)}
        for name in self._plain.keys() - wire.keys():
            scaled = np.rint(np.divide(exact[name], self._grids[name].step, dtype=np.float64))
            if (np.abs(scaled) > self._limit(64)).any():
                raise OutOfRangeError(f"tensor {name!r} is too large for a masked sum of {self._members} stations")
            wire[name] = np.asarray(scaled, np.int64)
        return self._checked(wire)

    def _checked(self, signed: Tensors) -> Tensors:
        wire = signed.map(lambda array: np.asarray(array, order="C").view(f"u{array.itemsize}"))
        wire[_CHECK] = _total(signed)
        return wire

    def with_noise(self, wire: Arrays, noise: Arrays) -> Tensors:
        """Add noise on the grid, after the update has been rounded to it."""
        signed = _signed(wire)
        for name in self._changes:
            bits, step = self._grids[name]
            noisy = (signed[name] + np.rint(noise[name] / step)).clip(-self._limit(bits), self._limit(bits))
            signed[name] = noisy.astype(signed[name].dtype)
        return self._checked(signed)

    def expand(self, wire: Arrays) -> Tensors:
        """Decode one station's integers, or an unmasked sum of them."""
        signed = _signed(wire)
        if _total(signed) != wire[_CHECK]:
            raise PayloadError("the sum does not match its check value, so a station sent or masked something wrongly")
        return Tensors(
            {name: np.asarray(signed[name] * self._grids[name].step, spec.dtype) for name, spec in self._plain.items()}
        )

    def observed(self, total: Arrays, survivors: int) -> tuple[list[float], float | None]:
        """From a decoded sum, the scales for the next one, and the share of the values that were clipped."""
        values = survivors * sum(self._plain[name].size for name in self._changes)
        if self._hide_sizes or not values:
            return [], None
        return (total[_SIZES] / survivors).tolist(), int(total[_CLIPPED]) / values


def _signed(wire: Arrays) -> Tensors:
    return Tensors({name: array.view(f"i{array.itemsize}") for name, array in wire.items() if name != _CHECK})


def _total(signed: Arrays) -> Array:
    return np.array([sum(int(array.sum(dtype=np.int64)) for array in signed.values()) % 2**64], np.uint64)
