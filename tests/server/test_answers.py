"""What the coordinator does with answers that a real station would never send."""

from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from fedrs_common.wire import chunks
from fedrs_proto.v1 import coordinator_pb2 as pb
from tests.support.processes import wait_until
from tests.support.puppet import Puppet, as_bytes

DELTA = "change/delta/head.bias"


@pytest.fixture
def round_of_three(federation, scenes):
    def start(*assignments):
        fed = federation(f"data.test_path={scenes}", "training.rounds=1", "data.image_size=64", *assignments)
        coordinator = fed.coordinator()
        puppets = [stack.enter_context(Puppet(fed, station)).ready() for station in range(3)]
        return fed, coordinator, puppets, [puppet.next() for puppet in puppets]

    with ExitStack() as stack:
        yield start


def finish(fed, puppets, tasks):
    for puppet, task in zip(puppets, tasks, strict=True):
        puppet.send(task, puppet.valid_answer(task))
    (record,) = fed.rounds_done(1)
    return record


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        (DELTA, np.full(3, np.nan, np.float32), "holds NaN"),
        (DELTA, np.zeros(4, np.float32), "has shape [4], not [3]"),
        ("count/images", np.asarray(-5), "holds an impossible count"),
    ],
)
def test_a_bad_update_is_refused_by_name_and_the_round_goes_on(round_of_three, name, value, complaint):
    fed, coordinator, puppets, tasks = round_of_three()
    puppets[0].send(tasks[0], {**puppets[0].valid_answer(tasks[0]), name: value})
    record = finish(fed, puppets[1:], tasks[1:])
    assert (record["aggregated"], record["dropped"]) == ([1, 2], {"0": "refused"})
    assert f"station 0 to train-1-1: tensor {name!r} {complaint}" in coordinator.output
    assert complaint in puppets[0].next("notice")


def test_an_oversized_update_is_cut_off(round_of_three):
    fed, _, puppets, tasks = round_of_three()
    with pytest.raises(grpc.RpcError, match="larger than any valid answer"):
        puppets[0].send(tasks[0], {DELTA: np.zeros(2_000_000, np.float32)})
    assert finish(fed, puppets[1:], tasks[1:])["dropped"] == {"0": "refused"}


def test_an_upload_whose_task_is_declined_between_two_pieces_does_not_count(round_of_three):
    fed, _, puppets, tasks = round_of_three()
    whole = as_bytes(chunks.encode(puppets[0].valid_answer(tasks[0]), compress=False))

    def messages():
        yield pb.AnswerPiece(header=pb.AnswerHeader(task=tasks[0].key, answer="ab", size=len(whole)), data=whole[:5000])
        wait_until(lambda: list(fed.run.spool.glob("0.*")), "the first piece")
        puppets[0].stub.Decline(pb.Refusal(task=tasks[0].key))
        yield pb.AnswerPiece(data=whole[5000:])

    puppets[0].stub.Upload(messages())
    assert finish(fed, puppets[1:], tasks[1:])["aggregated"] == [1, 2]


def test_a_repeated_upload_counts_once(round_of_three):
    fed, _, puppets, tasks = round_of_three()
    answer = puppets[0].valid_answer(tasks[0]) | {"metric/loss": np.asarray(6.0)}
    assert puppets[0].send(tasks[0], answer) == puppets[0].send(tasks[0], answer) > 0
    record = finish(fed, puppets[1:], tasks[1:])
    assert (record["aggregated"], record["loss"]) == ([0, 1, 2], 2.0)


def test_a_living_station_that_misses_the_deadline_is_late(round_of_three):
    fed, _, puppets, tasks = round_of_three("stations.deadline_s=4")
    assert finish(fed, puppets[1:], tasks[1:])["dropped"] == {"0": "late"}
    assert puppets[0].next("cancel") == tasks[0].key
    with pytest.raises(grpc.RpcError, match="not open"):
        puppets[0].send(tasks[0], puppets[0].valid_answer(tasks[0]))


def test_a_missed_quorum_draws_again(round_of_three):
    fed, _, puppets, tasks = round_of_three("stations.quorum=3")
    for station, (puppet, task) in enumerate(zip(puppets, tasks, strict=True)):
        puppet.send(task, puppet.valid_answer(task) if station else {"other": np.zeros(1)})
    record = finish(fed, puppets, [puppet.next() for puppet in puppets])
    assert record["aggregated"] == [0, 1, 2]
    why = {"0": "tensor 'other' is not expected"}
    assert record["attempts"] == [{"cohort": [0, 1, 2], "dropped": {"0": "refused"}, "why": why}]


def test_a_deadline_that_no_station_can_meet_ends_the_run_with_its_cure(round_of_three):
    _, coordinator, puppets, _ = round_of_three("stations.deadline_s=0.05")
    for puppet in puppets:
        assert puppet.next("finish") == "failed"
        puppet.__exit__()
    assert coordinator.wait() == 1
    assert "Raise stations.deadline_s" in coordinator.output
