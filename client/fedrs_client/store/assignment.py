"""The plan and the open task on disk, so that a station which is started with no link can go on working."""

import functools
import logging
from pathlib import Path

from google.protobuf.message import DecodeError

from fedrs_common import storage
from fedrs_common.errors import DamagedFileError
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1.coordinator_pb2 import Task

log = logging.getLogger(__name__)

FORMAT = 1


class Assignment:
    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self) -> tuple[str | None, Task | None]:
        if not self._path.exists():
            return None, None
        try:
            stored = storage.read_json(self._path, FORMAT)
            plan, task = stored["plan"], stored["task"]
            Plan.model_validate_json(plan)
            return plan, None if task is None else Task.FromString(bytes.fromhex(task))
        except (DamagedFileError, DecodeError, ValueError, TypeError):
            log.warning("%s is damaged, so this station waits for the coordinator to say what to do", self._path)
            return None, None

    def save(self, plan: str | None, task: Task | None) -> None:
        """It is kept only in a run whose tasks wait for a station that is away."""
        if plan is None or not _tasks_wait(plan):
            self._path.unlink(missing_ok=True)
            return
        encoded = None if task is None else task.SerializeToString().hex()
        storage.write_json(self._path, FORMAT, {"plan": plan, "task": encoded})


@functools.lru_cache(maxsize=1)
def _tasks_wait(plan: str) -> bool:
    return Plan.from_json(plan).config.stations.tasks_wait
