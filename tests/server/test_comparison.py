"""Which run reached a score in the fewest bytes."""

import dataclasses

from fedrs_server.reports import render
from fedrs_server.reports.comparison import Comparison
from tests.support import made_up
from tests.support.made_up import finished


def test_each_level_has_the_traffic_up_to_the_first_round_that_reached_it():
    runs = {
        "plain": finished([0.3, 0.57, 0.5, 0.7], 100_000, 10**6),
        "small": finished([0.2, 0.4, 0.5, 0.576], 10_000, 10**6),
        "failed": finished([0.1, 0.1], 1000, 10**6),
    }
    everything, training = Comparison(runs).costs
    assert (everything.deciding.score, everything.deciding.fewest) == (0.57, ["small"])
    assert everything.deciding.reached == {"plain": (1_200_000, 2, 0.57), "small": (1_040_000, 4, 0.576)}
    assert [milestone.bytes for milestone in training.deciding.reached.values()] == [200_000, 40_000]
    assert [(level.score, level.fewest) for level in training.levels] == [
        (0.7, ["plain"]),
        (0.6, ["plain"]),
        (0.57, ["small"]),
        (0.4, ["small"]),
        (0.2, ["small"]),
    ]
    page = " ".join(render.comparison(Comparison(runs)).split())
    assert "to 57% accuracy: <b><bdi>small</bdi></b>, with <b>1.0 MB" in page


def test_runs_that_send_nothing_or_were_never_scored_are_compared_without_a_figure():
    silent = finished([0.5, 0.6], 0)
    unscored = dataclasses.replace(silent, records=[made_up.record(1, None)])
    assert "fewest" not in render.comparison(Comparison({"a": silent, "b": unscored})).partition("<main>")[2]
    assert "no figure" in render.comparison(Comparison({"a": silent, "b": finished([0.5], 10)}))


def test_runs_of_one_task_are_compared_by_its_own_figure():
    tagged = finished([0.9], 1000, 0, "data.task=multilabel", mean_ap=0.4)
    assert Comparison({"a": tagged}).costs[0].deciding.score == 0.4
    assert Comparison({"a": tagged, "b": finished([0.95], 1000)}).costs[0].deciding.score == 0.9


def test_other_classes_are_warned_of_and_named_as_typed():
    other = finished([0.5], 1000, 0, "data.classes=['a', 'b']")
    assert "different classes" in render.comparison(Comparison({"a": finished([0.5], 1000), "b": other}))
    assert made_up.CLASSES[2] in Comparison({"a": finished([0.5], 1000), "b": other}).differing["data.classes"][0]
