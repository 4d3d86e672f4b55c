"""Statistics add up, class to class by name."""

import numpy as np
import pytest

from fedrs_common.solve import Statistics, triangle

ROWS = np.random.default_rng(0).normal(size=(12, 5))
LABELS = np.array(["sea", "town", "sea", "town", "sea", "sea", "wood", "sea", "wood", "wood", "sea", "wood"])


def of(chosen, classes):
    return Statistics.of([(ROWS[chosen], np.float64(LABELS[chosen, None] == classes))], classes)


def assert_same(found, expected):
    assert found.classes == expected.classes
    for name, array in expected.to_arrays().items():
        np.testing.assert_allclose(found.to_arrays()[name], array, atol=1e-12)


def test_they_hold_the_gram_matrix_and_each_class_s_sum_and_count():
    statistics = of(slice(None), ["sea", "town", "wood"])
    np.testing.assert_allclose(triangle.to_matrix(statistics.gram, 5), ROWS.T @ ROWS)
    np.testing.assert_allclose(statistics.squares, np.square(ROWS).sum(axis=0))
    np.testing.assert_allclose(statistics.cross[:, 1], ROWS[1] + ROWS[3])
    assert (statistics.targets.tolist(), statistics.rows) == ([6, 2, 4], 12)


def test_stations_with_other_lists_of_classes_add_up_to_their_pooled_rows():
    total = of(slice(6), ["town", "sea"]) + of(slice(6, 12), ["wood", "sea"])
    assert_same(total, of(slice(None), ["town", "sea", "wood"]))


def test_a_new_list_may_reorder_and_add_classes():
    classes = ["ice", "town", "wood", "sea"]
    assert_same(of(slice(6), ["sea", "town"]).with_classes(classes), of(slice(6), classes))


@pytest.mark.parametrize("factor", [2, np.float64(2)])
def test_scaling_counts_every_row_that_many_times(factor):
    assert_same(factor * of([0, 1], ["sea", "town"]), of([0, 1, 0, 1], ["sea", "town"]))


def test_those_of_some_features_are_those_of_narrower_rows():
    targets, features = np.eye(3)[np.arange(12) % 3], np.array([0, 2, 3])
    assert_same(Statistics.of([(ROWS, targets)]).of_features(features), Statistics.of([(ROWS[:, features], targets)]))


def test_they_travel_under_three_names():
    statistics = of(slice(6), ["sea", "town"])
    assert list(statistics.to_arrays()) == ["gram", "cross", "classes"]
    assert_same(Statistics.from_arrays(statistics.to_arrays(), ["sea", "town"]), statistics)


NAMED = of(slice(6), ["sea", "town"])
TAGGED = Statistics.of([(ROWS, np.full((12, 2, 2), 0.25))], ["sea", "town"])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: NAMED.with_classes(["sea", "wood"]), "cannot be laid on"),
        (lambda: NAMED + Statistics.from_arrays(NAMED.to_arrays()), "cannot be laid on"),
        (lambda: NAMED + NAMED.of_features(np.array([0])), "do not add up"),
        (lambda: TAGGED.with_classes(["sea", "town", "wood"]), "which rows have a new class"),
        (lambda: Statistics.from_arrays(NAMED.to_arrays(), ["sea"]), "1 names cannot be those of 2"),
    ],
)
def test_what_would_lose_or_mix_up_a_class_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
