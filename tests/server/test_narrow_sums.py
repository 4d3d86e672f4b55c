"""Whole runs in a narrow ring, with the real stations' work and the real engine."""

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs.simulation.local_stations import LocalStations
from fedrs_client.work.worker import Worker
from fedrs_common.algorithms.fedavg import FedAvg
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.privacy.masks import ProtocolError
from fedrs_common.protocol.encodings import Encodings
from fedrs_common.protocol.layouts import Layouts
from fedrs_common.protocol.plan import Plan
from fedrs_common.tensors import Tensors, norm, summed
from fedrs_proto.v1.coordinator_pb2 import PHASE_SURVEY, PHASE_TRAIN
from fedrs_proto.v1.secure_pb2 import Terms
from fedrs_server.store.progress import Progress
from fedrs_server.store.run_folder import RunFolder
from tests.support.processes import small_config

MASKS = ("privacy.secure_aggregation=true", "compression.codec=quantized")
NARROW = "compression.masked_bits=4"


@pytest.fixture
def run(scenes, tmp_path):
    def run(name, *settings, **options):
        config = small_config(scenes, *MASKS, f"data.test_path={scenes}", "training.evaluate_every=100", *settings)
        simulator.run(config, tmp_path / name, **options)
        return RunFolder(tmp_path / name)

    return run


@pytest.fixture
def gauged(monkeypatch):
    """The round of each gauge that station 0 has trained for."""
    rounds, answer = [], Worker.answer

    def noting(self, task, *rest):
        if self.station == 0 and task.phase == PHASE_SURVEY and task.parts and task.secure.HasField("envelopes"):
            rounds.append(task.round)
        return answer(self, task, *rest)

    monkeypatch.setattr(Worker, "answer", noting)
    return rounds


def weights(folder):
    return folder.restore().state.weights


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "bits"), [("fedavg", 4), ("feddisco", 4), ("scaffold", 2 * 8)])
def test_a_run_is_narrow_from_its_first_round_and_ends_near_a_wide_one(run, gauged, algorithm, bits):
    chosen = f"training.algorithm={algorithm}"
    start = weights(run("wide", chosen, "training.rounds=1"))
    wide, narrow = run("wide", chosen, "training.rounds=4"), run("narrow", chosen, "training.rounds=4", NARROW)
    assert norm(weights(narrow) - weights(wide)) < 0.5 * norm(weights(wide) - start)
    assert gauged == [1, 2, 3, 4]
    size = sum(array.size for array in start.values())
    for record in narrow.records():
        assert record["wrapped"] < 0.002
        beside_the_weights = record["bytes"]["up"] / len(record["aggregated"]) - size * bits / 8
        assert 0 < beside_the_weights < 10_000


@pytest.mark.slow
def test_a_spoilt_sum_moves_nothing_is_reported_and_is_followed_by_gauges(run, gauged, monkeypatch, caplog):
    before, train = weights(run("run", NARROW, "training.rounds=6")), FedAvg.train

    def further(*arguments):
        fit = train(*arguments)
        return fit._replace(delta=fit.delta * 20)

    monkeypatch.setattr(FedAvg, "train", further)
    assert norm(weights(run("run", NARROW, "training.rounds=7")) - before) == 0
    assert "of it wrapped" in caplog.text
    *_, usual, spoilt, mended = run("run", NARROW, "training.rounds=8").records()
    assert (spoilt["aggregated"], spoilt["wrapped"] > 0.3) == ([], True)
    for record in (usual, mended):
        assert (record["aggregated"], record["wrapped"] < 0.002) == (record["cohort"], True)
    assert gauged == [1, 2, 3, 4, 5, 8]


@pytest.mark.parametrize(("spoilt", "last_gauged"), [([], 5), ([10], 15), ([10, 20], 45), ([10, 20, 50], 175)])
def test_each_spoilt_sum_is_followed_by_more_gauges_than_the_last(spoilt, last_gauged):
    progress = Progress(spoilt_rounds=spoilt)
    assert progress.changed(round=last_gauged - 1).is_unsettled
    assert not progress.changed(round=last_gauged).is_unsettled


@pytest.mark.slow
def test_scaffolds_control_stays_the_mean_of_the_stations_with_dropouts(run, monkeypatch):
    stores, answer = {}, Worker.answer
    monkeypatch.setattr(Worker, "answer", lambda self, *rest: answer(stores.setdefault(self.station, self), *rest))
    settings = ("training.algorithm=scaffold", "stations.count=5", "stations.drop=1", "training.rounds=3")
    checkpoint = run("run", NARROW, *settings).restore()
    counted = checkpoint.progress.last_counted
    mean = summed(stores[station].memory.load(counted[station])["control"] for station in counted) / 5
    assert norm(checkpoint.state.shared["control"] - mean) < 1e-4 * norm(mean)


class CrashError(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phase", "step"), [(PHASE_SURVEY, "confirmations"), (PHASE_TRAIN, "envelopes"), (PHASE_TRAIN, "confirmations")]
)
def test_a_restart_in_the_first_round_gives_the_same_weights(run, gauged, monkeypatch, phase, step):
    settings, answer = (NARROW, "training.rounds=1"), LocalStations.answer

    def crashing(self, station, task):
        if (station, task.phase, task.secure.WhichOneof("step")) == (1, phase, step):
            raise CrashError
        return answer(self, station, task)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStations, "answer", crashing)
        with pytest.raises(CrashError):
            run("crashed", *settings)
    resumed = weights(run("crashed", *settings))
    assert gauged == ([1, 1] if phase == PHASE_SURVEY else [1])
    assert norm(resumed - weights(run("whole", *settings))) == 0


@pytest.mark.parametrize(("settings", "phase"), [([], PHASE_SURVEY), ([NARROW], PHASE_TRAIN)])
def test_a_station_gives_no_gauge_that_the_plan_does_not_call_for(settings, phase):
    config = small_config("sample", *MASKS, *settings)
    plan = Plan(run_id="0", config=config, blueprint=Blueprint(name="cnn", classes=("a", "b"), image_size=16), width=1)
    layouts = Layouts.of(plan, config.make_algorithm(), Tensors(w=np.zeros(9, np.float32)), Tensors())
    with pytest.raises(ProtocolError, match="gauge"):
        Encodings(config, config.make_algorithm(), layouts).masked(Terms(phase=phase, cohort=[0, 1, 2], gauge=True))
