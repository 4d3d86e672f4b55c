"""A secure sum in which some tensors are meant to wrap around."""

from typing import Any

import numpy as np

from fedrs_common.privacy.ring import Ring
from fedrs_common.tensors import Array, Arrays, Layout, Spec, Tensors
from fedrs_common.wire.chunks import PayloadError

_CHECK = "ring/residues"


class RingWithResidues(Ring):
    """Tensors of unsigned integers travel as they are, and are summed modulo the size of their type."""

    def __init__(self, layout: Layout, *terms: Any, **options: Any) -> None:
        self._residues = {name: spec for name, spec in layout.items() if spec.dtype.kind == "u"}
        super().__init__({name: layout[name] for name in layout if name not in self._residues}, *terms, **options)
        self._beside = {**self._residues, _CHECK: Spec((len(self._residues),), np.dtype("u2"))}
        self.layout = {**self.layout, **self._beside}

    @staticmethod
    def suits(layout: Layout) -> bool:
        return any(spec.dtype.kind == "u" for spec in layout.values())

    def _check(self, arrays: Arrays) -> Array:
        totals = [int(arrays[name].sum(dtype=np.uint64)) for name in self._residues]
        return np.array(totals, np.uint64).astype(np.uint16)

    def shrink(self, arrays: Arrays, rng: np.random.Generator) -> Tensors:
        residues = {name: arrays[name].copy() for name in self._residues}  # Masks are added in place.
        return Tensors({**super().shrink(arrays, rng), **residues, _CHECK: self._check(arrays)})

    def expand(self, wire: Arrays) -> Tensors:
        if (self._check(wire) != wire[_CHECK]).any():
            raise PayloadError("the residues do not match their check value, so a station sent or masked them wrongly")
        others = super().expand({name: array for name, array in wire.items() if name not in self._beside})
        return Tensors({**others, **{name: wire[name] for name in self._residues}})
