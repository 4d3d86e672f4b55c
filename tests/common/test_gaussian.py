import itertools
import random

import numpy as np
import pytest
from scipy.stats import norm

from fedrs_common.privacy import costs, gaussian, graph
from fedrs_common.solve.noisy.sums import STEP


@pytest.mark.parametrize("epsilon", [0.01, 1, 8, 1000])
def test_a_cost_is_the_largest_within_its_epsilon(epsilon):
    cost = gaussian.cost_of(epsilon, 1e-5)
    assert gaussian.epsilon_of(cost, 1e-5) <= epsilon < gaussian.epsilon_of(1.001 * cost, 1e-5)


def test_the_default_noise_meets_the_exact_condition_of_balle_and_wang():
    shift = (2 * gaussian.cost_of(8, 1e-5)) ** 0.5
    assert 1e-6 < norm.cdf(shift / 2 - 8 / shift) - np.exp(8) * norm.cdf(-shift / 2 - 8 / shift) < 1e-5


def test_a_training_samples_releases_cost_its_budget_and_no_more():
    assert pytest.approx(1) == costs.COUNT + costs.SURVEY + costs.BATCH


@pytest.mark.parametrize("shared_by", [1, 4])
def test_the_noise_has_the_size_that_its_cost_needs_and_lies_on_the_grid(shared_by):
    noisy, deviation = gaussian.Gaussian(0.5, shared_by)(np.full((40, 100), np.pi), 0.25)
    assert 2 < deviation * shared_by**0.5 < 2.01
    assert (noisy.mean(), noisy.std()) == pytest.approx((np.pi, deviation), abs=0.1 * deviation)
    assert not (noisy % STEP).any()


def test_no_seed_gives_the_same_noise_again():
    def draw():
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        return gaussian.Gaussian(1.0)(np.zeros(8), 1.0)[0]

    assert (draw() != draw()).any()


def test_the_steps_of_a_release_cannot_pass_its_cost():
    noise = gaussian.Gaussian(1.0)
    noise(np.zeros(1), 0.7)
    with pytest.raises(RuntimeError, match="more than it has paid"):
        noise(np.zeros(1), 0.4)


def test_cohorts_exclude_each_other_only_if_any_two_quorums_share_a_station():
    cohorts = [set(some) for size in (3, 4, 5, 6) for some in itertools.combinations(range(6), size)]
    for one, other in itertools.product(cohorts[::3], cohorts):
        quorums = (itertools.combinations(own, graph.threshold(len(own))) for own in (one, other))
        overlap = min(len({*first} & {*second}) for first, second in itertools.product(*quorums))
        assert graph.exclude_each_other(one, other) == (overlap > (min(len(one), len(other)) - 1) // 3)
