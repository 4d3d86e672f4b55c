"""Masks whose edges were blurred, by lossy compression or by smoothing. Colours are packed as 0xRRGGBB."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fedrs_common.tensors import Array

GREY = 0x010101

# Each is the most by which red, green or blue may differ.
_STEADY = 8
"""A pixel this near to all its neighbours is inside a region, and shows that region's colour."""
_LOST = 16
"""Compression confuses colours that are nearer than this."""
_ALIKE = 40
"""A colour this near to another is a blurred copy of it."""
_REACH = 96
"""No pixel is moved further than this."""
_FLAT_SIDE = 16
"""JPEG's ripples reach eight pixels, so a square of this side that has one colour was drawn so."""
_MOST_COLOURS = 64
_STRAY_SHARE = 0.01


class LostColoursError(Exception):
    """Its arguments are two colours that compression has mixed up."""


def sharpened(colours: Array, listed: Sequence[int]) -> Array:
    """Give each pixel the nearest colour that is listed, or that a region has. Negative pixels stay as they are."""
    _require_apart({*listed, 0})  # A mask has black wherever nothing was drawn.
    _require_apart(set(_flat(colours).tolist()))
    centres = list(listed)
    for colour, _ in Counter(colours[steady(colours, _STEADY) & (colours >= 0)].tolist()).most_common(_MOST_COLOURS):
        if _distances([colour], centres).min(initial=255) > _ALIKE:
            centres.append(colour)
    if not centres:
        return colours
    distinct, places = np.unique(colours, return_inverse=True)
    distances = _distances(distinct, centres)
    stays = (distinct < 0) | (distances.min(axis=1) > _REACH)
    return np.asarray(np.where(stays, distinct, np.array(centres, colours.dtype)[distances.argmin(axis=1)])[places])


def steady(colours: Array, tolerance: int = 0) -> Array:
    """Return whether each pixel is like its four neighbours."""
    padded = _channels(np.pad(colours, 1, "edge"))
    around = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.asarray(np.all([np.abs(one - padded[1:-1, 1:-1]).max(axis=-1) <= tolerance for one in around], axis=0))


def originals(pixels: Mapping[int, int]) -> list[int]:
    """Return those of the counted colours that are no blurred copies of commoner ones."""
    found: list[int] = []
    for colour, count in Counter(pixels).most_common(_MOST_COLOURS):
        others = zip(found, _distances([colour], found)[0].tolist(), strict=True)
        if all(apart > (_REACH if count < _STRAY_SHARE * pixels[other] else _ALIKE) for other, apart in others):
            found.append(colour)
    return found


def _flat(colours: Array) -> Array:
    rows, columns = (side // _FLAT_SIDE for side in colours.shape)
    squares = colours[: rows * _FLAT_SIDE, : columns * _FLAT_SIDE].reshape(rows, _FLAT_SIDE, columns, _FLAT_SIDE)
    lowest, highest = squares.min(axis=(1, 3)), squares.max(axis=(1, 3))
    return np.asarray(lowest[(lowest == highest) & (lowest >= 0)])


def _require_apart(colours: set[int]) -> None:
    ordered = sorted(colours)[:_MOST_COLOURS]
    if len(close := np.argwhere(np.triu(_distances(ordered, ordered) < _LOST, 1))):
        raise LostColoursError(*(ordered[place] for place in close[0]))


def _channels(colours: Array | Sequence[int]) -> Array:
    return np.asarray(np.asarray(colours, np.int32)[..., None] >> np.array([16, 8, 0], np.int32) & 0xFF, np.int16)


def _distances(colours: Array | Sequence[int], others: Sequence[int]) -> Array:
    return np.asarray(np.abs(_channels(colours)[:, None] - _channels(others)).max(axis=-1))
