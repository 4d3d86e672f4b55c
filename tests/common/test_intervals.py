"""The 95% interval of each task's first figure, and the name of the test set that it was measured on."""

import numpy as np
import pytest
from scipy.stats import binomtest

from fedrs_common import tasks
from fedrs_common.errors import ImpossibleError
from fedrs_common.tasks.truth import Truth, group_of

DRAWS = 200


def counted(task, outputs, labels, truths=()):
    task.count(counts := task.no_counts(), outputs, labels, truths)
    return counts


def details(task, *batch):
    return task.metrics(counted(task, *batch)).details


def scenes(rng, images):
    labels = rng.integers(4, size=images)
    return 2 * np.eye(4)[labels] + rng.normal(size=(images, 4)), labels


def tagged(rng, images):
    """An image that is hard is so for every class."""
    labels = (rng.random((images, 4)) < [0.5, 0.3, 0.2, 0.6]).astype(np.uint8)
    return rng.normal((2 * labels - 1.0) * rng.uniform(0, 3, (images, 1))), labels


def polygons(rng, count):
    """Chips of one class each, of which some are mostly wrong."""
    true = rng.integers(3, size=(count, 1, 1)).repeat(8, 1).repeat(8, 2)
    said = np.where(rng.random(true.shape) < rng.beta(2, 0.7, (count, 1, 1)), true, (true + 1) % 3)
    truths = [Truth(0, np.asarray(group_of(int(rng.integers(2**40))))) for _ in true]
    return np.eye(3)[said].transpose(0, 3, 1, 2), true.astype(np.uint8), truths


def chips_of_polygons(rng, count):
    """Eight chips are cut from each polygon."""
    outputs, labels, truths = polygons(rng, count)
    return (
        outputs[:, :, 0].transpose(0, 2, 1).reshape(-1, 3),
        labels[:, 0].ravel(),
        [t for t in truths for _ in range(8)],
    )


@pytest.mark.parametrize(
    ("task", "draw", "size"),
    [
        (tasks.create("abcd"), scenes, 40),
        (tasks.create("abc"), chips_of_polygons, 40),
        (tasks.create("abcd", "multilabel"), tagged, 150),
        (tasks.create("abc", "segment", 8), polygons, 40),
    ],
)
def test_intervals_cover_the_true_figure_about_95_times_in_100(task, draw, size):
    rng = np.random.default_rng(0)
    whole = task.metrics(counted(task, *draw(rng, 4000)))
    true = whole.details.get(task.headline[0], whole.accuracy)
    low, high = np.transpose([details(task, *draw(rng, size))["interval"] for _ in range(DRAWS)])
    assert 0.91 <= np.mean((low <= true) & (true <= high)) <= 0.99


@pytest.mark.parametrize("right", [0, 17, 20])
def test_images_that_stand_alone_get_wilsons_interval_and_are_in_no_group(right):
    task = tasks.create("ab")
    counts = counted(task, np.eye(2)[[0] * right + [1] * (20 - right)], np.zeros(20, int))
    expected = binomtest(right, 20).proportion_ci(method="wilson")
    assert task.metrics(counts).details["interval"] == pytest.approx(list(expected), abs=1e-4)
    assert not counts["groups"].any()


def test_more_pixels_of_the_same_polygons_make_an_interval_no_narrower():
    outputs, labels, truths = polygons(np.random.default_rng(0), 12)
    finer = (part.repeat(4, -1).repeat(4, -2) for part in (outputs, labels))
    task = tasks.create("abc", "segment")
    assert details(task, *finer, truths)["interval"] == pytest.approx(
        details(task, outputs, labels, truths)["interval"]
    )


def test_a_few_polygons_that_are_all_right_do_not_prove_a_perfect_model():
    _, labels, truths = polygons(np.random.default_rng(0), 6)
    low, high = details(tasks.create("abc", "segment"), np.eye(3)[labels].transpose(0, 3, 1, 2), labels, truths)[
        "interval"
    ]
    assert (low < 0.8, high) == (True, 1)


def test_how_stations_share_the_images_changes_neither_the_interval_nor_the_test_sets_name():
    task, batch = tasks.create("abc"), chips_of_polygons(np.random.default_rng(0), 10)
    one, other = (counted(task, *(part[start::2] for part in batch)) for start in (0, 1))
    found, whole = task.metrics(one + other).details, details(task, *batch)
    assert (found["interval"], found["test_set_id"]) == (whole["interval"], whole["test_set_id"])


def test_several_models_on_the_same_images_are_no_more_samples():
    task = tasks.create("abcd")
    counts = counted(task, *scenes(np.random.default_rng(0), 30), [Truth(number) for number in range(30)])
    once, thrice = task.metrics(counts).details, task.metrics(counts + counts + counts, models=3).details
    assert (thrice["interval"], thrice["test_set_id"]) == (once["interval"], once["test_set_id"])


def test_a_test_set_is_named_by_its_images_and_labels_and_not_by_the_model():
    def name(classes, labels, identities, said=0):
        outputs = np.eye(len(classes))[[said, said]]
        return details(tasks.create(classes), outputs, np.array(labels), list(map(Truth, identities)))["test_set_id"]

    first = name("ab", [0, 1], [5, 6])
    assert first == name("ab", [1, 0], [6, 5], said=1) == name("cba", [2, 1], [5, 6])
    assert first not in (name("ab", [0, 1], [5, 7]), name("ab", [1, 0], [5, 6]))


def test_a_class_with_no_test_pixel_is_untested_and_in_no_mean():
    task, labels = tasks.create("abc", "segment", 2), np.array([[[0, 0], [1, 1]]], np.uint8)
    found = details(task, np.eye(3)[[[[0, 2], [1, 1]]]].transpose(0, 3, 1, 2), labels)
    assert (found["iou"], found["mean_iou"]) == ([0.5, 1, None], 0.75)
    assert task.class_scores(found)[2] == ("c", 0, None, None, None, None)


def test_a_class_with_no_test_image_is_untested():
    task = tasks.create("abc")
    found = details(task, np.eye(3)[[0, 2]], np.array([0, 1]))
    assert task.class_scores(found)[2] == ("c", 0, None, None, None, None)


@pytest.mark.parametrize(
    ("task", "draw", "name"),
    [
        (tasks.create("abc"), chips_of_polygons, "groups"),
        (tasks.create("abc", "segment", 8), polygons, "groups"),
        (tasks.create("abcd", "multilabel"), tagged, "squared_errors"),
    ],
)
def test_counts_for_an_interval_that_disagree_with_the_score_are_refused(task, draw, name):
    counts = counted(task, *draw(np.random.default_rng(0), 10))
    task.scored(counts)
    counts[name] += 1000
    with pytest.raises(ImpossibleError, match=r"groups|by image"):
        task.scored(counts)
