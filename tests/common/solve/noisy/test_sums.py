"""One sample more or less moves no release by more than its bound."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_common import tasks
from fedrs_common.solve.noisy import sums
from fedrs_common.tasks import UNLABELLED, tallies

WIDTH, CLASSES, SIDE = 6, 9, 8
TASKS = {name: tasks.create([str(label) for label in range(CLASSES)], name, SIDE) for name in tasks.BUILT_IN}
seeds, names = st.integers(0, 2**32 - 1), st.sampled_from(list(TASKS))
scales = st.sampled_from([0, 1e-20, 1e-3, 1, 30, 1e12, 3e37, np.nan, np.inf])
bounds = st.sampled_from([1e-307, 1e-150, 1e-3, 1, 50, np.nan])


def labels_of(name, images, rng):
    if name == "classify":
        return rng.integers(CLASSES, size=images)
    if name == "multilabel":
        return (rng.random((images, CLASSES)) < rng.random()).astype(np.uint8)
    pixels = rng.integers(rng.integers(1, CLASSES + 1), size=(images, SIDE, SIDE))
    return np.where(rng.random(pixels.shape) < rng.random(), UNLABELLED, pixels).astype(np.uint8)


def sample(name, rng, scale=1.0):
    """It has one image or several, as a polygon does. Rows that are alike add up to the longest sums."""
    images, places = rng.integers(1, 4), (2, 2) if name == "segment" else ()
    features = rng.normal(size=WIDTH) + rng.choice([0, 1]) * rng.normal(size=(images, *places, WIDTH))
    with np.errstate(all="ignore"):
        return TASKS[name].regression((features * scale).astype(np.float32), labels_of(name, images, rng))


class Steps:
    """Notes what each step hands to the noise. Given an earlier release, it shows the later steps that one's output."""

    def __init__(self, rng, earlier=None):
        self.handed, self.shown, self.shares = [], [], []
        self._rng, self._earlier = rng, earlier

    def __call__(self, values, share):
        self.shown.append(self._earlier.shown[len(self.shown)] if self._earlier else self._rng.normal(values))
        self.handed.append(values.copy())
        self.shares.append(share)
        return self.shown[-1], 1.0


def moves(release, others, extra, rng):
    """Return how far the extra sample moves each step."""
    without = Steps(rng)
    with np.errstate(all="ignore"):
        release(others, without)
        release([*others[:1], extra, *others[1:]], with_it := Steps(rng, without))
    assert sum(without.shares) == pytest.approx(1)
    return [np.linalg.norm(one - other) for one, other in zip(with_it.handed, without.handed, strict=True)]


@given(names, seeds, scales, st.integers(0, 5), st.sampled_from([1e-307, 2.0]))
def test_no_sample_moves_a_survey_by_more_than_one(name, seed, scale, count, length):
    rng = np.random.default_rng(seed)
    others, extra = [sample(name, rng) for _ in range(count)], sample(name, rng, scale)
    assert (
        np.max(moves(lambda some, noise: sums.survey(some.__iter__, WIDTH, length, noise), others, extra, rng))
        <= 1 + 1e-9
    )


@given(
    names,
    seeds,
    scales,
    st.booleans(),
    st.sampled_from([0, 0.3]),
    st.sampled_from([1e-307, 1e-150, 1e-3, 1, 50, np.nan]),
)
def test_no_sample_moves_a_batch_by_more_than_one(name, seed, scale, about_means, share, bound):
    rng = np.random.default_rng(seed)
    others, extra = [sample(name, rng) for _ in range(4)], sample(name, rng, scale)
    bearings, targets = sums.Bearings(rng.normal(size=WIDTH), bound, bound**2), CLASSES + (name == "multilabel")

    def batch(some, noise):
        sums.batch(some.__iter__, targets, bearings, share, noise, about_means=about_means)

    assert np.max(moves(batch, others, extra, rng)) <= 1 + 1e-9


@pytest.mark.parametrize("name", TASKS)
def test_a_long_sample_reaches_the_bound_so_no_noise_is_wasted(name):
    rng, targets = np.random.default_rng(1), CLASSES + (name == "multilabel")

    def batch(some, noise):
        sums.batch(some.__iter__, targets, sums.Bearings(np.zeros(WIDTH), 1, 1), 0.3, noise, about_means=False)

    assert moves(batch, [], sample(name, rng, 100), rng) == pytest.approx([1, 1])


@given(names, seeds)
def test_no_sample_moves_a_count_by_more_than_one(name, seed):
    rng = np.random.default_rng(seed)
    *others, extra = (TASKS[name].class_counts(labels_of(name, rng.integers(1, 4), rng)) for _ in range(4))
    assert np.max(moves(lambda some, noise: sums.count(some, CLASSES, noise), others, extra, rng)) <= 1 + 1e-9


@given(names, seeds, scales)
def test_no_sample_moves_a_tally_by_more_than_one(name, seed, scale):
    rng = np.random.default_rng(seed)
    labels = labels_of(name, rng.integers(1, 4), rng)
    outputs = scale * rng.normal(size=(len(labels), CLASSES, *([SIDE, SIDE] if name == "segment" else [])))
    assert np.linalg.norm(tallies.of_sample(TASKS[name], outputs, labels)) <= 1 + 1e-9
