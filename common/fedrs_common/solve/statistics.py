"""The sums over samples from which a linear head is solved."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedrs_common.solve import triangle
from fedrs_common.tensors import Array, Arrays, Tensors, summed

ARRAY_NAMES = ("gram", "cross", "classes")
"""The names under which the Gram matrix, the cross products and the sums of the targets travel and are stored."""
CLASS_AXES = {"cross": 1, "classes": 0}
"""The axis along which each of those arrays has a place for every class, if it has one."""


@dataclass(frozen=True, eq=False)
class Statistics:
    """Sums over rows of features and their targets. Those of several stations add up to those of all their rows.

    A row's targets are not negative, and add up to its weight. Their shape tells the kind of label:

    - `(classes,)` is one label for each row.
    - `(classes, 2)` is a no and a yes for each class, where a row may have several labels.
    - `(classes, cells)` is one label for each of a row's cells, of which there are more than two.
    """

    gram: Array
    """The upper triangle of the features' products with each other, with each row counted by its weight."""
    cross: Array
    """The products of each feature, along the first axis, with each target."""
    targets: Array
    """The sum of each target. With one label for each row, these are the classes' counts."""
    classes: tuple[str, ...] = ()
    """The names of the classes in their order, or empty where the classes are known only by their places."""

    # Makes `np.float64(2) * statistics` call __rmul__.
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        if self.classes and len(self.classes) != len(self.targets):
            raise ValueError(f"{len(self.classes)} names cannot be those of {len(self.targets)} classes")

    @classmethod
    def of(cls, batches: Iterable[tuple[Array, Array]], classes: Sequence[str] = ()) -> Self:
        """Sum batches of rows and their targets, holding one batch at a time."""
        sums = summed(_products(rows.astype(np.float64), targets) for rows, targets in batches)
        return cls(triangle.of(sums["gram"]), sums["cross"], sums["targets"], tuple(classes))

    @classmethod
    def from_arrays(cls, arrays: Arrays, classes: Sequence[str] = ()) -> Self:
        gram, cross, targets = (np.asarray(arrays[name], np.float64) for name in ARRAY_NAMES)
        return cls(gram, cross, targets, tuple(classes))

    def to_arrays(self) -> Tensors:
        return Tensors(zip(ARRAY_NAMES, (self.gram, self.cross, self.targets), strict=True))

    @property
    def width(self) -> int:
        """The number of features."""
        return len(self.cross)

    @property
    def rows(self) -> float:
        """The number of rows, each counted by its weight."""
        return float(self.targets.sum())

    @property
    def is_multilabel(self) -> bool:
        return self.targets.shape[1:] == (2,)

    @property
    def choices(self) -> int:
        """The number of choices that share a row's weight: one for each cell, or a yes or no for each class."""
        return len(self.targets) if self.is_multilabel else math.prod(self.targets.shape[1:])

    @property
    def squares(self) -> Array:
        """Each feature's sum of squares, which is the diagonal of the Gram matrix."""
        return triangle.at(self.gram, self.width, np.arange(self.width), np.arange(self.width))

    def flat(self) -> tuple[Array, Array]:
        """Return the cross products and the sums of the targets, with all targets along one axis."""
        return self.cross.reshape(self.width, -1), self.targets.ravel()

    def with_ones(self) -> tuple[Array, Array]:
        """Return the whole Gram matrix and the cross products, with a last feature that is always one."""
        gram = np.pad(triangle.to_matrix(self.gram, self.width), (0, 1))
        gram[-1] = gram[:, -1] = np.append(self.flat()[0].sum(axis=1), self.rows)
        return gram, np.concatenate([self.cross, self.targets[None]])

    def of_features(self, features: Array) -> Self:
        """Return the statistics of some features alone, given by their places in rising order."""
        rows, columns = (features[places] for places in np.triu_indices(len(features)))
        return replace(self, gram=triangle.at(self.gram, self.width, rows, columns), cross=self.cross[features])

    def with_classes(self, classes: Sequence[str]) -> Self:
        """Lay the statistics on a list of classes that holds all of theirs. A new class gets zeros."""
        if tuple(classes) == self.classes:
            return self
        if not self.classes or not set(self.classes) <= set(classes):
            raise ValueError(f"statistics of the classes {list(self.classes)} cannot be laid on {list(classes)}")
        if self.is_multilabel and len(classes) > len(self.classes):
            raise ValueError("statistics of several labels a row do not tell which rows have a new class")
        cross, targets = by_name(self.cross, 1, self.classes, classes), by_name(self.targets, 0, self.classes, classes)
        return replace(self, cross=cross, targets=targets, classes=tuple(classes))

    def __add__(self, other: Self) -> Self:
        """Add class to class by name. The sum has the classes of the first, and then those new in the second."""
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        ours, theirs = self.with_classes(classes), other.with_classes(classes)
        if ours.cross.shape != theirs.cross.shape:
            raise ValueError(f"statistics of the shapes {ours.cross.shape} and {theirs.cross.shape} do not add up")
        return self.from_arrays(ours.to_arrays() + theirs.to_arrays(), classes)

    def __mul__(self, factor: float) -> Self:
        """Count every row that many times."""
        return self.from_arrays(self.to_arrays() * factor, self.classes)

    __rmul__ = __mul__


def row_weights(targets: Array) -> Array:
    return np.asarray(targets.sum(axis=tuple(range(1, targets.ndim))))


def _products(rows: Array, targets: Array) -> Tensors:
    weighted = rows * np.sqrt(row_weights(targets))[:, None]
    cross = rows.T @ targets.reshape(len(rows), math.prod(targets.shape[1:]))
    return Tensors(gram=weighted.T @ weighted, cross=cross.reshape(-1, *targets.shape[1:]), targets=targets.sum(axis=0))


def by_name(array: Array, axis: int, old: Sequence[str], new: Sequence[str]) -> Array:
    """Move each class along an axis to its place in the new list. A new class gets zeros."""
    places = {name: place for place, name in enumerate(old)}
    padded = np.insert(array, len(old), 0, axis=axis)
    return np.take(padded, [places.get(name, len(old)) for name in new], axis=axis)
