"""The station's ledger, the scores in its report, and its copy of the model, without a network."""

import csv
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import torch

from fedrs_client.connection.inbox import Inbox, TaskOverError
from fedrs_client.results import scores
from fedrs_client.results.ledger import Ledger
from fedrs_client.store.assignment import Assignment
from fedrs_client.work.worker import Worker, WorkerSetup
from fedrs_common import tensor_file
from fedrs_common.errors import DamagedFileError, InputError
from fedrs_common.features.examples import StationExamples
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.protocol.plan import Plan
from fedrs_common.training import model_file
from fedrs_proto.v1 import coordinator_pb2 as pb
from tests.support.examples import examples_of
from tests.support.processes import small_config

TASK = pb.Task(key="train-3", phase=pb.PHASE_TRAIN, round=3)


def plan_of(*settings):
    config = small_config(None, "data.classes=['a', 'b', 'c']", "model.frozen=true", *settings)
    blueprint = Blueprint(name="cnn", classes=("a", "b", "c"), image_size=32, frozen=True)
    return Plan(run_id="ab", config=config, blueprint=blueprint, width=4)


def rows(file):
    with file.open(newline="") as text:
        return list(csv.DictReader(text))


def test_the_ledger_lists_each_thing_once_over_restarts(tmp_path):
    file, plan = tmp_path / "ledger.csv", plan_of()
    for _ in range(2):
        ledger = Ledger(file)
        ledger.declaration(plan, pb.Readiness(train_images=3, class_counts=[1, 0, 2]))
        ledger.answer(plan, TASK, "0f", 1234)
        ledger.refusal(plan, TASK, pb.Refusal(reason=pb.Refusal.REASON_STATE_LOST, detail="gone"))
    ledger.answer(plan, TASK, "1e", 5)
    declaration, update, refusal, again = rows(file)
    assert declaration["detail"].endswith("3 to train on: a 1; c 2")
    assert [update[key] for key in ("format", "run", "round", "what", "bytes")] == ["1", "ab", "3", "update", "1234"]
    assert (refusal["detail"], again["bytes"]) == ("state lost: gone", "5")
    assert abs(datetime.fromisoformat(update["time"]) - datetime.now(UTC)) < timedelta(minutes=1)


@pytest.mark.parametrize(
    ("key", "cell"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("a;-b", "a;'-b"), ('\t+"x"\n', '\\t+"x"\\n'), ("森", "\\u68ee")],
)
def test_no_text_in_the_ledger_is_a_formula_or_a_second_line(tmp_path, key, cell):
    Ledger(tmp_path / "ledger.csv").answer(plan_of(), pb.Task(key=key), "0f", 1)
    assert [row["task"] for row in rows(tmp_path / "ledger.csv")] == [cell]


def test_a_line_torn_anywhere_is_left_as_it_is_and_spoils_no_other(tmp_path):
    file, plan, task = tmp_path / "ledger.csv", plan_of(), pb.Task(key='a,"b"')
    Ledger(file).answer(plan, task, "0f", 1)
    whole = file.read_bytes()
    for length in range(whole.index(b"\n") + 1, len(whole), 3):
        file.write_bytes(whole[:length])
        ledger = Ledger(file)
        ledger.answer(plan, task, "0f", 1)
        ledger.answer(plan, task, "1e", 2)
        assert file.read_bytes().startswith(whole[:length])
        assert [row["id"] for row in rows(file)][-2:] == ["answer-0f", "answer-1e"]


@pytest.mark.parametrize(("text", "cure"), [("format,more\n2,x\n", "Upgrade"), ("format;time\n", "Move it away")])
def test_a_ledger_that_cannot_be_continued_is_refused(tmp_path, text, cure):
    (tmp_path / "ledger.csv").write_text(text)
    with pytest.raises(InputError, match=cure):
        Ledger(tmp_path / "ledger.csv")


def test_an_editions_classes_are_matched_with_the_stations_by_name(tmp_path):
    """Each feature votes for one class. The edition lacks "b", and has a "d" that takes one image of "c"."""
    plan, cpu = plan_of(), torch.device("cpu")
    held_out = examples_of(tmp_path / "features", np.eye(4, dtype=np.float32), [0, 1, 2, 2])
    worker = Worker(WorkerSetup.of(plan, cpu), 0, StationExamples(held_out, held_out), None, None)
    head = {"head.weight": np.eye(4, dtype=np.float32)[[3, 2, 0]], "head.bias": np.full(3, -5, np.float32)}
    blueprint = plan.blueprint.model_copy(update={"classes": ("d", "c", "a")})
    model_file.write(tmp_path / "model", blueprint, SceneCodec.of(plan.config), head)
    found = scores.of_file(tmp_path / "model", worker, cpu)
    assert {name: score.recall for name, score in found.by_class.items()} == {"a": 1, "b": 0, "c": 0.5, "d": None}
    assert found.accuracy == 0.5


def test_a_model_that_does_not_match_its_hash_leaves_the_last_one_in_place(tmp_path):
    tensors = {"a": np.arange(3, dtype=np.float32), "count": np.array(7), "none": np.zeros(0, np.float32)}
    original, copy = tmp_path / "original", tmp_path / "copy"
    tensor_file.write(original, 1, tensors, {})
    head, digest = tensor_file.head_of(original), tensor_file.file_sha256(original)
    ordered = [tensors[name] for name in tensor_file.read_head(head, 1, "it")[0]]
    tensor_file.rebuild(copy, head, ordered, digest)
    with pytest.raises(DamagedFileError):
        tensor_file.rebuild(copy, head, [array + 1 for array in ordered], digest)
    assert copy.read_bytes() == original.read_bytes()


def test_work_goes_on_when_its_task_is_sent_again_with_less_time_left():
    inbox, task = Inbox(), pb.Task(key="train-1", seconds_left=60)
    inbox.welcome("plan")
    inbox.assign(task)
    inbox.welcome("plan")
    inbox.assign(pb.Task(key="train-1", seconds_left=20))
    inbox.check("plan", task)
    inbox.assign(pb.Task(key="train-1", last_counted=1))
    with pytest.raises(TaskOverError):
        inbox.check("plan", task)


@pytest.mark.parametrize(("setting", "is_kept"), [("stations.away_s=60", True), ("stations.away_s=0", False)])
def test_a_task_is_kept_until_it_is_done_if_it_waits_for_the_station(tmp_path, setting, is_kept):
    assignment, plan = Assignment(tmp_path / "assignment.json"), plan_of(setting).to_json()
    inbox = Inbox(keep=assignment.save)
    inbox.welcome(plan)
    inbox.assign(TASK)
    assert inbox.next_task(plan) == TASK
    assert assignment.load() == ((plan, TASK) if is_kept else (None, None))
    inbox.done()
    assert assignment.load() == (plan if is_kept else None, None)
    (tmp_path / "assignment.json").write_text('{"format": 1, "plan": "{", "task": null}')
    assert assignment.load() == (None, None)
