"""Joining the statistics of stations that tell different classes apart.

A part's `firsts` gives, for each class, the place of the class under which the part has counted it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from fedrs_common.solve import ridge as ridges
from fedrs_common.solve.statistics import Statistics
from fedrs_common.tensors import Array

_MOST_STEPS, _PRECISION = 300, 1e-5


def projection(firsts: Array) -> Array:
    """Return the matrix that spreads a score evenly over the classes that are counted together."""
    together = firsts[:, None] == firsts
    return np.asarray(together / together.sum(axis=0))


def joined(parts: Sequence[tuple[Array, Statistics]], *, rounded: bool = False) -> Statistics:
    """Return statistics in which each coarse label is shared out among its classes, as the best head would have it.

    That head W solves `Σ G W P + λW = Σ B P` over the parts, so a coarse label binds only its classes' summed score.
    """
    total = reduce(add, (part for _, part in parts))
    whole, largest = ridges.standardise(total, rounded=rounded), max((part for _, part in parts), key=lambda p: p.rows)
    penalty = largest.rows * ridges.choose(ridges.standardise(largest, rounded=rounded))
    # From features with a last one that is always 1, to the standardised features along their principal axes.
    turn = np.zeros((total.width + 1,) * 2)
    turn[:-1, :-1] = whole.axes.T * whole.scale
    turn[:, -1] = np.append(-turn[:-1, :-1] @ whole.mean, 1)
    spreads = [projection(firsts) for firsts, _ in parts]
    grams, crosses = zip(*(part.with_ones() for _, part in parts), strict=True)
    known = np.sum([_on_classes(cross, spread) for cross, spread in zip(crosses, spreads, strict=True)], axis=0)

    def fitted(head: Array, ways: Sequence[Array]) -> Array:
        raw = _on_features(turn.T, head)
        return np.asarray(sum(_on_features(gram, _on_classes(raw, way)) for gram, way in zip(grams, ways, strict=True)))

    # Were all parts' features alike, this would be the whole solve.
    rows, contrasts = np.linalg.eigh(sum(part.rows * spread for (_, part), spread in zip(parts, spreads, strict=True)))
    weights = 1 / (np.outer(np.append(whole.spectrum, 1), rows.clip(min=0)) + penalty)
    weights = weights.reshape(*weights.shape, *[1] * (known.ndim - 2))
    head = _conjugate_gradients(
        lambda head: _on_features(turn, fitted(head, spreads)) + penalty * head,
        _on_features(turn, known),
        lambda residual: _on_classes(weights * _on_classes(residual, contrasts), contrasts.T),
    )
    filled = known + fitted(head, [np.eye(len(spread)) - spread for spread in spreads])
    return replace(total, cross=filled[:-1], targets=filled[-1])


def _on_features(matrix: Array, head: Array) -> Array:
    return np.tensordot(matrix, head, 1)


def _on_classes(head: Array, matrix: Array) -> Array:
    return np.moveaxis(np.tensordot(head, matrix, (1, 0)), -1, 1)


def _conjugate_gradients(times: Callable[[Array], Array], wanted: Array, roughly: Callable[[Array], Array]) -> Array:
    """Return what `times` turns into `wanted`. `roughly` is near its inverse."""
    found, residual = np.zeros_like(wanted), wanted
    direction = roughly(residual)
    size = first = np.vdot(residual, direction)
    for _ in range(_MOST_STEPS):
        if size <= _PRECISION**2 * first:
            break
        moved = times(direction)
        step = size / np.vdot(direction, moved)
        found, residual, before = found + step * direction, residual - step * moved, size
        size = np.vdot(residual, turned := roughly(residual))
        direction = turned + size / before * direction
    return found
