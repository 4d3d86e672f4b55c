import signal

import pytest

from tests.support.processes import wait_until


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_restarted_coordinator_ends_with_the_weights_of_an_undisturbed_run(federation, how):
    fed = federation("training.rounds=12", "stations.per_round=2", "training.epochs=2")
    undisturbed = fed.run_to_the_end()
    cohorts = [record["cohort"] for record in fed.run.records()]
    fed.run.path.rename(fed.home / "undisturbed")

    others = [fed.data_server(), *fed.stations()]
    for rounds in (1, 5):
        coordinator = fed.coordinator()
        fed.rounds_done(rounds)
        coordinator.signal(how)
        assert coordinator.wait() == (0 if how == signal.SIGTERM else -how)
        assert len(fed.run.records()) < 12
    for process in [fed.coordinator(), *others]:
        process.succeeds()
    assert fed.summary()["weights_sha256"] == undisturbed["weights_sha256"]
    assert [record["cohort"] for record in fed.run.records()] == cohorts


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_station_is_dropped_long_before_the_deadline_and_may_return(federation, how):
    fed = federation("training.rounds=100000", "stations.grace_s=1", "training.epochs=8", "training.evaluate_every=999")
    coordinator, _, *stations = fed.coordinator(), fed.data_server(), *fed.stations()
    fed.rounds_done(1)

    def dropped():
        return [record for record in fed.run.records() if record["dropped"]]

    while not dropped():  # A kill between two rounds drops nobody, so it is tried until one falls inside a round.
        stations[2].signal(how)
        wait_until(lambda: fed.run.records()[-1]["aggregated"] == [0, 1])
        if how == signal.SIGSTOP:
            stations[2].signal(signal.SIGCONT)
        else:
            stations[2] = fed.station(2)
        wait_until(lambda: fed.run.records()[-1]["aggregated"] == [0, 1, 2])
    assert dropped()[0]["dropped"] == {"2": "offline"}
    assert coordinator.alive


def test_a_run_that_diverges_stops_and_keeps_its_last_good_model(federation):
    fed = federation("training.rounds=50", "training.lr=1e9")
    coordinator, *others = fed.coordinator(), fed.data_server(), *fed.stations()
    assert coordinator.wait() == 1
    assert "Error: Training diverged" in coordinator.output
    assert "Try a lower training.lr" in coordinator.output
    for process in others:
        process.succeeds()
    assert fed.run.model.exists() == bool(fed.run.records())
