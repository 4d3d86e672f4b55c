"""Runs in which the stations of a solved head are screened."""

import pytest

import fedrs
from fedrs import Aggregator
from fedrs.simulation import simulator
from fedrs.simulation.faults import faulty_stations
from fedrs_server.run.failures import RunFailedError
from fedrs_server.store.run_folder import RunFolder
from tests.support import images, tampering
from tests.support.processes import small_config

SEED_THAT_DRAWS_0_AND_2 = 0
FED3R = ("training.algorithm=fed3r", "model.frozen=true", "aggregation.rule=screened")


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


def test_a_cohort_that_screening_leaves_under_its_quorum_is_drawn_again(scenes, tmp_path):
    settings = ("stations.count=7", "stations.per_round=5", "stations.quorum=5", "training.rounds=5")
    config = small_config(scenes, *FED3R, *settings, "faults.kind=scaled", "faults.share=0.15")
    summary, (culprit,) = simulator.run(config, tmp_path), map(str, faulty_stations(config))
    assert RunFolder(tmp_path).records()[0]["attempts"][0]["dropped"] == {culprit: "screened"}
    assert (summary["outcome"], summary["left_out"]) == ("finished", {culprit: "screened"})


def test_a_sample_of_the_stations_scores_the_editions_in_between(scenes, tmp_path):
    settings = ("stations.count=6", "stations.per_round=2", "stations.scorers=2", "training.rounds=9")
    simulator.run(small_config(scenes, *FED3R[:2], *settings), tmp_path)
    assert [len(record["evaluated"]) for record in RunFolder(tmp_path).records()] == [6, 2, 6]


class Nobody(Aggregator):
    takes_statistics = True

    def screen(self, updates, class_counts):
        return dict.fromkeys(updates.stations, "it is not trusted")

    def combine(self, updates):
        return updates.total(lambda _, update: update)


def test_an_edition_of_nobody_is_refused_with_the_reason(scenes):
    config = {"data": {"path": scenes, "image_size": 16}, "stations": {"count": 2, "schedule": "standing"}}
    with pytest.raises(RunFailedError, match="it is not trusted"):
        fedrs.simulate(config | {"model": {"frozen": True, "pretrained": False}}, algorithm="fed3r", rule=Nobody)


@pytest.mark.parametrize("masks", ["false", "true"])
def test_a_standing_federation_does_not_ask_again_a_station_that_will_send_nothing(scenes, tmp_path, masks):
    settings = ("stations.schedule=standing", "stations.count=5", f"privacy.secure_aggregation={masks}")
    config = small_config(scenes, *FED3R[:2], *settings, "faults.kind=absent")
    summary, (culprit,) = simulator.run(config, tmp_path), faulty_stations(config)
    assert (summary["outcome"], summary["rounds"], summary["left_out"]) == ("finished", 1, {str(culprit): "withheld"})
    if masks == "true":
        assert RunFolder(tmp_path).restore().progress.turned_away == [culprit]


def test_a_large_sound_station_keeps_all_its_weight_in_the_head(tmp_path):
    for station, per_class in enumerate((60, 5, 5)):
        images.write_folder(tmp_path / "sites" / str(station), per_class, first=100 * station)
    plain, screened = (
        simulator.run(small_config(tmp_path / "sites", *FED3R, "stations.partition=folders", rule), tmp_path / rule)
        for rule in ("aggregation.rule=mean", "aggregation.rule=screened")
    )
    assert screened["weights_sha256"] == plain["weights_sha256"]
