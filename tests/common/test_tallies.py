import numpy as np
import pytest

from fedrs_common import tasks
from fedrs_common.tasks import MultilabelByF1, tallies

NAMES = tuple("abcde")
TASKS = [tasks.create(NAMES), tasks.create(NAMES, "segment", 4), MultilabelByF1(NAMES)]


def scored(task, rng, images):
    shape = (images, 4, 4) if task.per_pixel else (images,)
    labels = np.broadcast_to(rng.integers(5, size=(images, *[1] * (len(shape) - 1))), shape).astype(np.uint8)
    present = np.moveaxis(np.eye(5, dtype=np.uint8)[labels], -1, 1)
    outputs = 3.0 * present - 1.5 + rng.normal(size=(images, 5, *[1] * (len(shape) - 1)))
    return outputs, present if isinstance(task, MultilabelByF1) else labels


def tally(task, outputs, labels):
    return np.array([tallies.of_sample(task, one[None], own[None]) for one, own in zip(outputs, labels, strict=True)])


@pytest.mark.parametrize("task", TASKS)
def test_with_no_noise_a_tally_gives_the_exact_figures(task):
    counts, (outputs, labels) = task.no_counts(), scored(task, np.random.default_rng(0), 200)
    task.count(counts, outputs, labels)
    exact = task._metrics(counts)
    found = tallies.metrics(task, {tallies.SUMS: tally(task, outputs, labels).sum(axis=0), tallies.VARIANCE: 0})
    assert (found.images, found.accuracy) == (200, pytest.approx(exact.accuracy))
    for key in task.figures.keys() - {"accuracy"}:
        assert found.details[key] == pytest.approx(exact.details[key])


@pytest.mark.parametrize("task", TASKS)
def test_the_interval_allows_for_the_noise(task):
    rng, key, covered = np.random.default_rng(0), task.headline[0], 0
    world = tally(task, *scored(task, rng, 2000))

    def figure(sums, deviation):
        found = tallies.metrics(task, {tallies.SUMS: rng.normal(sums, deviation), tallies.VARIANCE: deviation**2})
        return found.details.get(key, found.accuracy), found.details["interval"]

    true = figure(world.sum(axis=0), 0)[0]
    for _ in range(30):
        low, high = figure(world[rng.integers(len(world), size=400)].sum(axis=0), 4.0)[1]
        covered += low <= true <= high < low + 0.3
    assert covered >= 26


def test_a_tally_that_is_all_noise_is_no_score():
    noise = np.random.default_rng(0).normal(0, 3, 17)
    assert tallies.metrics(TASKS[0], {tallies.SUMS: noise, tallies.VARIANCE: np.array(9.0)}) is None


def test_classes_that_are_lost_in_the_noise_give_no_balanced_accuracy_and_do_not_move_chance():
    rng, task = np.random.default_rng(0), TASKS[0]
    sums = tally(task, *scored(task, rng, 100)).sum(axis=0)
    found = tallies.metrics(task, {tallies.SUMS: rng.normal(sums, 4), tallies.VARIANCE: 16.0}).details
    assert (found["balanced_accuracy"], found["chance"]) == (None, pytest.approx(0.2, abs=0.03))
