"""The head that is solved from statistics, against one that is fitted to the rows."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fedrs_common import tasks
from fedrs_common.solve import Statistics, solve

ROWS = np.random.default_rng(0).normal(3, 1, (90, 7)) * np.logspace(-1, 1, 7)
LABELS = (ROWS[:, :3] / ROWS[:, :3].mean(axis=0)).argmax(axis=1)


def fitted(targets, ridge):
    standardised = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0)
    return Ridge(alpha=ridge * len(ROWS)).fit(standardised, targets).predict(standardised)


@pytest.mark.parametrize("ridge", [None, 0.5])
def test_the_logits_are_a_multiple_of_scikit_learn_s_ridge_regression(ridge):
    head = solve(Statistics.of([(ROWS, np.eye(3)[LABELS])]), ridge=ridge)
    logits = ROWS @ head.weight.T + head.bias
    assert logits / logits.sum(axis=1, keepdims=True) == pytest.approx(fitted(np.eye(3)[LABELS], head.ridge), abs=1e-4)
    assert ridge in (None, head.ridge)


def test_each_of_several_labels_has_a_logit_that_is_positive_where_its_regression_passes_a_half():
    labels = np.uint8(ROWS[:, :4] > ROWS[:, :4].mean(axis=0))
    head = solve(Statistics.of([tasks.create("abcd", "multilabel").regression(ROWS, labels)]), ridge=0.5)
    assert ROWS @ head.weight.T + head.bias == pytest.approx(10 * (fitted(labels, 0.5) - 0.5), abs=1e-4)


def test_each_cell_of_a_place_has_a_head_of_its_own():
    labels = np.uint8(np.arange(16).reshape(4, 4) < 8) ^ np.uint8(LABELS == 0)[:, None, None]
    head = solve(Statistics.of([tasks.create("ab", "segment", 4).regression(ROWS[:, None, None], labels)]), ridge=0.5)
    decided = (np.einsum("rf,kcf->rkc", ROWS, head.weight) + head.bias).argmax(axis=1)
    assert np.array_equal(decided, fitted(labels.reshape(90, 16), 0.5) > 0.5)
