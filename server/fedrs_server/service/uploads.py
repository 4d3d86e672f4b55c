"""Where answers are kept as they arrive."""

from contextlib import suppress
from pathlib import Path

from fedrs_common.config import Disclosure
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import SecretSpool, Spool
from fedrs_proto.v1.coordinator_pb2 import Task
from fedrs_proto.v1.tensors_pb2 import Chunk


class Uploads:
    """A station has one spool for each phase, which bounds the disk that it can fill."""

    def __init__(self, folder: Path, disclosure: Disclosure) -> None:
        self._folder = folder
        self._kind = Spool if disclosure.cohorts else SecretSpool
        self._open: dict[tuple[int, int], tuple[str, Spool[Chunk]]] = {}

    def whole(self, station: int, task: Task) -> Spool[Chunk] | None:
        """An answer to the task that had arrived in full before a restart."""
        for file in self._folder.glob(f"{station}.{task.phase}.{task.key}.*"):
            spool = self.spool(station, task, file.suffix[1:])
            with suppress(PayloadError):
                if (last := spool.last()) is not None and len(spool) >= last.total:
                    return spool
        return None

    def spool(self, station: int, task: Task, answer_id: str) -> Spool[Chunk]:
        """With whatever has arrived of that answer, also before a restart."""
        name = f"{station}.{task.phase}.{task.key}.{answer_id}"
        last_name, last = self._open.get((station, task.phase), ("", None))
        if last is not None and last_name == name and last.path.exists():
            return last
        if last is not None:
            last.delete()
        for other in set(self._folder.glob(f"{station}.{task.phase}.*")) - {self._folder / name}:
            other.unlink()
        spool = self._kind(self._folder / name, Chunk)
        self._open[station, task.phase] = name, spool
        return spool
