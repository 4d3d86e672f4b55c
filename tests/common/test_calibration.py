"""Temperatures, calibration errors and balanced accuracy, from counts that add up."""

import math

import numpy as np
import pytest

from fedrs_common import tasks
from fedrs_common.tensors import summed


def counted(logits, labels):
    task = tasks.create([str(n) for n in range(np.shape(logits)[1])])
    counts = task.no_counts()
    task.count(counts, np.array(logits, np.float32), np.array(labels))
    return task, counts


def metrics(logits, labels):
    task, counts = counted(logits, labels)
    return task.metrics(counts)


def drawn(images, classes=5):
    """Logits, and labels that are drawn with the very probabilities that they give."""
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(images, classes)) * 2
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def test_the_error_is_the_gap_between_confidence_and_accuracy_in_each_bin():
    # Two images at 0.9, of which one is right, and two at 0.7 that both are: (|1 - 1.8| + |2 - 1.4|) / 4.
    sure, unsure = [math.log(9), 0], [0, math.log(7 / 3)]
    assert metrics([sure, sure, unsure, unsure], [0, 1, 1, 1]).details["calibration_error"] == pytest.approx(0.35)


def test_balanced_accuracy_counts_each_class_that_has_images_the_same():
    found = metrics([[1, 0, 0]] * 10, [0] * 9 + [1])
    assert (found.accuracy, found.details["balanced_accuracy"]) == (0.9, 0.5)


@pytest.mark.parametrize("factor", [1 / 8, 1, 4])
def test_the_temperature_undoes_a_wrong_scale(factor):
    logits, labels = drawn(5000)
    found = metrics(logits * factor, labels)
    assert found.calibrated.temperature == factor
    assert found.calibrated.error < 0.03
    assert (found.details["calibration_error"] > 0.1) == (factor != 1)


@pytest.mark.parametrize("classes", [5, 101])
def test_the_stations_sums_give_what_all_their_images_would_in_either_form(classes):
    logits, labels = drawn(90, classes)
    task, whole = counted(logits, labels)
    total = summed(task.for_secure_sum(counted(logits[n::3], labels[n::3])[1]) for n in range(3))
    assert task.metrics(total).calibrated == pytest.approx(task.metrics(whole).calibrated)


def test_a_few_right_answers_do_not_ask_for_certainty():
    # With eight of eight right, the smoothed label is 1 - 1/10 + 1/20.
    temperature = metrics([[1, 0]] * 8, [0] * 8).calibrated.temperature
    assert 1 / (1 + math.exp(-1 / temperature)) == pytest.approx(0.95, abs=0.015)


def test_counts_without_the_sums_have_no_calibration():
    found = tasks.create(["a", "b"]).metrics({"confusion": np.eye(2, dtype=int)})
    assert (found.accuracy, found.calibrated, found.details["calibration_error"]) == (1, None, None)
