"""Updates that have arrived, and wait on disk for a step of a buffered run."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fedrs_common import storage
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.tensors_pb2 import Chunk


class Update(NamedTuple):
    """They sort from the oldest."""

    round: int
    """The round of the update's task, which is one more than that of the model it began from."""
    station: int


class UpdateBuffer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.waiting = {Update(*map(int, file.stem.split("-"))) for file in folder.glob("*-*.update")}

    def _file(self, update: Update) -> Path:
        return self._folder / f"{update.round}-{update.station}.update"

    def add(self, update: Update, answer: Spool[Chunk]) -> None:
        with storage.replacing(self._file(update)) as draft:
            draft.unlink(missing_ok=True)
            Spool(draft, Chunk).extend(answer.serialised())
        self.waiting.add(update)

    def read(self, update: Update) -> Spool[Chunk]:
        return Spool(self._file(update), Chunk)

    def discard(self, used_up: Mapping[int, int], newest: int) -> None:
        """Delete the updates that rounds have used up, and any from after `newest`, whose checkpoint was lost."""
        for update in [u for u in self.waiting if not used_up.get(u.station, 0) < u.round <= newest]:
            self._file(update).unlink(missing_ok=True)
            self.waiting.remove(update)
