"""A run that continues from an earlier model needs nothing new of its stations."""

from fedrs.simulation import simulator
from tests.support.processes import small_config


def test_a_station_of_release_1_joins_it(federation, release_1, scenes, tmp_path):
    simulator.run(small_config(scenes, "training.rounds=1"), tmp_path / "earlier")
    fed = federation(f"model.start_from={tmp_path}/earlier", "stations.count=2")
    old = release_1("-m", "fedrs_client", "--id", 0, cwd=fed.home)
    for process in [fed.coordinator(), fed.data_server(), fed.station(1)]:
        process.succeeds()
    old.ends()
    assert fed.summary()["weights_sha256"] == simulator.run(fed.config, tmp_path / "simulated")["weights_sha256"]
