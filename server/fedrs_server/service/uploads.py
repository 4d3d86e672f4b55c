"""The files in which answers are kept as they arrive."""

from pathlib import Path

from fedrs_common import storage
from fedrs_common.config import Disclosure
from fedrs_common.wire import identity
from fedrs_common.wire.spool import SecretSpool, Spool, is_sound
from fedrs_proto.v1.coordinator_pb2 import Task
from fedrs_proto.v1.tensors_pb2 import Chunk


class Uploads:
    """A station has one spool for each phase, which bounds the disk that it can fill."""

    def __init__(self, folder: Path, disclosure: Disclosure) -> None:
        self._folder = folder
        self._kind = Spool if disclosure.cohorts else SecretSpool
        self._open: dict[tuple[int, int], tuple[str, Spool[Chunk]]] = {}

    def whole(self, station: int, task: Task) -> Spool[Chunk] | None:
        """For a task that is being posted: its answer, if that arrived in an earlier attempt or before a restart.

        An answer to any other task is deleted, since the station is about to replace the state that goes with it.
        """
        for file in self._files(station, task):
            if file.stem != _stem(station, task):
                file.unlink(missing_ok=True)
            elif is_sound(spool := self.spool(station, task, file.suffix[1:])):
                return spool
        return None

    def spool(self, station: int, task: Task, answer_id: str) -> Spool[Chunk]:
        """With whatever has arrived of that answer, also before a restart."""
        name = f"{_stem(station, task)}.{answer_id}"
        last_name, last = self._open.get((station, task.phase), ("", None))
        if last is not None and last_name == name and self.holds(station, task, last):
            return last
        if last is not None:
            last.delete()
        for other in set(self._files(station, task)) - {self._folder / name}:
            other.unlink(missing_ok=True)
        spool = self._kind(self._folder / name, Chunk)
        self._open[station, task.phase] = name, spool
        return spool

    def holds(self, station: int, task: Task, spool: Spool[Chunk]) -> bool:
        """False once another answer has taken its place, or its file has been deleted."""
        _, last = self._open.get((station, task.phase), ("", None))
        return last is spool and (not spool.size or spool.path.exists())

    def received(self, station: int, task: Task) -> int:
        """The bytes of its answer so far, once the station has offered that to this start."""
        name, spool = self._open.get((station, task.phase), ("", None))
        return spool.received if spool is not None and name.startswith(f"{_stem(station, task)}.") else 0

    def _files(self, station: int, task: Task) -> list[Path]:
        return storage.files_named(self._folder, f"{station}.{task.phase}.")


def _stem(station: int, task: Task) -> str:
    return f"{station}.{task.phase}.{identity.of(task)}"
