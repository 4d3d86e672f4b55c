"""What stations can download at the moment. Each part is encoded once, however many fetch it."""

from fedrs_common.config.schema import Compression
from fedrs_common.tensors import Arrays
from fedrs_common.wire import chunks
from fedrs_proto.v1.coordinator_pb2 import Part
from fedrs_proto.v1.tensors_pb2 import Chunk


class Shelf:
    def __init__(self, compression: Compression) -> None:
        self._compress = compression.codec != "none"
        self._parts: dict[str, tuple[str, list[Chunk]]] = {}

    def publish(self, name: str, arrays: Arrays) -> None:
        encoded = chunks.encode(arrays, compress=self._compress)
        self._parts[name] = (chunks.digest(encoded), encoded)

    def part(self, name: str) -> Part:
        return Part(name=name, version=self._parts[name][0])

    def fetch(self, part: Part) -> list[Chunk] | None:
        """Return None if that version has been replaced."""
        version, encoded = self._parts.get(part.name, (None, None))
        return encoded if version == part.version else None
