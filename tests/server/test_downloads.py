import asyncio
import weakref
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrs_proto.v1.tensors_pb2 import Chunk, Piece
from fedrs_server.service.downloads import Downloads
from tests.support.processes import PATIENCE_S
from tests.support.puppet import as_bytes

any_chunk = st.binary(max_size=40).map(lambda data: Chunk(slices=[{"data": data, "crc32": zlib.crc32(data)}]))
any_chunks = st.lists(any_chunk, min_size=1, max_size=5)


@pytest.mark.slow
@given(any_chunks, st.data())
def test_a_download_goes_on_from_any_byte(encoded, data):
    download, stream = asyncio.run(Downloads().of(encoded)), as_bytes(encoded)
    held = data.draw(st.integers(0, len(stream)))
    assert download.begins_with(held, zlib.crc32(stream[:held]))
    sent = [Piece.FromString(piece.message) for piece, _ in download.pieces(held, 50)]
    assert b"".join(piece.data for piece in sent) == stream[held : held + 50]


def test_calls_share_a_download_and_it_is_freed_after_the_last():
    async def two_calls():
        downloads, encoded = Downloads(), [Chunk(total=1)]
        first, second = await downloads.of(encoded), await downloads.of(encoded)
        assert next(first.pieces(0, 50))[0] is next(second.pieces(0, 50))[0]
        left = weakref.ref(first)
        del first, second
        while left():
            await asyncio.sleep(0.02)

    asyncio.run(asyncio.wait_for(two_calls(), PATIENCE_S))


@given(any_chunks, st.data())
def test_bytes_that_differ_anywhere_are_not_the_start_of_a_download(encoded, data):
    download, stream = asyncio.run(Downloads().of(encoded)), as_bytes(encoded)
    held = bytearray(stream[: data.draw(st.integers(1, len(stream)))])
    held[data.draw(st.integers(0, len(held) - 1))] ^= 1
    assert not download.begins_with(len(held), zlib.crc32(held))
    assert not download.begins_with(len(stream) + 1, zlib.crc32(stream))
