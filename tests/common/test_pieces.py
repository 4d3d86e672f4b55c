import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_common.wire import identity, pieces
from fedrs_common.wire.pieces import Index, Transfer
from fedrs_common.wire.spool import SecretSpool, Spool
from fedrs_proto.v1.coordinator_pb2 import Task
from fedrs_proto.v1.tensors_pb2 import Chunk

any_records = st.lists(st.binary(min_size=1, max_size=40), min_size=1, max_size=5)


def transfer_of(records, raw=0):
    return Transfer(Index.of(records, raw), lambda first: records[first:])


@pytest.mark.parametrize("kind", [Spool, SecretSpool])
@given(records=any_records, raw=st.integers(0, 10**6), length=st.integers(1, 60), size=st.integers(1, 20))
def test_wherever_calls_and_pieces_are_cut_the_records_and_their_raw_size_arrive(
    tmp_path_factory, kind, records, raw, length, size
):
    path = tmp_path_factory.mktemp("spool") / "spool"
    transfer, spool, counted = transfer_of(records, raw), kind(path, Chunk), 0
    while spool.received < transfer.size:
        assert transfer.begins_with(spool.received, spool.checksum)
        for piece in transfer.pieces(spool.received, length, size):
            assert 0 < len(piece.data) <= size
            spool.add_bytes(piece.data)
            counted += piece.raw
        if kind is Spool:  # As after a restart.
            spool = Spool(path, Chunk)
    assert (list(spool.serialised()), spool.unfinished, counted) == (records, 0, raw)
    assert spool.checksum == transfer.checksum == zlib.crc32(b"".join(map(pieces.framed, records)))


@given(any_records, st.data())
def test_bytes_that_differ_anywhere_are_not_the_start_of_a_transfer(records, data):
    stream = b"".join(map(pieces.framed, records))
    held = bytearray(stream[: data.draw(st.integers(1, len(stream)))])
    held[data.draw(st.integers(0, len(held) - 1))] ^= 1
    assert not transfer_of(records).begins_with(len(held), zlib.crc32(held))
    assert not transfer_of(records).begins_with(len(stream) + 1, zlib.crc32(stream))


def test_no_part_of_a_secret_record_reaches_the_disk_as_it_is(tmp_path):
    spool, record = SecretSpool(tmp_path / "7.train", Chunk), pieces.framed(b"telling" * 9)
    spool.add_bytes(record + record[:40])
    assert (len(spool), spool.unfinished) == (1, 40)
    assert [b"telling" in file.read_bytes() for file in tmp_path.iterdir()] == [False]


def test_a_call_is_ten_seconds_of_the_last_ones_rate_within_bounds():
    assert pieces.next_length(50_000, 5.0) == 100_000
    assert pieces.next_length(100_000, 50.0) == 20_000
    assert pieces.next_length(8192, 60.0) == pieces.next_length() == 8192
    assert pieces.next_length(8192, 0.0) == 32 * 8192
    assert (pieces.piece_size(8192), pieces.piece_size(2**63)) == (4096, 256 * 1024)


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
