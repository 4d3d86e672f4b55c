"""Sums over the connected patches of a raster that is seen one strip at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage, sparse

from fedrs_common.tensors import Array

Strip = TypeVar("Strip")


def totals(strips: Sequence[Strip], weights: Callable[[Strip], Array]) -> Iterator[Array]:
    """Yield an array for each strip, in which a pixel has the sum of the weights in its patch.

    A patch is pixels with a weight above 0 that share sides. The strips are as wide as the raster, and are gone through
    twice: first to join the patches that cross their edges, which are all that is kept of them.
    """
    at_edges, links, first, above = [], [np.zeros((2, 0), int)], 0, None
    for strip in strips:
        labels, sums, edge = _labelled(weights(strip))
        top, bottom = (np.where(row > 0, first + np.searchsorted(edge, row), -1) for row in labels[[0, -1]])
        if above is not None:
            links.append(np.array([above, top])[:, (above >= 0) & (top >= 0)])
        at_edges.append(sums[edge])
        first, above = first + len(edge), bottom
    pairs = np.hstack(links)
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (first + 1, first + 1))  # It may not be empty.
    wholes = sparse.csgraph.connected_components(graph, directed=False)[1][:first]
    joined = np.bincount(wholes, np.concatenate(at_edges))[wholes]
    for strip in strips:
        labels, sums, edge = _labelled(weights(strip))
        sums[edge], joined = np.split(joined, [len(edge)])
        yield sums[labels]


def _labelled(weights: Array) -> tuple[Array, Array, Array]:
    """Return each pixel's patch from 1, the sum of each patch, and those that reach the top or the bottom."""
    labels, _ = ndimage.label(weights > 0)
    return labels, np.bincount(labels.ravel(), weights.ravel()), np.setdiff1d(labels[[0, -1]], 0)
