import numpy as np
import pytest

from fedrs_common.solve import Statistics, familiarity, noisy, solve
from fedrs_common.solve.familiarity import Familiarity
from fedrs_common.solve.noisy import NoisyStatistics, sums
from fedrs_common.tensors import first_not_finite, layout_of

CLASSES, WIDTH = 5, 96
_WORLD = np.random.default_rng(0)
MEANS, MIXING = _WORLD.normal(0, 1, (CLASSES + 1, WIDTH)), _WORLD.normal(0, 0.4, (8, WIDTH))


def drawn(count, seed, labels=None):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % CLASSES if labels is None else np.full(count, labels)
    return 3 + MEANS[labels] + rng.normal(size=(count, 8)) @ MIXING + rng.normal(0, 0.7, (count, WIDTH)), labels


def targets_of(labels, kind):
    hot = np.eye(CLASSES)[labels]
    return {"one": hot, "tags": np.stack([1 - hot, hot], 2) / CLASSES, "cells": np.stack([hot] * 16, 2) / 16}[kind]


def exact(rows, targets):
    return solve(Statistics.of([(rows, targets)])).familiarity


def noised(rows, targets, scatter_share=0.4):
    rng, samples = np.random.default_rng(0), list(zip(rows[:, None], targets[:, None], strict=True)).__iter__

    def noise(values, share):
        return values + rng.normal(0, 0.6 / share**0.5, values.shape), 0.6 / share**0.5

    bearings, columns = sums.Bearings.of(sums.survey(samples, WIDTH, 33, noise)), sums.columns(targets).shape[1]
    batch = sums.batch(samples, columns, bearings, scatter_share, noise, about_means=columns == CLASSES)
    shape = targets.shape[1:] if targets.shape[2:] == (16,) else (CLASSES,)
    return noisy.solve(NoisyStatistics.of_batch(batch), shape, ridge=None, balance=0).familiarity


def flagged(summary, rows):
    return np.mean(Familiarity.of(summary).excess(rows) > 0)


@pytest.mark.parametrize(("summarised", "kind"), [(exact, "one"), (exact, "tags"), (exact, "cells"), (noised, "one")])
def test_new_rows_of_the_classes_pass_and_those_of_another_sensor_do_not(summarised, kind):
    rows, labels = drawn(1000, 1)
    summary, fresh = summarised(rows, targets_of(labels, kind)), drawn(400, 2)[0]
    assert layout_of(summary) == familiarity.layout(CLASSES, WIDTH)
    assert flagged(summary, fresh) < 0.05
    assert flagged(summary, fresh[:, ::-1]) > 0.95


def test_a_class_that_was_never_seen_is_unfamiliar():
    rows, labels = drawn(1000, 1)
    assert flagged(exact(rows, targets_of(labels, "one")), drawn(200, 2, CLASSES)[0]) > 0.9


def test_noisy_means_with_no_scatter_flag_what_lies_between_the_classes():
    rows, labels = drawn(1000, 1)
    summary = noised(rows, targets_of(labels, "one"), scatter_share=0)
    assert flagged(summary, drawn(400, 2)[0]) < 0.1
    assert flagged(summary, rows.mean(axis=0, keepdims=True)) == 1


def test_one_sample_more_leaves_nearly_all_of_the_centre_and_the_scales_as_they_were():
    rows, labels = drawn(1001, 1)
    one, other = (exact(rows[:count], targets_of(labels[:count], "one")) for count in (1000, 1001))
    for name in ("familiarity.centre", "familiarity.scales"):
        assert np.mean(one[name] == other[name]) > 0.95


@pytest.mark.parametrize("kind", ["tags", "cells"])
def test_rows_of_several_classes_get_no_summary_under_noise(kind):
    rows, labels = drawn(300, 1)
    assert not noised(rows, targets_of(labels, kind))


def test_a_few_samples_get_no_summary_and_a_few_dozen_get_one_axis():
    rows, labels = drawn(familiarity.FEWEST_ROWS, 1)
    assert not exact(rows[1:], targets_of(labels[1:], "one"))
    assert len(Familiarity.of(exact(rows, targets_of(labels, "one"))).basis) == 1


@pytest.mark.parametrize("summarised", [exact, noised])
def test_features_that_never_vary_and_classes_with_no_samples_do_no_harm(summarised):
    rows, _ = drawn(300, 1, 0)
    rows[:, :5] = 2
    summary = summarised(rows, targets_of(np.zeros(300, int), "one"))
    assert first_not_finite(summary) is None
    assert flagged(summary, rows) < 0.25 < flagged(summary, rows[:, ::-1])
