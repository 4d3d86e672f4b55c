import zlib

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedrs_common.rpc import channels
from fedrs_common.tensors import layout_of, sha256
from fedrs_common.wire import chunks
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import PACKING_ZSTD, Chunk

any_tensors = st.dictionaries(
    st.text(max_size=8),
    arrays.arrays(
        st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint32", "bool"]),
        arrays.array_shapes(min_dims=0, min_side=0),
    ),
    max_size=4,
)


def large():
    return {"w": np.random.default_rng(0).normal(size=(700, 500)).astype(np.float32)}


@pytest.mark.slow
@given(any_tensors, st.booleans())
def test_tensors_keep_name_shape_type_and_value(tensors, compress):
    encoded = chunks.encode(tensors, compress=compress)
    assert sha256(chunks.decode(encoded, layout_of(tensors))) == sha256(tensors)
    assert chunks.sent_size(encoded) <= chunks.size_limit(layout_of(tensors)) or not tensors


@pytest.mark.slow
@given(any_tensors, st.booleans())
def test_decoding_into_earlier_tensors_overwrites_them_and_takes_no_new_memory(tensors, compress):
    layout = layout_of(tensors)
    earlier = {name: np.ones(*spec) for name, spec in layout.items()}
    decoded = chunks.decode(chunks.encode(tensors, compress=compress), layout, into=earlier)
    assert sha256(decoded) == sha256(earlier) == sha256(tensors)
    assert all(np.shares_memory(array, earlier[name]) for name, array in decoded.items() if array.size)


def test_a_large_tensor_travels_in_small_compressed_chunks():
    encoded = chunks.encode(large(), compress=True)
    assert max(chunk.ByteSize() for chunk in encoded) < channels.MAX_MESSAGE_BYTES / 8
    assert sum(map(chunks.raw_size, encoded)) == 700 * 500 * 4
    assert chunks.sent_size(encoded) < 0.9 * 700 * 500 * 4
    assert np.array_equal(chunks.decode(encoded, layout_of(large()))["w"], large()["w"])


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda encoded: encoded[:-1], "'w' is cut short"),
        (lambda encoded: [], "'w' is missing"),
        (lambda encoded: encoded[::-1], "missing, repeated"),
        (lambda encoded: [*encoded, encoded[-1]], "missing, repeated"),
        (lambda encoded: chunks.encode({"v": large()["w"]}, compress=True), "'v' is not expected"),
        (lambda encoded: chunks.encode({"w": large()["w"].T}, compress=True), r"'w' has shape \[500, 700\]"),
        (lambda encoded: chunks.encode({"w": large()["w"].astype(float)}, compress=True), "'w' has type float64"),
    ],
)
def test_a_wrong_payload_is_refused_by_name(damage, complaint):
    with pytest.raises(PayloadError, match=complaint):
        chunks.decode(damage(chunks.encode(large(), compress=True)), layout_of(large()))


@given(st.data(), st.booleans())
def test_a_changed_byte_is_refused_or_harmless(data, compress):
    tensors = {"a": np.arange(64, dtype=np.float32), "b": np.asarray(7)}
    raw = bytearray(chunks.encode(tensors, compress=compress)[0].SerializeToString())
    raw[data.draw(st.integers(0, len(raw) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        chunk = Chunk.FromString(bytes(raw))
    except Exception:  # gRPC would refuse it before fedrs saw it.
        return
    try:
        decoded = chunks.decode([chunk], layout_of(tensors))
    except PayloadError:
        return
    assert sha256(decoded) == sha256(tensors)


@pytest.mark.parametrize("declares_size", [True, False])
def test_a_frame_that_unpacks_to_more_than_the_tensor_is_not_unpacked(declares_size):
    tensors = {"w": np.zeros(4, np.float32)}
    (chunk,) = chunks.encode(tensors, compress=False)
    piece = chunk.slices[0]
    piece.data = zstandard.ZstdCompressor(write_content_size=declares_size).compress(bytes(50_000_000))
    piece.packing, piece.crc32 = PACKING_ZSTD, zlib.crc32(piece.data)
    with pytest.raises(PayloadError, match="size that it declares"):
        chunks.decode([chunk], layout_of(tensors))


def test_a_spool_torn_at_any_byte_keeps_its_whole_records_and_goes_on(tmp_path):
    records = [Chunk(index=index, total=3) for index in range(3)]
    Spool(tmp_path / "whole", Chunk).extend(records)
    content = (tmp_path / "whole").read_bytes()
    for length in range(len(content)):
        (tmp_path / "torn").write_bytes(content[:length])
        spool = Spool(tmp_path / "torn", Chunk)
        assert len(spool) < 3
        spool.extend(records[len(spool) :])
        assert list(Spool(tmp_path / "torn", Chunk).read()) == records
