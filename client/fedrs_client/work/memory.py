"""What an algorithm keeps on a station between rounds."""

import logging
from pathlib import Path

from fedrs_common import tensor_file
from fedrs_common.algorithms.base import Memory
from fedrs_common.errors import DamagedFileError
from fedrs_common.tensors import Tensors, flatten, unflatten

log = logging.getLogger(__name__)

FORMAT = 1
RESIDUAL, PERSONAL = "topk-residual", "personal-tensors"
"""The names of what a station keeps beside its algorithm's own memory."""


class MemoryStore:
    """A station's memory, in a file for each round. One becomes valid only when a task names its round as counted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _file(self, round: int) -> Path:
        return self._folder / f"memory-{round:08}.safetensors"

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("memory-*.safetensors"))

    def load(self, last_counted: int) -> Memory | None:
        """Return the memory of that round, or None if it is missing or damaged."""
        if not last_counted:
            return {}
        try:
            return unflatten(tensor_file.read(self._file(last_counted), FORMAT)[0])
        except (FileNotFoundError, DamagedFileError):
            return None

    def save_pending(self, round: int, last_counted: int, memory: Memory) -> None:
        """Keep the valid state too, and the one before it, in case the coordinator falls back a checkpoint."""
        if not memory:
            return
        tensor_file.write(self._file(round), FORMAT, flatten(memory), {})
        counted = [file for file in self._files() if file <= self._file(last_counted)]
        for file in set(self._files()) - {self._file(round), *counted[-2:]}:
            file.unlink()


def personal_tensors(store: MemoryStore, last_counted: int) -> Tensors:
    """Return the station's personal tensors, of which there are none until an update of it has been counted."""
    memory = store.load(last_counted)
    if memory is None:
        log.warning("This station's personal tensors of round %d are lost, so it has the untrained ones", last_counted)
    return (memory or {}).get(PERSONAL, Tensors())
