"""Statistics, rounded and packed, against the exact ones."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedrs
from fedrs_common.errors import ImpossibleError
from fedrs_common.privacy.residues import RingWithResidues
from fedrs_common.solve import Statistics, packing, ridge, triangle
from fedrs_common.tensors import layout_of, summed
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError

CLASSES, WIDTH = 6, 200


def images(count, seed=0):
    """Correlated features of very different sizes, far from zero. One is constant, and one is always zero."""
    fixed, rng = np.random.default_rng(99), np.random.default_rng(seed)
    centres, mixing = fixed.normal(size=(CLASSES, WIDTH)) * 0.15, fixed.normal(size=(20, WIDTH)) * 0.4
    labels = np.sort(np.arange(count) % CLASSES)
    rows = centres[labels] + rng.normal(size=(count, 20)) @ mixing + rng.normal(size=(count, WIDTH)) * 0.6
    rows = (rows + 10) * np.logspace(-1, 1, WIDTH)
    rows[:, :2] = 7.3, 0
    return rows.astype(np.float32).astype(np.float64), labels


def sums_of(rows, labels):
    return Statistics.of([(rows, np.eye(CLASSES)[labels])])


def dealt(rows, labels, stations):
    return list(zip(np.array_split(rows, stations), np.array_split(labels, stations), strict=True))


def plainly(shares):
    return reduce(add, (packing.from_factor(packing.to_factor(sums_of(*share))) for share in shares))


def under_masks(shares, survivors=None):
    surveyed = summed(packing.survey([(rows, np.eye(CLASSES)[labels])]) for rows, labels in shares)
    packed = [packing.to_residues(sums_of(*share), surveyed) for share in shares[:survivors]]
    ring = RingWithResidues(layout_of(packed[0]), len(shares), "lossless", [], finer=False, hide_sizes=False)
    return packing.from_residues(ring.expand(summed(ring.shrink(own, np.random.default_rng(0)) for own in packed)))


def regression_of(sums):
    return ridge.standardise(sums, rounded=True)


def error_on_new_images(sums):
    regression, (rows, labels) = regression_of(sums), images(1200, seed=1)
    weight, bias = ridge.coefficients(regression, ridge.choose(regression))
    return np.square(rows @ weight.T + bias - np.eye(CLASSES)[labels]).sum(axis=1).mean()


@pytest.mark.parametrize("rounded", [plainly, under_masks])
@pytest.mark.parametrize(("count", "stations"), [(12, 12), (30, 10), (180, 4), (3000, 3), (600, 50)])
def test_the_head_is_as_good_as_that_of_exact_sums(rounded, count, stations, caplog):
    rows, labels = images(count)
    assert error_on_new_images(rounded(dealt(rows, labels, stations))) < 1.03 * error_on_new_images(
        sums_of(rows, labels)
    )
    assert not caplog.text


def test_a_factor_has_few_bits_for_each_feature_of_each_image():
    sums = sums_of(*images(60))
    packed = packing.to_factor(sums)
    assert np.count_nonzero(packed["factor"].any(axis=1)) <= 60 - CLASSES
    assert chunks.sent_size(chunks.encode(packed, compress=True)) < sums.gram.nbytes / 15


def test_rounded_factors_keep_the_counts_and_variances_and_give_no_negative_variance():
    rows, labels = images(60)
    sums = plainly(dealt(rows, labels, 3))
    regression = regression_of(sums)
    assert sums.targets.tolist() == [10] * CLASSES
    assert regression.scale[2:] == pytest.approx(1 / rows.std(axis=0)[2:], rel=0.01)
    assert regression.scale[:2].tolist() == [0, 0]
    assert regression.rounding_error < 1e-9


def test_a_masked_sum_is_right_without_the_stations_that_left_after_the_survey():
    rows, labels = images(600)
    exact, rounded = sums_of(rows[:360], labels[:360]), under_masks(dealt(rows, labels, 5), survivors=3)
    assert regression_of(rounded).spectrum == pytest.approx(regression_of(exact).spectrum, abs=0.01)


def test_the_tuned_ridge_stays_above_the_error_of_a_masked_sum():
    regression = regression_of(under_masks(dealt(*images(150), 30)))
    assert 0 < regression.rounding_error < ridge.choose(regression)
    assert len(set(regression.spectrum[:50])) == 1  # 150 images leave 50 axes that hold nothing but the error.


@pytest.mark.parametrize("distance", [2, 10])
def test_features_that_differ_far_more_between_stations_than_within_keep_their_correlations(distance):
    rows, labels = images(600)
    rows[::2, 5:8] -= distance * rows[:, 5:8].mean(axis=0)
    summed_up = under_masks([(rows[start::4], labels[start::4]) for start in range(4)])
    covariance = triangle.to_matrix(summed_up.gram / len(rows), WIDTH) - np.outer(rows.mean(axis=0), rows.mean(axis=0))
    deviations = rows.std(axis=0)[2:]
    assert covariance[2:, 2:] / np.outer(deviations, deviations) == pytest.approx(np.corrcoef(rows[:, 2:].T), abs=0.002)


@given(st.lists(st.tuples(st.integers(1, 300), st.floats(-4, 2), st.floats(-4, 2)), min_size=3, max_size=6))
def test_no_cohort_scatters_more_than_its_grid_holds(stations):
    rng = np.random.default_rng(0)
    shares = [
        (10**mean * rng.normal(size=4) + 10**deviation * rng.normal(size=(count, 4)), rng.integers(CLASSES, size=count))
        for count, mean, deviation in stations
    ]
    exact = reduce(add, (sums_of(*share) for share in shares))
    assert under_masks(shares).gram == pytest.approx(exact.gram, abs=0.002 * exact.squares.max())


def test_a_sum_that_scatters_more_than_its_survey_said_is_refused():
    rows, labels = images(30)
    surveyed = packing.survey([(rows, np.eye(CLASSES)[labels])])
    with pytest.raises(ImpossibleError, match="survey"):
        packing.from_residues(packing.to_residues(sums_of(100 * rows, labels), surveyed))


def test_residues_that_were_masked_wrongly_are_noticed():
    rows, labels = images(30)
    packed = packing.to_residues(sums_of(rows, labels), packing.survey([(rows, np.eye(CLASSES)[labels])]))
    ring = RingWithResidues(layout_of(packed), 3, "lossless", [], finer=False, hide_sizes=False)
    wire = ring.shrink(packed, np.random.default_rng(0))
    wire["residues"][17] ^= 4
    with pytest.raises(PayloadError, match="check value"):
        ring.expand(wire)


@pytest.mark.slow
@pytest.mark.parametrize(("masked", "saving"), [(False, 1.8), (True, 1.3)])
def test_a_run_uploads_less_for_the_same_accuracy_with_stations_that_come_in_turns(masked, saving):
    config = {
        "data": {"path": "sample", "image_size": 16, "limit_per_class": 15},
        "model": {"frozen": True, "pretrained": False},
        "stations": {"count": 6, "per_round": 3},
        "training": {"algorithm": "fed3r", "rounds": 2},
        "privacy": {"secure_aggregation": masked},
    }
    exact, rounded = (fedrs.simulate(config | {"algorithm": {"rounded": on}}).summary for on in (False, True))
    assert (rounded["rounds"], rounded["train_images"]) == (2, exact["train_images"])
    assert rounded["accuracy"] == pytest.approx(exact["accuracy"], abs=0.03)
    assert rounded["bytes"]["up"] < exact["bytes"]["up"] / saving
