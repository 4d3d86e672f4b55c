"""Named tensors as a sequence of checksummed chunks, and back."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import zstandard

from fedrs_common.errors import FedrsError
from fedrs_common.tensors import Array, Arrays, Layout, Spec, Tensors
from fedrs_proto.v1 import tensors_pb2 as pb

# Small enough to send again on a slow link, and large enough that the cost of a message vanishes.
CHUNK_BYTES = 256 * 1024

_DTYPES: dict[int, np.dtype[Any]] = {
    number: np.dtype(name.removeprefix("DTYPE_").lower()) for name, number in pb.DType.items() if number
}
_NUMBERS = {dtype: pb.DType.ValueType(number) for number, dtype in _DTYPES.items()}


class PayloadError(FedrsError):
    """The tensors that arrived are damaged, or are not the expected ones."""


def encode(arrays: Arrays, *, compress: bool) -> list[pb.Chunk]:
    packer = zstandard.ZstdCompressor(level=1) if compress else None
    chunks = [pb.Chunk()]
    for name, array in arrays.items():
        values = np.ascontiguousarray(array).reshape(-1)
        per_slice = CHUNK_BYTES // array.itemsize
        for start in range(0, max(values.size, 1), per_slice):
            piece = _slice(values[start : start + per_slice], packer)
            piece.name, piece.start = name, start
            piece.shape.extend(array.shape)
            if chunks[-1].slices and _size(chunks[-1].slices) + _size([piece]) > CHUNK_BYTES:
                chunks.append(pb.Chunk(index=len(chunks)))
            chunks[-1].slices.append(piece)
    for chunk in chunks:
        chunk.total = len(chunks)
    return chunks


def _size(slices: Iterable[pb.Slice]) -> int:
    return sum(piece.count * _itemsize(piece) + len(piece.name) + 32 for piece in slices)


def _itemsize(piece: pb.Slice) -> int:
    return _DTYPES[piece.dtype].itemsize if piece.dtype in _DTYPES else 0


def _slice(values: Array, packer: zstandard.ZstdCompressor | None) -> pb.Slice:
    data, packing = values.tobytes(), pb.PACKING_RAW
    if packer is not None:
        # Floats differ in their low bytes but share signs and exponents, which compress once they are adjacent.
        packed = packer.compress(values.view(np.uint8).reshape(-1, values.itemsize).T.tobytes())
        if len(packed) < len(data):
            data, packing = packed, pb.PACKING_ZSTD
    return pb.Slice(dtype=_NUMBERS[values.dtype], count=values.size, packing=packing, data=data, crc32=zlib.crc32(data))


def decode(chunks: Iterable[pb.Chunk], layout: Layout) -> Tensors:
    """Rebuild exactly the tensors of `layout`. Memory follows from it, never from what the sender claims."""
    unpacker = zstandard.ZstdDecompressor()
    flat: dict[str, Array] = {}
    filled: dict[str, int] = {}
    for chunk in chunks:
        for piece in chunk.slices:
            name = piece.name
            spec = _expected(piece, layout)
            if piece.start != filled.get(name, 0) or piece.start + piece.count > spec.size:
                raise PayloadError(f"tensor {name!r} has values missing, repeated or past its end")
            if name not in flat:
                flat[name] = np.empty(spec.size, spec.dtype)
            filled[name] = piece.start + piece.count
            _unpack(piece, unpacker, flat[name][piece.start : filled[name]])
    for name, spec in layout.items():
        if filled.get(name) != spec.size:
            raise PayloadError(f"tensor {name!r} is {'cut short' if name in filled else 'missing'}")
    return Tensors({name: flat[name].reshape(spec.shape) for name, spec in layout.items()})


def _expected(piece: pb.Slice, layout: Layout) -> Spec:
    spec = layout.get(piece.name)
    if spec is None:
        raise PayloadError(f"tensor {piece.name[:200]!r} is not expected")
    if tuple(piece.shape) != spec.shape:
        raise PayloadError(f"tensor {piece.name!r} has shape {piece.shape[:8]}, not {list(spec.shape)}")
    if piece.dtype != _NUMBERS[spec.dtype]:
        raise PayloadError(f"tensor {piece.name!r} has type {_DTYPES.get(piece.dtype, '?')}, not {spec.dtype}")
    return spec


def _unpack(piece: pb.Slice, unpacker: zstandard.ZstdDecompressor, target: Array) -> None:
    data = piece.data
    if zlib.crc32(data) != piece.crc32:
        raise PayloadError(f"tensor {piece.name!r} fails its checksum")
    if piece.packing == pb.PACKING_RAW and len(data) == target.nbytes:
        target[:] = np.frombuffer(data, target.dtype)
        return
    try:
        if piece.packing == pb.PACKING_ZSTD and zstandard.frame_content_size(data) == target.nbytes:
            planes = np.frombuffer(unpacker.decompress(data), np.uint8).reshape(target.itemsize, -1)
            interleaved = target.view(np.uint8).reshape(-1, target.itemsize)
            for index, plane in enumerate(planes):
                interleaved[:, index] = plane
            return
    except zstandard.ZstdError as error:
        raise PayloadError(f"tensor {piece.name!r} does not unpack: {error}") from error
    raise PayloadError(f"tensor {piece.name!r} does not unpack to the size that it declares")


def digest(chunks: Iterable[pb.Chunk]) -> str:
    """Name a payload by its checksums. It tells two payloads apart, and is no defence against forgery."""
    summary = hashlib.sha256()
    for chunk in chunks:
        for piece in chunk.slices:
            summary.update(f"{piece.name}:{piece.start}:{piece.crc32};".encode())
    return summary.hexdigest()[:16]


def raw_size(chunk: pb.Chunk) -> int:
    """The size of the chunk's values before compression."""
    return sum(piece.count * _itemsize(piece) for piece in chunk.slices)


def size_limit(layout: Layout) -> int:
    """More bytes than any honest encoding of `layout` takes."""
    return sum(spec.size * spec.dtype.itemsize * 101 // 100 + len(name) + 1024 for name, spec in layout.items())


def sent_size(chunks: Sequence[pb.Chunk]) -> int:
    return sum(chunk.ByteSize() for chunk in chunks)
