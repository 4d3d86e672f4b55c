"""Fed3R's sums in few bytes. Each form rounds only the scatter of the features about their classes' means coarsely.

That is the large part of the sums, and the part that a ridge blurs anyway. Both forms are worked out from the sums
alone, and so disclose no more than those do.
"""

import logging

import numpy as np

from fedrs_common.tensors import Array, Arrays, Tensors

log = logging.getLogger(__name__)

# In deviations of one image's feature, so that the error stays a small part of that of sampling, however many images.
_FACTOR_STEP, _CLASS_STEP = 1 / 3, 1 / 16
_LARGEST = 2**15 - 1
_LEAST_SPREAD = 2.0**-24
_HEADROOM = 8
"""How many times the surveyed scatter a cohort's may be. Stations that differ scatter more together than apart."""


def _between(cross: Array, classes: Array) -> Array:
    """The part of the Gram matrix that the classes' means explain."""
    explained: Array = _over(cross, classes) @ cross.T
    return explained


def diagonal_of(gram: Array, width: int) -> Array:
    rows = np.arange(width)
    diagonal: Array = gram[rows * width - rows * (rows - 1) // 2]
    return diagonal


def among(gram: Array, width: int, features: Array) -> Array:
    """The rows and columns of some features."""
    rows, columns = np.minimum.outer(features, features), np.maximum.outer(features, features)
    matrix: Array = gram[rows * width - rows * (rows + 1) // 2 + columns]
    return matrix


def _upper(matrix: Array) -> Array:
    upper: Array = matrix[np.triu_indices(len(matrix))]
    return upper


def _symmetric(upper: Array, width: int) -> Array:
    matrix = np.zeros((width, width))
    matrix[np.triu_indices(width)] = upper
    return matrix + np.triu(matrix, 1).T


def within(gram: Array, cross: Array, classes: Array) -> Array:
    """The scatter of the features about their classes' means."""
    matrix: Array = _symmetric(gram, len(cross)) - _between(cross, classes)
    return matrix


def _over(values: Array, divisors: Array) -> Array:
    """Zero where the divisor is."""
    return np.where(divisors != 0, values / np.where(divisors != 0, divisors, 1), 0.0)


def to_factor(sums: Arrays, finer: float = 1) -> Tensors:
    """For a plain sum: a rounded square root of the scatter, with no more rows that are not zero than images.

    However coarsely it is rounded, it gives the sums of some set of images, so their total cannot be indefinite.
    """
    gram, cross, classes = sums["gram"], sums["cross"], sums["classes"]
    width, images = len(cross), max(classes.sum(), 1)
    mean, squares = cross.sum(axis=1) / images, diagonal_of(gram, width)
    offsets = _over(cross - np.outer(mean, classes), np.sqrt(classes))
    between = np.square(offsets).sum(axis=1)
    class_step = (_CLASS_STEP / finer * np.sqrt(between / images)).astype(np.float32)

    rest = squares - images * mean**2 - between
    varies = np.flatnonzero(rest > 1e-12 * squares)  # Less is the error of the subtraction.
    factor, factor_step = np.zeros((width, width), np.int16), np.zeros(width, np.float32)
    if len(varies):
        scatter = within(gram, cross, classes)[np.ix_(varies, varies)]
        lengths = np.sqrt(rest[varies])
        freedom = max(images - np.count_nonzero(classes), 1)
        root = _root(scatter / np.outer(lengths, lengths))
        factor[: len(root), varies] = np.rint(root * min(finer * np.sqrt(freedom) / _FACTOR_STEP, _LARGEST / 2))
        # This step gives each feature its own variance back, which rounding would have enlarged.
        factor_step[varies] = _over(lengths, np.linalg.norm(factor[: len(root), varies], axis=0))
    return Tensors(
        classes=classes,
        mean=mean.astype(np.float32),
        offsets=np.rint(_over(offsets.T, class_step)).astype(np.int32),
        class_step=class_step,
        factor=factor,
        factor_step=factor_step,
    )


def _root(correlation: Array) -> Array:
    """Rows whose Gram matrix it is: its principal axes, or a triangle if they are too many for that to be smaller."""
    spectrum, axes = np.linalg.eigh(correlation)
    kept = np.flatnonzero(spectrum > 1e-9)[::-1]
    root: Array = (axes[:, kept] * np.sqrt(spectrum[kept])).T
    return np.asarray(np.linalg.qr(root, mode="r")) if 3 * len(root) > len(correlation) else root


def from_factor(packed: Arrays) -> Tensors:
    classes, factor = packed["classes"], packed["factor"]
    offsets = packed["offsets"].T * packed["class_step"][:, None].astype(np.float64)
    cross = np.outer(packed["mean"], classes) + offsets * np.sqrt(classes)
    root = factor[factor.any(axis=1)] * packed["factor_step"].astype(np.float64)
    return Tensors(gram=_upper(root.T @ root + _between(cross, classes)), cross=cross, classes=classes)


def spread(images: int, total: Array, squares: Array) -> Array:
    """A station's part of the survey from which a masked cohort gets its steps: each feature's scatter.

    It is rounded to a power of two, as a coordinator that surveys two cohorts can subtract them.
    """
    count = max(images, 1)
    # A few images say little of how far they lie from the other stations', so their distance from zero stands in.
    scatter = squares - total**2 / count + squares * max(count**-2, 1e-6)
    rough: Array = np.exp2(np.rint(np.log2(scatter.clip(min=_LEAST_SPREAD))))
    return rough


def to_residues(sums: Arrays, surveyed: Array) -> Tensors:
    """For a masked sum: the Gram matrix on the cohort's grid, modulo 2^16.

    The high bits need not travel. They are those of the part that the classes' means explain, which is sent exactly.
    """
    gram, cross = sums["gram"], sums["cross"]
    # Eighths are summed without error, so the coordinator gets the very grid back, whatever it has forgotten.
    grid = np.rint(8 * np.log2(np.maximum(surveyed, _LEAST_SPREAD))) / 8
    residues = np.rint(gram / _upper(_steps(grid))).astype(np.int64).astype(np.uint16)
    squares = diagonal_of(gram, len(cross))
    return Tensors(
        classes=sums["classes"], cross=cross, squares=squares, residues=residues, grid=grid, stations=np.array(1.0)
    )


def _steps(grid: Array) -> Array:
    side = np.sqrt(np.exp2(grid) * _HEADROOM / _LARGEST)
    return np.outer(side, side)


def from_residues(packed: Arrays) -> Tensors:
    """Of one station, or of a cohort's sum."""
    classes, cross, stations = packed["classes"], packed["cross"], packed["stations"]
    steps, between = _steps(packed["grid"] / stations), _between(cross, classes)
    expected = np.rint(between / steps)
    wrapped = _symmetric(packed["residues"], len(cross)) - expected
    gram = (expected + (wrapped + 2**15) % 2**16 - 2**15) * steps
    # No entry of a scatter is larger than its diagonal allows, so these are all that can have wrapped around.
    reach = np.sqrt((packed["squares"] - between.diagonal()).clip(min=0) / steps.diagonal())
    if (lost := np.flatnonzero(reach**2 > _LARGEST - stations)).size:
        log.warning(
            "%d of %d features vary far more between the stations than within them, so their correlations were lost "
            "in the rounded sum. For the best head, begin a new run without algorithm.rounded",
            len(lost),
            len(cross),
        )
        gram[lost], gram[:, lost] = between[lost], between[:, lost]
    np.fill_diagonal(gram, packed["squares"])
    return Tensors(gram=_upper(gram), cross=cross, classes=classes)
