"""How many images of each class each station gets: a matrix of stations by classes."""

import numpy as np

from fedrs_common.config.sections import Stations
from fedrs_common.errors import InputError
from fedrs_common.tensors import Array

_DS2_MAIN_SHARE = 0.8
_DS3_CLASSES = 5
_DIRICHLET_DRAWS = 200


def counts(stations: Stations, sizes: Array, rng: np.random.Generator) -> Array:
    """Deal classes of the given sizes. Each column of the result sums to its class's size."""
    count = stations.count
    match stations.partition:
        case "iid":
            labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
            return np.stack([np.bincount(part, minlength=len(sizes)) for part in np.array_split(labels, count)])
        case "dirichlet":
            return _dirichlet(count, sizes, stations.alpha, rng)
        case "ds1":
            return apportion(np.ones((count, len(sizes))), sizes)
        case "ds2":
            return apportion(_two_main_classes(count, sizes, rng), sizes)
        case "ds3":
            return apportion(_five_classes(count, len(sizes), rng), sizes)
    raise ValueError(f"{stations.partition} is not dealt by class")


def apportion(weights: Array, sizes: Array) -> Array:
    """Round each column's proportions to whole images. Ties go to the station that has the fewest."""
    result = np.zeros(weights.shape, np.int64)
    for column, size in enumerate(sizes):
        exact = np.round(weights[:, column] / weights[:, column].sum() * size, 9)
        whole = np.floor(exact).astype(np.int64)
        neediest = np.lexsort((result.sum(axis=1), whole - exact))
        whole[neediest[: size - whole.sum()]] += 1
        result[:, column] = whole
    return result


def _dirichlet(count: int, sizes: Array, alpha: float, rng: np.random.Generator) -> Array:
    for _ in range(_DIRICHLET_DRAWS):
        dealt = apportion(rng.dirichlet(np.full(count, alpha), len(sizes)).T, sizes)
        if dealt.sum(axis=1).all():
            return dealt
    raise InputError(
        f"A Dirichlet({alpha}) partition of {sizes.sum()} images keeps leaving one of {count} stations empty. "
        "Raise stations.alpha, or use fewer stations or more images."
    )


def _chosen(count: int, classes: int, each: int, rng: np.random.Generator) -> Array:
    """Give each station some classes, at random among those that have been given least."""
    chosen = np.zeros((count, classes), bool)
    for row in chosen:
        row[np.lexsort((rng.random(classes), chosen.sum(axis=0)))[:each]] = True
    return chosen


def _five_classes(count: int, classes: int, rng: np.random.Generator) -> Array:
    if not _DS3_CLASSES <= classes <= _DS3_CLASSES * count:
        raise InputError(
            f"Partition 'ds3' gives each station exactly {_DS3_CLASSES} classes, so {count} stations cannot "
            f"hold {classes} classes between them. Change stations.count, or choose another partition."
        )
    return _chosen(count, classes, _DS3_CLASSES, rng).astype(float)


def _two_main_classes(count: int, sizes: Array, rng: np.random.Generator) -> Array:
    """Fit proportions by turns to the classes' sizes and to each station's 80/20, until both hold."""
    if len(sizes) > 2:
        main = _chosen(count, len(sizes), 2, rng)
        weights = np.ones(main.shape)
        for _ in range(500):
            share = (weights * main).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
            weights *= np.where(main, _DS2_MAIN_SHARE / share, (1 - _DS2_MAIN_SHARE) / (1 - share))
            weights *= sizes / weights.sum(axis=0)
        if np.allclose((weights * main).sum(axis=1) / weights.sum(axis=1), _DS2_MAIN_SHARE, atol=0.02):
            return weights
    raise InputError(
        f"Partition 'ds2' takes 80% of a station's images from two classes and the rest from the others. With "
        f"{count} stations and {len(sizes)} classes, that cannot deal every image. It needs at least 3 classes, "
        "and about one station for every two. Change stations.count, or choose another partition."
    )
