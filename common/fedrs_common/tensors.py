"""Named tensors, their layout and their hash."""

import hashlib
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]


class Tensors(dict[str, Array]):
    """Named arrays that add, subtract, multiply and divide like one vector. No operator works in place."""

    # Makes `np.float64(2) * tensors` call __rmul__, where NumPy would try to make an array of the dict.
    __array_ufunc__ = None

    def map(self, function: Callable[[Array], Array]) -> "Tensors":
        return Tensors({name: np.asarray(function(array)) for name, array in self.items()})

    def zeros(self) -> "Tensors":
        return self.map(np.zeros_like)

    def _combine(self, other: "Tensors | float", operation: Callable[[Any, Any], Array]) -> "Tensors":
        if isinstance(other, Tensors):
            return Tensors({name: np.asarray(operation(array, other[name])) for name, array in self.items()})
        number = float(other)  # A NumPy float64 would widen float32 tensors.
        return self.map(lambda array: operation(array, number))

    def __add__(self, other: "Tensors | float") -> "Tensors":
        return self._combine(other, operator.add)

    def __sub__(self, other: "Tensors | float") -> "Tensors":
        return self._combine(other, operator.sub)

    def __mul__(self, other: "Tensors | float") -> "Tensors":
        return self._combine(other, operator.mul)

    def __truediv__(self, other: "Tensors | float") -> "Tensors":
        return self._combine(other, operator.truediv)

    def __neg__(self) -> "Tensors":
        return self.map(operator.neg)

    __radd__ = __add__
    __rmul__ = __mul__


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Layout: TypeAlias = Mapping[str, Spec]


def layout_of(arrays: Arrays) -> dict[str, Spec]:
    return {name: Spec(array.shape, array.dtype) for name, array in arrays.items()}


def prefixed(prefix: str, arrays: Arrays) -> Tensors:
    return Tensors({f"{prefix}/{name}": array for name, array in arrays.items()})


def under(prefix: str, arrays: Arrays) -> Tensors:
    """Undo `prefixed`, and leave out the other tensors."""
    start = f"{prefix}/"
    return Tensors({name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)})


def flatten(groups: Mapping[str, Arrays]) -> Tensors:
    return Tensors(item for group, arrays in groups.items() for item in prefixed(group, arrays).items())


def unflatten(arrays: Arrays) -> dict[str, Tensors]:
    groups = dict.fromkeys(name.partition("/")[0] for name in arrays)
    return {group: under(group, arrays) for group in groups}


def zeros(layout: Layout) -> Tensors:
    return Tensors({name: np.zeros(*spec) for name, spec in layout.items()})


def summed(terms: Iterable[Arrays]) -> Tensors:
    """Add them up in place, holding one at a time. With no terms, the sum is empty."""
    total = Tensors()
    for term in terms:
        total = total or zeros(layout_of(term))
        with np.errstate(over="ignore", invalid="ignore"):  # Whoever uses the sum checks that it is finite.
            for name in term:
                total[name] += term[name]
        del term  # Or else it would be held while the next is made.
    return total


def first_not_finite(arrays: Arrays) -> str | None:
    """Return the name of a tensor that holds NaN or infinity, if there is one."""
    return next((name for name, array in arrays.items() if not np.isfinite(array).all()), None)


def norm(arrays: Arrays) -> float:
    return math.sqrt(sum(float(np.square(array, dtype=np.float64).sum()) for array in arrays.values()))


def sha256(arrays: Arrays) -> str:
    """Hash names, types, shapes and values, in the order of the names."""
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name}:{array.dtype.name}:{list(array.shape)}\n".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
