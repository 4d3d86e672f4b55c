"""The engine and its parts on a model of three weights, with a scripted fleet and no sockets."""

import numpy as np
import pytest

from fedrs_proto.v1.coordinator_pb2 import PHASE_EVALUATE, PHASE_TRAIN, Refusal
from fedrs_server.fleet import Absence, Dropped, Reach, StoppedError, ask
from fedrs_server.run.failures import DivergedError, RunFailedError
from fedrs_server.run.loop import Hooks
from fedrs_server.store.progress import Outcome
from tests.support.scripted import ScriptedFleet, TinyRun, scores, update


@pytest.fixture
def run(tmp_path):
    """Start, or start again, a run in which station N moves the weights by N + 1, unless a script says otherwise."""
    return lambda *settings, **options: TinyRun(tmp_path, *settings, **options)


def test_each_round_moves_by_the_mean_and_is_recorded(run):
    tiny, seen = run("training.rounds=3", "training.evaluate_every=2"), []
    assert tiny.engine.run(tiny.fleet, Hooks(on_round=seen.append)) is Outcome.FINISHED
    assert tiny.weight() == 3 * 2
    assert [(record["round"], record["accuracy"]) for record in seen] == [(1, None), (2, 0.75), (3, 0.75)]
    assert [record["aggregated"] for record in tiny.folder.records()] == [[0, 1, 2]] * 3


def test_a_round_goes_on_without_those_that_fail_and_says_why(run):
    faults = {0: Reach.GONE, 1: update(np.nan), 2: Absence(Dropped.LATE)}
    tiny = run("stations.count=5", "training.rounds=1", script=lambda s, task: "train" in task.key and faults.get(s))
    tiny.engine.run(tiny.fleet)
    assert tiny.weight() == 4.5
    assert tiny.engine.conclude(tiny.fleet)[1] == {0: "offline", 1: "refused", 2: "late"}
    assert "holds NaN" in tiny.fleet.notices[1]


def test_a_missed_quorum_is_drawn_again_and_counts_nothing_twice(run):
    def script(station, task):
        return Reach.GONE if station and task.key == "train-1-1" else None

    tiny = run("training.rounds=1", script=script)
    tiny.engine.run(tiny.fleet)
    assert tiny.weight() == 2
    assert tiny.folder.records()[0]["attempts"] == [{"cohort": [0, 1, 2], "dropped": {"1": "offline", "2": "offline"}}]


@pytest.mark.parametrize(
    ("cause", "error"), [(Refusal.REASON_DIVERGED, DivergedError), (Refusal.REASON_INVALID, RunFailedError)]
)
def test_the_cause_of_a_refusal_and_not_its_wording_decides_the_outcome(run, cause, error):
    tiny = run(script=lambda station, task: Absence.declined(cause, "NaN, or too large"))
    with pytest.raises(RunFailedError) as raised:
        tiny.engine.run(tiny.fleet)
    assert type(raised.value) is error
    assert tiny.engine.conclude(tiny.fleet) is None


@pytest.mark.parametrize("phase", [PHASE_TRAIN, PHASE_EVALUATE])
def test_a_crash_in_any_phase_resumes_without_training_a_committed_round_again(run, phase):
    def crash(station, task):
        if (task.round, task.phase) == (2, phase):
            raise StoppedError(Outcome.INTERRUPTED)

    with pytest.raises(StoppedError):
        (first := run(script=crash)).engine.run(first.fleet)
    second = run()
    second.engine.run(second.fleet)
    assert second.fleet.keys == ["train-2-1", "evaluate-2-1"][phase == PHASE_EVALUATE :]
    assert (second.weight(), [record["accuracy"] for record in second.folder.records()]) == (4, [0.75, 0.75])


def test_a_model_that_cannot_be_scored_is_taken_back(run):
    def script(station, task):
        if task.key == "evaluate-2-1":
            return scores([[1, 0], [0, 1]], np.inf)
        return None

    tiny = run(script=script)
    with pytest.raises(DivergedError, match="round 1 is kept"):
        tiny.engine.run(tiny.fleet)
    assert (tiny.engine.conclude(tiny.fleet)[0].progress.round, tiny.weight()) == (1, 2)


def test_an_over_selected_round_takes_the_first_answers(run):
    tiny = run("stations.per_round=2", "stations.over_select=1", "training.rounds=1")
    tiny.fleet.order = [2, 0, 1]
    tiny.engine.run(tiny.fleet)
    assert (tiny.weight(), tiny.folder.records()[0]["dropped"]) == (2, {"1": "surplus"})


def test_asking_closes_every_task_that_it_opened(tmp_path):
    fleet = ScriptedFleet(tmp_path, 2, lambda station, task: Reach.GONE if station else None)
    answers = ask(fleet, dict.fromkeys([0, 1], fleet.task), size_limit=1000)
    assert (list(answers.arrived), answers.absent, fleet.open) == ([0], {1: Absence(Dropped.OFFLINE)}, {})
