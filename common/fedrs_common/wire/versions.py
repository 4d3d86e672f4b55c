"""Versions of a part, and the exact difference between two of them."""

import hashlib

import numpy as np
from zlib_ng import zlib_ng

from fedrs_common.tensors import Array, Arrays, Layout, Spec, Tensors


def name_of(wire: Arrays) -> str:
    """Name a version by its content, so that a station can tell that it has rebuilt it rightly."""
    checks = [
        (name, zlib_ng.crc32(np.ascontiguousarray(wire[name]).reshape(-1).view(np.uint8).data)) for name in sorted(wire)
    ]
    return hashlib.sha256(repr(checks).encode()).hexdigest()[:16]


def _bits(array: Array) -> Array:
    """Floats that are close have close bit patterns, and integers wrap around, so subtracting these loses nothing."""
    return array.view(f"i{array.itemsize}")


def difference(new: Arrays, old: Arrays) -> Tensors:
    return Tensors({name: np.asarray(np.subtract(_bits(array), _bits(old[name]))) for name, array in new.items()})


def difference_layout(layout: Layout) -> dict[str, Spec]:
    return {name: Spec(spec.shape, np.dtype(f"i{spec.dtype.itemsize}")) for name, spec in layout.items()}


def advanced(old: Arrays, change: Arrays) -> Tensors:
    return Tensors(
        {name: np.asarray(np.add(_bits(array), change[name])).view(array.dtype) for name, array in old.items()}
    )
