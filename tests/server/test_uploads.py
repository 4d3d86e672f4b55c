"""Answers as they arrive, and what the coordinator makes of pieces that a real station would never send."""

import asyncio
import zlib
from contextlib import ExitStack

import grpc
import numpy as np
import pytest

from fedrs_common.config import Disclosure
from fedrs_common.wire import chunks, pieces
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_server.service.high_water_marks import HighWaterMarks
from fedrs_server.service.stations import Stations
from fedrs_server.service.uploads import Uploads
from tests.support.processes import small_config
from tests.support.puppet import Puppet, as_bytes

PUBLIC = Disclosure(cohorts=True, counts=True, metrics=True)
TASK = pb.Task(key="train-1-1", phase=pb.PHASE_TRAIN, round=1)
ANSWER = chunks.encode({"w": np.arange(400_000, dtype=np.float32)}, compress=False)


def test_an_answer_is_found_in_another_attempt_after_a_restart_once_it_is_whole(tmp_path):
    again = pb.Task(key="train-1-2", phase=pb.PHASE_TRAIN, round=1, seconds_left=9)
    Uploads(tmp_path, PUBLIC).spool(0, TASK, "ab").add_bytes(as_bytes(ANSWER)[:-1])
    assert Uploads(tmp_path, PUBLIC).whole(0, again) is None
    Uploads(tmp_path, PUBLIC).spool(0, again, "ab").add_bytes(as_bytes(ANSWER)[-1:])
    assert Uploads(tmp_path, PUBLIC).whole(1, again) is None
    assert list(Uploads(tmp_path, PUBLIC).whole(0, again).read()) == ANSWER


def test_the_bytes_that_are_shown_are_those_of_the_open_task(tmp_path):
    uploads = Uploads(tmp_path, PUBLIC)
    uploads.spool(0, TASK, "ab").add_bytes(as_bytes(ANSWER)[:5000])
    later = pb.Task(key="train-2-1", phase=pb.PHASE_TRAIN, round=2)
    assert (uploads.received(0, TASK), uploads.received(1, TASK), uploads.received(0, later)) == (5000, 0, 0)


def test_a_damaged_answer_is_not_found(tmp_path):
    spool = Uploads(tmp_path, PUBLIC).spool(0, TASK, "ab")
    spool.extend(ANSWER)
    with spool.path.open("r+b") as file:
        file.seek(5000)
        file.write(bytes(4096))
    assert Uploads(tmp_path, PUBLIC).whole(0, TASK) is None


def test_an_answer_to_another_task_is_deleted(tmp_path):
    uploads = Uploads(tmp_path, PUBLIC)
    uploads.spool(0, pb.Task(phase=pb.PHASE_TRAIN, round=1, last_counted=1), "ab").extend(ANSWER)
    assert uploads.whole(0, TASK) is None
    assert not list(tmp_path.iterdir())


def test_only_bytes_that_move_for_the_first_time_count_as_transferring(scenes):
    async def moves():
        stations, told = Stations(small_config(scenes), ()), []
        stations.transferring = lambda station: told.append((transfer, position))
        marks = HighWaterMarks(stations)
        stations.post({0: TASK}, 1)
        for transfer, position in [("a", 5), ("a", 3), ("b", 2), ("a", 5), ("a", 6)]:
            marks.reached(0, transfer, position)
        stations.post({0: pb.Task(key="train-2-1")}, 1)
        transfer, position = "a", 1
        marks.reached(0, transfer, position)
        return told

    assert asyncio.run(moves()) == [("a", 5), ("b", 2), ("a", 6), ("a", 1)]


@pytest.fixture
def asked(federation, scenes):
    def start(*assignments):
        fed = federation(f"data.test_path={scenes}", "training.rounds=1", "stations.count=1", *assignments)
        fed.coordinator()
        puppets.append(Puppet(fed, 0))
        return fed, puppets[0], puppets[0].ready().next()

    puppets = []
    yield start
    puppets[0].__exit__()


def send(puppet, task, whole, offset, data, total=None):
    header = pb.AnswerHeader(task=task.key, answer="ab", offset=offset, size=total or len(whole))
    header.checksum = zlib.crc32(whole)
    return puppet.send_bytes(header, data)


@pytest.mark.parametrize("algorithm", ["fedavg", "feddp"])
def test_repeated_bytes_are_ignored_a_gap_is_not_filled_and_wrong_bytes_are_asked_for_again(asked, algorithm):
    fed, puppet, task = asked(f"training.algorithm={algorithm}")
    whole = as_bytes(chunks.encode(puppet.valid_answer(task), compress=False))
    assert send(puppet, task, whole, 0, whole[:5000]) == 5000
    assert send(puppet, task, whole, 6000, whole[6000:7000]) == 5000
    assert send(puppet, task, whole, 4000, whole[4000:9000]) == 9000
    assert send(puppet, task, whole, 9000, b"?" + whole[9001:]) == 0
    assert send(puppet, task, whole, 0, whole[:5000]) == 5000
    assert send(puppet, task, whole, 4000, whole[4000:]) == len(whole)
    assert fed.rounds_done(1)[0]["dropped"] == {}


def test_pieces_that_are_too_large_or_no_answer_are_refused(federation, scenes):
    cases = [
        (b"x", 10**9, "larger than any valid answer"),
        (b"x" * 20, 10, "larger than it says"),
        (b"x" * 20, None, "not those of an answer's chunks"),
        (pieces.framed(b"\xff"), None, "not those of an answer's chunks"),
        (pieces.framed(b"x") * 5000, 50_000, "not those of an answer's chunks"),
    ]
    fed = federation(f"data.test_path={scenes}", f"stations.count={len(cases)}")
    fed.coordinator()
    with ExitStack() as stack:
        puppets = [stack.enter_context(Puppet(fed, station)).ready() for station in range(len(cases))]
        for puppet, (data, total, complaint) in zip(puppets, cases, strict=True):
            with pytest.raises(grpc.RpcError, match=complaint):
                send(puppet, puppet.next(), data, 0, data, total)
    assert not list(fed.run.spool.glob("*"))
