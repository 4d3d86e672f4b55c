"""Coarse labels improve the fine classes."""

import numpy as np
import pytest

from fedrs_common.solve import Statistics, coarse, noisy, solve
from fedrs_common.solve.noisy import NoisyStatistics, sums
from fedrs_common.solve.noisy import coarse as noisy_coarse

FINE, BY_ROW, BY_COLUMN = np.arange(4), np.array([0, 0, 2, 2]), np.array([0, 1, 0, 1])
MEANS = np.random.default_rng(0).normal(0, 0.45, (4, 60))


def drawn(count, seed, shares=None):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, count, p=shares)
    return MEANS[labels] + rng.normal(size=(count, 60)) + 3, labels


def accuracy(head):
    rows, labels = drawn(2000, 9)
    scores = np.tensordot(rows, head.weight, (1, -1)) + head.bias
    return np.mean(scores.reshape(2000, 4, -1).argmax(axis=1) == labels[:, None])


def part(firsts, count, seed, shares=None, cells=()):
    rows, labels = drawn(count, seed, shares)
    return firsts, Statistics.of(
        [(rows, np.multiply.outer(np.eye(4)[firsts[labels]], np.ones(cells) / np.prod(cells)))]
    )


@pytest.mark.parametrize("cells", [(), (4,)])
def test_two_ways_of_joining_classes_give_the_fine_ones_though_the_stations_have_other_mixes(cells):
    parts = [
        part(FINE, 12, 1, cells=cells),
        part(BY_ROW, 900, 2, [0.4, 0.1, 0.1, 0.4], cells),
        part(BY_COLUMN, 900, 3, cells=cells),
    ]
    alone, forced = (accuracy(solve(sum((each for _, each in some), 0 * some[0][1]))) for some in (parts[:1], parts))
    assert accuracy(solve(coarse.joined(parts))) > max(0.9, alone + 0.1, forced + 0.1)


def test_fine_labels_are_left_as_they_are():
    parts = [part(FINE, 100, 1), part(FINE, 50, 2)]
    assert coarse.joined(parts).cross == pytest.approx((parts[0][1] + parts[1][1]).cross)


def test_what_a_coarse_label_says_is_kept_whole():
    parts = [part(BY_ROW, 300, 1), part(FINE, 40, 2)]
    joined, total, spread = coarse.joined(parts), parts[0][1] + parts[1][1], coarse.projection(BY_ROW)
    assert joined.cross @ spread == pytest.approx(total.cross @ spread)


def test_noisy_means_of_coarse_labels_give_the_fine_ones():
    rng = np.random.default_rng(0)

    def batch(firsts, count, seed):
        rows, labels = drawn(count, seed)
        samples = list(zip(rows[:, None], np.eye(4)[firsts[labels], None], strict=True))
        bearings = sums.Bearings(np.full(60, 3.0), 8.0, 64.0)
        noisy_sums = sums.batch(
            samples.__iter__, 4, bearings, 0, lambda v, _: (rng.normal(v, 0.6), 0.6), about_means=True
        )
        return firsts, NoisyStatistics.of_batch(noisy_sums)

    parts = [batch(FINE, 40, 1), batch(BY_ROW, 900, 2), batch(BY_COLUMN, 900, 3)]
    alone, joined = (
        noisy.solve(each, (4,), ridge=None, balance=0.35) for each in (parts[0][1], noisy_coarse.joined(parts))
    )
    assert accuracy(joined) > max(0.85, accuracy(alone) + 0.03)
