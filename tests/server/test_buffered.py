import numpy as np
import pytest

from fedrs_common.config import parse
from fedrs_common.config.layers import combined
from fedrs_common.errors import InputError
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN
from fedrs_server.fleet import Reach, StoppedError
from fedrs_server.run.failures import DivergedError
from fedrs_server.store.progress import Outcome
from tests.support.scripted import TinyRun, update

BUFFERED = ("stations.schedule=buffered", "stations.count=4", "stations.per_round=2")


def test_a_stale_change_counts_in_part_at_once_and_the_rest_is_deferred(tmp_path):
    tiny = TinyRun(tmp_path, *BUFFERED)
    tiny.engine.run(tiny.fleet)
    first, second = tiny.folder.records()
    assert (first["staleness"], second["staleness"]) == ({"0": 0, "1": 0}, {"2": 1, "3": 1})
    half = (3 + 4) / 2 / 2
    assert tiny.weight() == (1 + 2) / 2 + half + half / 8
    assert tiny.folder.restore().deferred["change/delta/w"][0] == half * 7 / 8


@pytest.mark.slow
@pytest.mark.parametrize(("stations", "per_step"), [(8, 2), (6, 1)])
def test_stale_updates_that_go_most_of_the_way_settle_and_do_not_swing(tmp_path, stations, per_step):
    def toward_one(station, task):
        began_from = tiny.versions.as_received(task.parts[0])["weight/w"][0]
        return task.phase == PHASE_TRAIN and update(0.7 * (1 - began_from))

    sizes = f"stations.count={stations}", f"stations.per_round={per_step}"
    rounds = f"training.rounds={20 * stations // per_step}", "training.evaluate_every=1000"
    tiny = TinyRun(tmp_path, "stations.schedule=buffered", *sizes, *rounds, script=toward_one)
    tiny.engine.run(tiny.fleet)
    assert tiny.weight() == pytest.approx(1, abs=0.05)


def test_an_update_that_has_arrived_and_a_task_that_is_open_outlive_a_restart(tmp_path):
    def cut_after_station_2(station, task):
        if station == 3:
            raise StoppedError(Outcome.INTERRUPTED)

    tiny = TinyRun(tmp_path, *BUFFERED, script=cut_after_station_2)
    with pytest.raises(StoppedError):
        tiny.engine.run(tiny.fleet)
    old_model, asked = tiny.fleet.open[3].parts[0], []

    again = TinyRun(tmp_path, *BUFFERED, script=lambda station, task: asked.append((station, task.key)))
    assert not again.versions.as_received(old_model)["weight/w"].any()
    again.engine.run(again.fleet)
    assert asked[0] == (3, "train-1-1")
    assert (2, "train-1-1") not in asked
    assert again.weight() == 3.46875


def test_a_station_that_is_gone_holds_nothing_up_and_its_version_is_let_go(tmp_path):
    tiny = TinyRun(tmp_path, *BUFFERED, "training.rounds=8", script=lambda station, task: station == 3 and Reach.GONE)
    tiny.engine.run(tiny.fleet)
    assert [record["round"] for record in tiny.folder.records() if record["dropped"] == {"3": "stale"}] == [5]
    assert len(list(tiny.folder.versions.glob("*.kept.*"))) <= 4
    assert tiny.engine.conclude(tiny.fleet)[1] == {3: "stale"}


def test_a_refused_update_is_named_and_the_run_goes_on(tmp_path):
    def broken(station, task):
        return station == 0 and task.phase == PHASE_TRAIN and update(np.nan)

    tiny = TinyRun(tmp_path, *BUFFERED, script=broken)
    tiny.engine.run(tiny.fleet)
    assert tiny.folder.records()[0]["dropped"] == {"0": "refused"}
    assert "holds NaN" in tiny.fleet.notices[0]


def test_a_run_whose_updates_are_all_refused_ends_and_does_not_wait(tmp_path):
    tiny = TinyRun(tmp_path, *BUFFERED, script=lambda station, task: update(np.nan))
    with pytest.raises(DivergedError):
        tiny.engine.run(tiny.fleet)


@pytest.mark.parametrize(
    ("schedule", "settings", "named"),
    [
        ("buffered", "privacy.secure_aggregation=true", "masks"),
        ("buffered", "training.algorithm=feddp", "differential privacy"),
        ("buffered", "training.algorithm=scaffold", "remember"),
        ("buffered", "training.algorithm=feddisco", "surveys"),
        ("buffered", "training.algorithm=fed3r model.frozen=true", "never go stale"),
        ("buffered", "compression.codec=topk", "top-k"),
        ("buffered", "stations.drop=1", "Remove stations.drop"),
        ("buffered", "training.algorithm=local", "exchanges nothing"),
        ("standing", "training.algorithm=fedavg", "Use fed3r"),
        ("standing", "training.algorithm=fed3r model.frozen=true stations.per_round=3", "Remove stations.per_round"),
        ("rounds", "stations.train_s=5", "Set stations.contacts"),
    ],
)
def test_what_a_schedule_cannot_honour_is_refused_at_the_start(schedule, settings, named):
    with pytest.raises(InputError, match=named):
        parse(combined(assignments=["data.classes=['a', 'b']", f"stations.schedule={schedule}", *settings.split()]))
