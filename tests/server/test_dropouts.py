"""Every station that is asked and not counted is listed, whether or not its round ever closes."""

import numpy as np
import pytest

from fedrs.simulation import simulator
from fedrs_common import storage
from fedrs_proto.v1.coordinator_pb2 import PHASE_EVALUATE, Refusal
from fedrs_server.fleet import Absence, Reach, StoppedError
from fedrs_server.run.attendance import Dropout, dropouts_in
from fedrs_server.run.failures import DivergedError
from fedrs_server.store import run_folder
from fedrs_server.store.progress import Outcome
from tests.support.processes import small_config
from tests.support.scripted import TinyRun, update


def recorded(tiny):
    return [dropout for record in tiny.folder.records() for dropout in dropouts_in(record)]


def stop(*_):
    raise StoppedError(Outcome.INTERRUPTED)


@pytest.mark.parametrize("lost", [[2], [0, 1, 2]])
def test_stations_that_are_lost_during_scoring_are_recorded_even_if_no_score_comes_of_it(tmp_path, lost):
    def script(station, task):
        return task.key == "evaluate-1-1" and station in lost and Reach.GONE

    tiny = TinyRun(tmp_path, script=script)
    tiny.engine.run(tiny.fleet)
    assert recorded(tiny) == [Dropout(1, station, "scoring", "offline") for station in lost]
    assert tiny.dropouts.all() == []


def test_a_station_that_scores_when_asked_again_is_no_dropout(tmp_path):
    def script(station, task):
        return task.phase == PHASE_EVALUATE and (task.key.endswith("-1") or station == 1) and Reach.GONE

    tiny = TinyRun(tmp_path, "training.rounds=1", script=script)
    tiny.engine.run(tiny.fleet)
    assert recorded(tiny) == [Dropout(1, 1, "scoring", "offline")]


def test_a_lost_quorum_is_listed_while_the_run_waits_and_once_when_it_goes_on(tmp_path):
    tiny = TinyRun(tmp_path, script=lambda station, task: station and task.key == "train-2-1" and Reach.GONE)
    live, while_waiting = tiny.fleet.live, []
    tiny.fleet.live = lambda *arguments, **options: while_waiting.append(tiny.dropouts.all()) or live(0)
    tiny.engine.run(tiny.fleet)
    lost = [Dropout(2, station, "training", "offline") for station in (1, 2)]
    assert lost in while_waiting
    assert (recorded(tiny), tiny.dropouts.all()) == (lost, [])


def test_the_dropouts_of_a_round_that_was_cut_short_in_scoring_outlast_a_restart(tmp_path):
    first = TinyRun(tmp_path, script=lambda s, task: stop() if task.phase == PHASE_EVALUATE else s == 2 and Reach.GONE)
    with pytest.raises(StoppedError):
        first.engine.run(first.fleet)
    second = TinyRun(tmp_path, script=stop)
    with pytest.raises(StoppedError):
        second.engine.run(second.fleet)
    assert second.dropouts.all() == [Dropout(1, 2, "training", "offline")]
    second.engine.conclude(second.fleet)
    assert (recorded(second), second.dropouts.all()) == ([Dropout(1, 2, "training", "offline")], [])


def test_refusals_that_end_a_buffered_run_are_listed_with_their_cause(tmp_path):
    tiny = TinyRun(tmp_path, "stations.schedule=buffered", script=lambda _, t: t.key == "train-2-1" and update(np.nan))
    with pytest.raises(DivergedError):
        tiny.engine.run(tiny.fleet)
    (dropout,) = tiny.dropouts.all()
    assert (dropout.round, dropout.reason, "NaN" in dropout.why) == (2, "refused", True)


def test_a_diverged_runs_report_has_its_refusals_and_the_cause(scenes, tmp_path, monkeypatch):
    answer = simulator.LocalStations.answer

    def diverging(stations, station, task):
        sound, size = answer(stations, station, task)
        return Absence.declined(Refusal.REASON_DIVERGED, "its loss is NaN") if task.round == 2 else sound, size

    monkeypatch.setattr(simulator.LocalStations, "answer", diverging)
    with pytest.raises(DivergedError) as raised:
        simulator.run(small_config(scenes), tmp_path)
    folder = run_folder.RunFolder(tmp_path)
    summary, page = storage.read_json(folder.summary, 1), folder.report.read_text()
    assert (summary["outcome"], summary["failure"]) == ("diverged", str(raised.value))
    assert [dropout["station"] for dropout in summary["open_dropouts"]] == [0, 1, 2] * 3
    assert summary["faults"]["1"] == {"reason": "refused", "why": "its loss is NaN", "times": 3, "last_round": 2}
    assert all(words in page for words in ("dropouts: 9", "9 refused", "unfinished", str(raised.value)))
