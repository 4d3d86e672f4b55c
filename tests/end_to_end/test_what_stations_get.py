"""The model, the report and the ledger that a run leaves in each station's state folder."""

import csv
import signal

import pytest

from tests.support.processes import wait_until

ONE_SHOT = ("training.algorithm=fed3r", "model.frozen=true")
WAITING = "aiting for stations 2 to fetch the model"


def state(fed, station):
    return fed.home / "stations" / str(station)


def holds_the_model(fed, station):
    file = state(fed, station) / "model.safetensors"
    return file.exists() and file.read_bytes() == fed.run.model.read_bytes()


def rows(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


def booked(fed, station, kind):
    own = (row for row in rows(fed.run.path / "ledger.csv") if (row["station"], row["kind"]) == (str(station), kind))
    return sum(int(row["sent"]) for row in own)


def run_without_station_2(fed, *arguments):
    """It has joined, and is gone before the first round."""
    coordinator, _, absent = fed.coordinator(*arguments), fed.data_server(), fed.station(2)
    coordinator.says("Station 2 is ready")
    absent.kill()
    coordinator.says("Station 2 is offline")
    for station in [fed.station(0), fed.station(1)]:
        station.succeeds()
    return coordinator


def test_the_coordinator_waits_for_a_station_that_was_away_also_over_a_restart(federation, scenes):
    settings = (
        "stations.wait_for=2",
        "stations.per_round=2",
        f"data.test_path={scenes}",
        "compression.codec=quantized",
    )
    fed = federation(*settings, "stations.away_s=3600", "stations.grace_s=0", "training.rounds=1", "seed=1")
    coordinator = run_without_station_2(fed)
    coordinator.says(WAITING)
    assert WAITING in fed.start("fedrs-server", "status").succeeds()
    coordinator.signal(signal.SIGTERM)
    assert "Stations 2 do not have the model" in coordinator.succeeds()
    assert fed.summary()["outcome"] == "finished"

    before, coordinator = fed.summary()["bytes"]["down"], fed.coordinator()
    coordinator.says(WAITING)
    fed.station(2).succeeds()
    coordinator.succeeds()
    assert all(holds_the_model(fed, station) for station in range(3))
    assert fed.summary()["bytes"]["down"] - before > booked(fed, 2, "model") > 2 * fed.summary()["parameters"]


@pytest.mark.parametrize("how", ["stay", "start again"])
def test_a_station_that_was_offline_holds_nobody_up_and_gets_the_model_later(federation, how):
    fed = federation(*ONE_SHOT, "stations.wait_for=2", "stations.grace_s=3600", "training.rounds=1")
    coordinator = run_without_station_2(fed, *["--stay"] * (how == "stay"))
    coordinator.says("The run is over")
    if how == "start again":
        coordinator.succeeds()
        fed.coordinator().says(WAITING)
    (state(fed, 2) / "share" / "share.json").unlink()  # The data server has gone, so it cannot prepare.
    fed.station(2).succeeds()
    assert holds_the_model(fed, 2)
    wait_until(lambda: fed.summary()["stations"]["2"]["down"] > booked(fed, 2, "model") > 0)


def test_a_station_that_cannot_afford_the_model_says_so_and_leaves(federation):
    fed = federation("training.rounds=1", "stations.wait_for=3")
    running = [fed.coordinator(), fed.data_server(), fed.station(0), fed.station(1)]
    assert "would pass the --byte-budget" in fed.station(2, "--byte-budget", 120_000).succeeds()
    for process in running:
        process.succeeds()
    assert [holds_the_model(fed, station) for station in range(3)] == [True, True, False]
