"""Runs in which the stations of a solved head are screened."""

import pytest

from fedrs.simulation import simulator
from fedrs.simulation.faults import faulty_stations
from fedrs_server.run.failures import RunFailedError
from fedrs_server.store.run_folder import RunFolder
from tests.support import tampering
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


def test_a_screened_station_that_the_quorum_needs_stops_the_run_until_that_is_lowered(scenes, tmp_path):
    settings = (*FED3R, "stations.count=5", "faults.kind=scaled")
    with pytest.raises(RunFailedError, match=r"keeps missing its quorum: .* were screened"):
        simulator.run(small_config(scenes, *settings, "stations.quorum=5"), tmp_path)
    assert not list(RunFolder(tmp_path).contributions.iterdir())
    assert list(simulator.run(small_config(scenes, *settings), tmp_path)["left_out"].values()) == ["screened"]


@pytest.mark.parametrize("masks", ["false", "true"])
def test_a_standing_federation_does_not_ask_again_a_station_that_will_send_nothing(scenes, tmp_path, masks):
    settings = ("stations.schedule=standing", "stations.count=5", f"privacy.secure_aggregation={masks}")
    config = small_config(scenes, *FED3R[:2], *settings, "faults.kind=absent")
    summary, (culprit,) = simulator.run(config, tmp_path), faulty_stations(config)
    assert (summary["outcome"], summary["rounds"], summary["left_out"]) == ("finished", 1, {str(culprit): "withheld"})
    if masks == "true":
        assert RunFolder(tmp_path).restore().progress.turned_away == [culprit]
