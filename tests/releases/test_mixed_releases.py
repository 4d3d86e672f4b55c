"""Release 1's programs, run from git's history, in one federation with today's."""

import pytest

from fedrs.simulation import simulator

MASKS = "privacy.secure_aggregation=true"


def test_a_station_of_release_1_finishes_a_plain_run_with_todays_servers(federation, release_1, tmp_path):
    fed = federation("training.algorithm=scaffold", "compression.codec=quantized", "training.rounds=3")
    old = release_1("-m", "fedrs_client", "--id", 0, cwd=fed.home)
    for process in [fed.coordinator(), fed.data_server(), fed.station(1), fed.station(2)]:
        process.succeeds()
    old.ends()
    assert fed.summary()["weights_sha256"] == simulator.run(fed.config, tmp_path / "simulated")["weights_sha256"]


def test_a_station_of_release_1_is_scored_in_a_run_that_the_others_calibrate(federation, release_1):
    fed = federation("training.algorithm=fed3r", "model.frozen=true")
    old = release_1("-m", "fedrs_client", "--id", 0, cwd=fed.home)
    for process in [fed.coordinator(), fed.data_server(), fed.station(1), fed.station(2)]:
        process.succeeds()
    old.ends()
    assert fed.run.records()[-1]["evaluated"] == [0, 1, 2]
    assert fed.summary()["temperature"] > 0


@pytest.mark.parametrize(
    ("setting", "lacks"), [(MASKS, "a security fix"), ("training.algorithm=feddc", "training.max_grad_norm")]
)
def test_both_sides_say_so_when_a_station_is_too_old_for_the_run(federation, release_1, setting, lacks):
    fed = federation(setting)
    coordinator = fed.coordinator()
    for said in (release_1("-m", "fedrs_client", "--id", 0, cwd=fed.home).ends(2), coordinator.output):
        assert lacks in said
        assert "Upgrade fedrs on that station" in said


def test_todays_station_works_with_a_coordinator_of_release_1(federation, release_1):
    fed = federation("training.algorithm=scaffold", "stations.count=2", data="sample")
    old = release_1("-m", "fedrs_server", "start", cwd=fed.home)
    data_server, stations = fed.data_server(), fed.stations()
    assert all("gets no model: the coordinator's release" in station.succeeds() for station in stations)
    data_server.succeeds()
    old.ends()
    assert fed.run.records()[-1]["aggregated"] == [0, 1]


def test_both_sides_say_so_when_the_coordinator_is_too_old_for_masks(federation, release_1):
    fed = federation(MASKS)
    release_1("-m", "fedrs_server", "start", cwd=fed.home)
    fed.station(0).rejects("security fix", "Upgrade fedrs there")
    assert "upgrade fedrs on the coordinator" in fed.start("fedrs-server", "status", "--json").succeeds()


DIES_AFTER_SEALING = """
import os, sys, fedrs
from fedrs_server import masked_sum
masked_sum._Exchange.open = lambda *_: os._exit(9)
fedrs.simulate(sys.argv[1], sys.argv[2])
"""


def test_a_masked_sum_that_release_1_sealed_is_opened(federation, release_1, tmp_path):
    fed = federation(MASKS, "stations.count=4", "stations.drop=1", "training.rounds=1", data="sample")
    release_1("-c", DIES_AFTER_SEALING, "federation.toml", "run", cwd=fed.home).ends(9)
    resumed, whole = (simulator.run(fed.config, out) for out in (fed.run.path, tmp_path / "whole"))
    assert len(fed.run.records()[0]["aggregated"]) == 3
    assert resumed["weights_sha256"] == whole["weights_sha256"]
