"""Which run reached a score in the fewest bytes."""

import dataclasses
import re

from fedrs_server.reports import render
from fedrs_server.reports.comparison import Comparison, Peers
from tests.support import made_up
from tests.support.made_up import finished


def test_each_level_has_the_traffic_up_to_the_first_round_that_reached_it():
    runs = {
        "plain": finished([0.3, 0.57, 0.5, 0.7], 100_000, 10**6),
        "small": finished([0.2, 0.4, 0.5, 0.576], 10_000, 10**6),
        "failed": finished([0.1, 0.1], 1000, 10**6),
    }
    everything, training = Peers(runs).costs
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
    assert Peers({"a": tagged}).costs[0].deciding.score == 0.4
    assert [peers.figure[0] for peers in Comparison({"a": tagged, "b": finished([0.95], 1000)}).peers.values()] == [
        "mean_ap",
        "accuracy",
    ]


def test_other_classes_are_warned_of_and_named_as_typed():
    other = finished([0.5], 1000, 0, "data.classes=['a', 'b']")
    other.summary.update(classes=["a", "b"], confusion=[[1, 1], [1, 1]])
    assert "different classes" in render.comparison(Comparison({"a": finished([0.5], 1000), "b": other}))
    assert made_up.CLASSES[2] in Comparison({"a": finished([0.5], 1000), "b": other}).differing["data.classes"][0]


def scored(accuracy, sent, test_set_id="one", reach=0.02):
    about = {"interval": [accuracy - reach, accuracy + reach], "test_set_id": test_set_id}
    run = finished([accuracy], sent, **about)
    run.summary.update(about)
    return run


def page_of(**runs):
    return " ".join(render.comparison(Comparison(runs)).partition("<main>")[2].split())


def test_runs_of_different_test_sets_have_no_winner_and_share_no_chart():
    runs = {"easy": scored(0.95, 10, "other"), "hard": scored(0.7, 1000)}
    page = page_of(**runs)
    assert "different test sets" in page
    assert "The fewest bytes" not in page
    assert "The highest" not in page
    assert {len(chart.lines) for peers in Comparison(runs).peers.values() for chart in peers.charts} == {1}


def test_a_winner_is_named_among_the_runs_of_one_test_set_and_said_to_be_within_the_interval():
    page = page_of(easy=scored(0.95, 10, "other"), a=scored(0.7, 1000), b=scored(0.69, 500), c=scored(0.5, 100))
    assert "The highest accuracy is that of a: 70.0%." in page
    assert "The difference from b is within the 95% intervals" in page
    assert "Its lead over c is beyond" in page
    assert "68.0% to 72.0%" in page
    assert "69% accuracy: <b><bdi>b</bdi></b>" in page


def test_runs_with_no_interval_are_compared_if_their_test_sets_have_the_same_place_and_counts():
    first, same, fewer = (finished([accuracy], 1000) for accuracy in (0.6, 0.5, 0.9))
    fewer.summary["confusion"][0][0] -= 1
    runs = {"first": first, "same": same, "fewer": fewer, "moved": finished([0.9], 1000, 0, "data.test_path=other")}
    assert [list(peers.runs) for peers in Comparison(runs).peers.values()] == [["first", "same"], ["fewer"], ["moved"]]
    assert "first: 60.0%. It has no interval, so its lead may be chance." in page_of(**runs)


def editions(*scores):
    records = [made_up.record(n, accuracy, changed=[], **more) for n, (accuracy, more) in enumerate(scores, 1)]
    standing = ("stations.schedule=standing", "training.algorithm=fed3r", "model.frozen=true")
    view = made_up.view(3, 1, *standing, records=records, outcome="standing")
    view.summary["test_set_id"] = records[-1].get("test_set_id")
    return view


def test_editions_of_other_test_images_are_not_one_curve_and_have_no_best_between_them():
    run = editions(
        *((accuracy, {"test_set_id": name}) for accuracy, name in [(0.8, "a"), (0.95, "a"), (0.6, "b"), (0.7, "b")])
    )
    page = render.run(run)
    curve = re.search(r'accuracy</title><path [^>]*d="(.*?)"', page)[1]
    assert re.findall("[ML]", curve) == ["M", "L", "M", "L"]
    assert "A line breaks where the test images changed" in page
    assert Peers({"a": run}).best_of_rounds(run) == 0.7
    assert [milestone.round for milestone in Peers({"a": run}).costs[0].milestones["a"]] == [3, 4]


def test_editions_with_no_test_set_id_are_parted_where_other_stations_scored():
    run = editions(*((0.5, {"evaluated": scorers}) for scorers in ([0], [0], [0, 1], [0, 1])))
    assert run.line("accuracy", "accuracy").breaks == (3,)
