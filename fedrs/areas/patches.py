"""Sums over the patches of a raster, one strip at a time. A patch is pixels of one kind that share sides."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from scipy import ndimage, sparse

from fedrs_common.tensors import Array

Strip = TypeVar("Strip")


def totals(
    strips: Sequence[Strip], read: Callable[[Strip], tuple[Array, Sequence[Array]]]
) -> Iterator[tuple[Array, Array]]:
    """For each strip, yield each pixel's patch, and a row for each patch with the sums of the amounts over all of it.

    `read` gives each pixel's kind, which is 0 outside all patches, and its amounts. The strips are as wide as the
    raster. They are gone through twice: first to join the patches that cross their edges, and then to yield.
    """
    at_edges, links, first, above = [], [np.zeros((2, 0), int)], 0, None
    for strip in strips:
        kinds, amounts = read(strip)
        labels, sums, edge = _labelled(kinds, amounts)
        top, bottom = first + np.searchsorted(edge, labels[[0, -1]])
        if above is not None:
            links.append(np.array([above[0], top])[:, (above[1] == kinds[0]) & (kinds[0] > 0)])
        at_edges.append(sums[edge])
        first, above = first + len(edge), (bottom, kinds[-1])
    pairs = np.hstack(links)
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (first + 1, first + 1))  # It may not be empty.
    wholes = sparse.csgraph.connected_components(graph, directed=False)[1][:first]
    joined = np.column_stack([np.bincount(wholes, amount)[wholes] for amount in np.vstack(at_edges).T])
    for strip in strips:
        labels, sums, edge = _labelled(*read(strip))
        sums[edge], joined = np.split(joined, [len(edge)])
        yield labels, sums


def _labelled(kinds: Array, amounts: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return each pixel's patch from 1, the sums of each patch, and those that reach the top or the bottom."""
    # SciPy knows only one kind. So pixels are set apart, with a bridge between neighbours that are alike.
    is_in = kinds > 0
    apart = np.zeros((2 * len(kinds) - 1, 2 * kinds.shape[1] - 1), bool)
    apart[::2, ::2] = is_in
    apart[1::2, ::2] = is_in[1:] & (kinds[1:] == kinds[:-1])
    apart[::2, 1::2] = is_in[:, 1:] & (kinds[:, 1:] == kinds[:, :-1])
    spread, count = ndimage.label(apart)
    labels = spread[::2, ::2].copy()
    inside = labels[is_in]
    sums = np.column_stack([np.bincount(inside, amount[is_in], count + 1) for amount in amounts])
    return labels, sums, np.setdiff1d(labels[[0, -1]], 0)
