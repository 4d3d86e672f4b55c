"""Release 1's programs, run from git's history, in one federation with today's."""

from fedrs import simulator


def test_a_station_of_release_1_finishes_a_plain_run_with_todays_servers(federation, release_1, tmp_path):
    fed = federation("training.algorithm=scaffold", "compression.codec=quantized", "training.rounds=3")
    old = release_1("-m", "fedrs_client", "--id", 0, cwd=fed.home)
    for process in [fed.coordinator(), fed.data_server(), fed.station(1), fed.station(2)]:
        process.succeeds()
    old.ends()
    assert fed.summary()["weights_sha256"] == simulator.run(fed.config, tmp_path / "simulated")["weights_sha256"]
