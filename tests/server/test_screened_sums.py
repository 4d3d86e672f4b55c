"""Screening a closed-form head's stations by their sums."""

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs.simulation.faults import faulty_stations
from fedrs_common import tasks
from fedrs_common.algorithms.fed3r import Fed3R
from fedrs_common.protocol import layouts
from fedrs_server.aggregation.rules.held_out_heads import Sketch, total_of
from fedrs_server.aggregation.rules.screened_sums import faulty
from fedrs_server.store.run_folder import RunFolder
from tests.support import tampering
from tests.support.processes import small_config

CLASSES, WIDTH = 6, 40
CENTRES = 0.6 * np.random.default_rng(0).normal(size=(2, CLASSES, WIDTH))
SEED_THAT_DRAWS_0_AND_2 = 0
FED3R = ("training.algorithm=fed3r", "model.frozen=true", "aggregation.rule=screened")


def sketch(features, labels, name="classify"):
    site = layouts.BlankSite(np.zeros(0), WIDTH, tasks.create("abcdef", name, 4))
    site.features = lambda: [(features, labels)]
    return Sketch.of(Fed3R().contribute(None, {}, site).statistics, yes_or_no=name == "multilabel")


def station(seed, classes=range(5), renamed=0, scale=1, sensor=0, images=120, task="classify"):
    rng = np.random.default_rng(seed)
    truth = rng.choice(classes, images, p=rng.dirichlet([2] * len(classes)))
    features = scale * (CENTRES[sensor, truth] + rng.normal(size=(images, WIDTH)))
    if sensor:  # It shows the same classes in other features.
        features[:, : WIDTH // 2] = rng.normal(size=(images, WIDTH // 2))
        features[:, WIDTH // 2 :] *= 3
    else:
        features[:, WIDTH // 2 :] = 0.3 * scale * rng.normal(size=(images, WIDTH // 2))
    labels = (truth + renamed) % 5 if renamed else truth
    if task == "segment":
        return sketch(features[:, None, None], np.broadcast_to(labels[:, None, None], (images, 4, 4)), task)
    return sketch(features, np.eye(CLASSES, dtype=np.uint8)[labels] if task == "multilabel" else labels, task)


def with_sound_ones(*others, task="classify"):
    return dict(enumerate([*others, *(station(100 + seed, task=task) for seed in range(9))]))


@pytest.mark.parametrize("task", ["classify", "multilabel", "segment"])
def test_stations_with_the_same_wrong_labels_do_not_hide_each_other(task):
    found = faulty(with_sound_ones(*(station(seed, renamed=1, task=task) for seed in range(3)), task=task))
    assert sorted(found) == [0, 1, 2]
    assert "its labels contradict the other stations'" in found[0]


def test_features_that_are_too_long_or_reversed_are_screened():
    found = faulty(with_sound_ones(station(0, scale=10), station(1, scale=-1)))
    assert (sorted(found), "times as long" in found[0]) == ([0, 1], True)


@pytest.mark.parametrize(
    "odd", [{"sensor": 1}, {"classes": [5]}, {"classes": [0, 5]}, {"classes": [3]}, {"images": 2}, {"images": 5000}]
)
def test_a_station_that_is_merely_different_stays_in(odd):
    assert not faulty(with_sound_ones(station(0, **odd)))


def test_of_two_stations_neither_can_be_blamed():
    assert not faulty({0: station(0), 1: station(1, renamed=1)})


@pytest.mark.parametrize(("renamed", "screened"), [(0, []), (2, [7])])
def test_a_latecomer_is_judged_by_those_in_the_model(renamed, screened):
    earlier = total_of(list(with_sound_ones().values()))
    assert list(faulty({7: station(0, renamed=renamed)}, earlier, 9)) == screened


def test_a_screened_station_is_named_and_not_asked_again(scenes, tmp_path):
    config = small_config(scenes, *FED3R, "stations.count=5", "faults.kind=scaled", "training.rounds=3")
    summary, (culprit,) = simulator.run(config, tmp_path), map(str, faulty_stations(config))
    assert (summary["outcome"], summary["rounds"], summary["left_out"]) == ("finished", 1, {culprit: "screened"})
    assert summary["faults"][culprit]["why"].replace("'", "&#39;") in (tmp_path / "report.html").read_text()
    assert simulator.run(config, tmp_path)["rounds"] == 1


@pytest.mark.parametrize("factor", [0, 1e6])
def test_a_faulty_latecomer_gets_a_round_that_adds_nothing(scenes, tmp_path, factor):
    settings = (*FED3R[:2], "stations.per_round=2", "training.rounds=9", f"seed={SEED_THAT_DRAWS_0_AND_2}")
    summary = tampering.run(small_config(scenes, *settings), tmp_path, tampering.times("gram", factor))
    assert [record["aggregated"] for record in RunFolder(tmp_path).records()] == [[0, 2], []]
    assert (summary["outcome"], summary["faults"]["1"]["last_round"]) == ("finished", 2)
