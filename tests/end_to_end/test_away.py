"""Stations that are never online together."""

import itertools
import signal

from fedrs_proto.v1.control_pb2 import StatusRequest
from fedrs_server import admin
from tests.support import images
from tests.support.processes import EXACT, wait_until
from tests.support.replay import fresh_head, head_of, is_same_head, replayed_weights

AWAY = ("stations.away_s=600", "stations.grace_s=0.1", "stations.deadline_s=60")


def states(fed):
    with admin.control(fed.address, fed.kit("admin")) as control:
        status = control.GetStatus(StatusRequest(), timeout=admin.TIMEOUT_S, wait_for_ready=True)
    return {station.id: station.state for station in status.stations}


def contact(fed, coordinator, station, *arguments):
    """Start a station, and kill it as soon as it has nothing to do. Return whether it left by itself."""
    process = fed.station(station, *arguments)

    def is_over():
        if fed.run.model.exists():  # It is about to be given the model, and sent home.
            return not process.alive
        return "Ready on" in process.output and states(fed).get(station) == "idle"

    wait_until(is_over, f"the end of station {station}'s contact")
    has_left = not process.alive
    process.kill()
    if not fed.run.model.exists():
        wait_until(lambda: set(states(fed).values()) == {"away"})
    assert "Traceback" not in process.output + coordinator.output
    return has_left


def test_three_stations_that_never_meet_finish_a_masked_run_and_each_holds_the_model(federation, tmp_path):
    settings = (
        "training.algorithm=fed3r",
        "model.frozen=true",
        "algorithm.ridge=1.0",
        "privacy.secure_aggregation=true",
    )
    fed = federation(*AWAY, *EXACT, *settings, f"data.classes={images.CLASSES}", data=None)
    folders = [images.write_folder(tmp_path / f"images-{station}", 10, first=100 * station) for station in range(3)]
    coordinator, left = fed.coordinator(), set()
    for number, station in enumerate(itertools.cycle(range(3))):
        assert number < 3 * 16, "joining, each step of two sums and fetching the model should take a pass each"
        if number in (4, 7, 9, 11):  # Amid the keys, the masked statistics and the unmasking.
            coordinator.signal(signal.SIGKILL if number % 2 else signal.SIGTERM)
            coordinator.wait()
            coordinator = fed.coordinator()
        own = "--data", folders[station], "--state", tmp_path / f"state-{station}"
        if station not in left and contact(fed, coordinator, station, *own):
            left.add(station)
        if len(left) == 3:
            break
    coordinator.succeeds()

    (record,) = fed.run.records()
    assert (record["aggregated"], record["evaluated"], record["attempts"]) == ([0, 1, 2], [0, 1, 2], [])
    assert is_same_head(head_of(fed.run.model), fresh_head(fed.config, folders, tmp_path / "fresh"))
    for station in range(3):
        assert (tmp_path / f"state-{station}" / "model.safetensors").read_bytes() == fed.run.model.read_bytes()
        assert (tmp_path / f"state-{station}" / "ledger.csv").read_text().count("statistics") == 1


def test_a_buffered_run_gives_no_station_two_steps_in_a_row_and_replays_bit_for_bit(federation, tmp_path):
    fed = federation(*AWAY, "stations.schedule=buffered", "stations.per_round=1", "training.rounds=16")
    coordinator, data_server, first = fed.coordinator(), fed.data_server(), fed.station(0)
    fed.rounds_done(1)
    wait_until(lambda: len(list(fed.run.buffer.glob("*.update"))) == 1 and states(fed)[0] == "idle")
    assert len(fed.run.records()) == 1
    for process in [coordinator, data_server, first, fed.station(1), fed.station(2)]:
        process.succeeds()

    records = fed.run.records()
    assert all(one["aggregated"] != other["aggregated"] for one, other in itertools.pairwise(records))
    assert fed.summary()["accuracy"] is not None
    assert fed.summary()["weights_sha256"] == replayed_weights(fed.config, records, tmp_path / "replay")
