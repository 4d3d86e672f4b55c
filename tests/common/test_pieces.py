import operator
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_common.wire import identity, pieces
from fedrs_common.wire.spool import SecretSpool, Spool
from fedrs_proto.v1.coordinator_pb2 import Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from tests.support.puppet import as_bytes

any_record = st.builds(operator.mul, st.binary(min_size=1, max_size=40), st.integers(1, 300))
any_records = st.lists(any_record, min_size=1, max_size=5)


@pytest.mark.parametrize("kind", [Spool, SecretSpool])
@given(records=any_records, raw=st.integers(0, 10**6), length=st.integers(1000, 20_000))
def test_wherever_calls_and_pieces_are_cut_the_records_and_their_raw_size_arrive(
    tmp_path_factory, kind, records, raw, length
):
    folder = tmp_path_factory.mktemp("spool")
    sent, spool, counted = Spool(folder / "sent", Chunk), kind(folder / "spool", Chunk), 0
    sent.extend(records)
    stream = b"".join(map(pieces.framed, records))
    while (held := spool.received) < len(stream):
        assert spool.checksum == zlib.crc32(stream[:held])
        for start, end, share in pieces.spans(sent.bounds, raw, held, length):
            assert 0 < end - start <= 4096
            spool.add_bytes(sent.between(start, end))
            counted += share
        assert spool.received == min(held + length, len(stream))
        if kind is Spool and held % 2:  # As after a restart.
            spool = Spool(spool.path, Chunk)
    assert (list(spool.serialised()), spool.unfinished, counted) == (records, 0, raw)
    assert spool.checksum == sent.checksum == zlib.crc32(stream)


def test_taking_a_spools_whole_records_leaves_the_start_of_the_next(tmp_path):
    records, spool = [Chunk(index=index, total=3) for index in range(3)], Spool(tmp_path / "spool", Chunk)
    stream = as_bytes(records)
    spool.add_bytes(stream[:-1])
    assert (spool.take(), spool.take()) == (records[:2], [])
    spool = Spool(spool.path, Chunk)
    spool.add_bytes(stream[-1:])
    assert (spool.take(), spool.received) == (records[2:], 0)


def test_no_part_of_a_secret_record_reaches_the_disk_as_it_is(tmp_path):
    spool, record = SecretSpool(tmp_path / "7.train", Chunk), pieces.framed(b"telling" * 9)
    spool.add_bytes(record + record[:40])
    assert (len(spool), spool.unfinished) == (1, 40)
    assert [b"telling" in file.read_bytes() for file in tmp_path.iterdir()] == [False]


def test_a_call_is_ten_seconds_of_the_last_ones_rate_within_bounds():
    assert pieces.next_length(50_000, 5.0) == 100_000
    assert pieces.next_length(100_000, 50.0) == 20_000
    assert pieces.next_length(8192, 60.0) == 8192
    assert pieces.next_length(8192, 0.0) == 32 * 8192
    assert (pieces.piece_size(8192), pieces.piece_size(2**63)) == (4096, 2 << 20)


def task(**changes):
    fields = {"key": "train-3-1", "phase": 2, "round": 3, "parts": [{"name": "model", "version": "ab", "bytes": 9}]}
    return Task(**{**fields, "secure": {"sum": b"one", "envelopes": {}}, **changes})


def test_the_attempt_and_the_deadline_do_not_make_another_answer():
    again = task(key="train-3-2", seconds_left=5, parts=[{"name": "model", "version": "ab", "bytes": 8}])
    assert identity.of(again) == identity.of(task())
    assert again.key == "train-3-2"


@pytest.mark.parametrize(
    "change",
    [
        {"phase": 3},
        {"round": 4},
        {"parts": [{"name": "model", "version": "cd"}]},
        {"last_counted": 2},
        {"withhold": True},
        {"privacy_step": 1},
        {"secure": {"sum": b"two", "envelopes": {}}},
        {"secure": {"sum": b"one", "envelopes": {"by_station": {1: b"share"}}}},
        {"secure": {"sum": b"one", "survivors": {}}},
    ],
    ids=str,
)
def test_anything_else_does(change):
    assert identity.of(task(**change)) != identity.of(task())
