"""Masks that no usual name gives away, known by their pixels and by having the names of the images beside them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numpy as np

from fedrs_common.imagery.labels import roles
from fedrs_common.imagery.labels.masks import Pair
from fedrs_common.imagery.rasters import band_names, formats, products, scenes
from fedrs_common.imagery.rasters.opening import opened
from fedrs_common.imagery.rasters.raster import UnreadableImageError

Names = tuple[str, ...]

_MOST_KINDS = 8
"""More folders side by side than this are classes or scenes, and are not opened."""
_FILES_LOOKED_AT = 24
"""In a set of floods or fires most masks may be empty."""
_OF_QUALITY = roles.vocabulary("qa scl quality udm")
_MOST_VALUES, _THEIR_SHARE, _LIKE_A_NEIGHBOUR = 32, 0.95, 0.6
_CONTRAST = 64
_LOSSY = (".jpg", ".jpeg")


def pairs(files: Mapping[str, Path]) -> list[Pair]:
    """Find the masks among images, which are given by their paths below one folder. One may fit several images."""
    found = []
    for kinds in _side_by_side({name: path for name, path in files.items() if not products.expected_metadata(path)}):
        for masks, images in itertools.permutations(kinds, 2):
            matched = _matched(masks, images) if _may_be_masks(masks[0]) else []
            if matched and _are_masks(masks, files) and _are_images(images, files):
                found += matched
    return list(dict.fromkeys(found))


def _side_by_side(files: Mapping[str, Path]) -> Iterator[list[Names]]:
    """Yield the files of folders whose paths differ in one name. Within a folder, those called masks stand apart."""
    kinds = defaultdict[tuple[Names, bool], list[str]](list)
    for file in files:
        *folder, name = file.split("/")
        kinds[tuple(folder), _says_mask(name)].append(file)
    near = defaultdict[tuple[Names, Names], list[Names]](list)
    for (parts, _), names in kinds.items():
        for level in range(max(1, len(parts))):
            near[parts[:level], parts[level + 1 :]].append(tuple(names))
    return (own for own in near.values() if len(own) <= _MOST_KINDS)


def _says_mask(name: str) -> bool:
    return not roles.MAYBE_MASKS.isdisjoint(roles.words(name))


def _may_be_masks(name: str) -> bool:
    """A product's quality layer is as plain as a mask, and JPEG makes calm water so."""
    return _OF_QUALITY.isdisjoint(roles.words(name)) and (_says_mask(name) or not name.lower().endswith(_LOSSY))


def _matched(masks: Names, images: Names) -> list[Pair]:
    """Pair them in the way that fits most, if that fits half of the masks."""
    best: list[Pair] = []
    for of_masks, of_images in zip(_subjects(masks), _subjects(images), strict=False):
        by_subject = defaultdict[Names, list[str]](list)
        for image, subject in zip(images, of_images, strict=True):
            by_subject[subject].append(image)
        own = [
            Pair(image, mask) for mask, subject in zip(masks, of_masks, strict=True) for image in by_subject[subject]
        ]
        best = max(best, own, key=_masks_in)
    return best if 2 * _masks_in(best) >= len(masks) else []


def _masks_in(found: Sequence[Pair]) -> int:
    return len({pair.mask for pair in found})


@lru_cache(maxsize=_MOST_KINDS)
def _subjects(files: Names) -> list[list[Names]]:
    """Return the stems, then their words without the ending that all share, and then without the beginning too."""
    stems = [
        "".join(band.scene[1:]).strip("/_-. ") if (band := band_names.in_path(Path(file))) else PurePosixPath(file).stem
        for file in files
    ]
    whole: list[Names] = [(stem,) for stem in stems]
    if len(set(stems)) < 2:
        return [whole]
    words = [own[::-1] for own in _without_shared_start([tuple(roles.words(stem))[::-1] for stem in stems])]
    return [whole, words, _without_shared_start(words)]


def _without_shared_start(names: Sequence[Names]) -> list[Names]:
    start = roles.shared_start(names)
    return [name[start:] for name in names]


def _are_masks(names: Names, files: Mapping[str, Path]) -> bool:
    """All are plain, and some have several classes."""
    return all(_regions(names, files)) and any(count > 1 for count in _regions(names, files))


def _are_images(names: Names, files: Mapping[str, Path]) -> bool:
    return not all(_regions(names, files))


def _regions(names: Names, files: Mapping[str, Path]) -> Iterator[int]:
    for name in names[:: max(1, len(names) // _FILES_LOOKED_AT)]:
        yield _classes_in(files[name], scenes.version((files[name],)), _says_mask(name))


@lru_cache(maxsize=1024)
def _classes_in(path: Path, version: object, is_called_a_mask: bool) -> int:
    """Count the values of a file that has a few flat regions. It is 0 for any other."""
    with suppress(UnreadableImageError), opened(path) as source:
        is_lossy = formats.is_lossy(source.dataset)
        if source.band_count > 4 or (is_lossy and not is_called_a_mask):
            return 0
        source.require_small_blocks()
        values = np.concatenate([source.stored(source.stored_box(box)) for box in source.samples()], axis=1)
        values = np.nan_to_num(values[:3].astype(float), nan=-1)
        values = np.round(values / _CONTRAST) * _CONTRAST if is_lossy else values
        alike = min((np.diff(values, axis=axis, append=0) == 0).all(axis=0).mean() for axis in (1, 2))
        if alike < _LIKE_A_NEIGHBOUR:
            return 0
        counts = np.sort(np.unique(np.tensordot([2**16, 2**8, 1][: len(values)], values, 1), return_counts=True)[1])
        if counts[-_MOST_VALUES:].sum() >= _THEIR_SHARE * counts.sum():
            is_grey = (values == values[0]).all()
            return len(counts) if is_grey or np.ptp(values, axis=(1, 2)).max() >= _CONTRAST else 1
    return 0
