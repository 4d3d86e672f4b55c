"""Tasks for an update that stay open while rounds or editions are committed, and across restarts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from fedrs_common.tensors import Tensors
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Answers, Fleet
from fedrs_server.run.resources import Resources
from fedrs_server.store.progress import Profile

Keeper = Callable[[int, Task, Spool[Chunk], Tensors], None]
"""Is given a station's task and its valid update, as sent and decoded, and puts it on disk."""


@dataclass(frozen=True)
class _Saved:
    task: str
    """The message, in hexadecimal."""
    declared: Profile | None
    """What the station had said of its images when it was asked. Its answer is held to that, also after a restart."""


class LastingTasks:
    """A station has one at most. The versions of the model that they name are kept, and no others."""

    def __init__(self, resources: Resources) -> None:
        self.open: dict[int, Task] = {}
        self._facts = resources.folder.facts
        self._table = self._facts.table("tasks", _Saved)
        self._traffic = resources.traffic
        self._versions = resources.requests.versions
        self._dropouts = resources.requests.dropouts
        self._plain = resources.plain
        self._disclosure = resources.config.disclosure
        self.declared: dict[int, Profile] = {}
        """What each station with an open task had said of its images when it was asked."""

    def resume(self, fleet: Fleet, is_wanted: Callable[[int, Task], bool]) -> None:
        for station, saved in self._table.all().items():
            task = Task.FromString(bytes.fromhex(saved.task))
            if station in fleet.members and is_wanted(station, task) and all(map(self._versions.has, task.parts)):
                self.open[station], self.declared[station] = task, saved.declared or Profile()
            else:
                self._table.delete(station)
        self._delete_unused_versions()
        fleet.post(dict(self.open), self._plain.size_limit(PHASE_TRAIN))

    def issue(self, fleet: Fleet, tasks: Mapping[int, Task], declared: Mapping[int, Profile]) -> None:
        """Open tasks on the current versions. They are on disk before any station hears of them."""
        for name in {part.name for task in tasks.values() for part in task.parts}:
            self._versions.keep(name)
        with self._facts.together():
            for station, task in tasks.items():
                self._table.put(_Saved(task.SerializeToString().hex(), declared.get(station)), station)
        self.open |= tasks
        self.declared |= {station: declared.get(station, Profile()) for station in tasks}
        fleet.post(tasks, self._plain.size_limit(PHASE_TRAIN))

    def settle(self, fleet: Fleet, answers: Answers, round: int, keep: Keeper) -> dict[int, Absence]:
        """Close the tasks that have come to an end. Return why those that gave no valid update gave none."""
        self._traffic.save()
        updates = self._plain.checked(PHASE_TRAIN, answers, self.open, [self.declared, fleet.profiles()])
        for station, update in updates:
            keep(station, self.open[station], answers.arrived[station], update)
            del update  # Or else it would be held while the next is decoded.
        updates.report(fleet, self.open, self._disclosure)
        self.close(fleet, [*answers.arrived, *answers.absent])
        self._dropouts.settled(round, updates.absent)
        for spool in answers.arrived.values():
            spool.path.unlink(missing_ok=True)
        return updates.absent

    def close(self, fleet: Fleet, stations: Collection[int]) -> None:
        if not stations:
            return
        fleet.cancel(stations)
        with self._facts.together():
            for station in stations:
                del self.open[station], self.declared[station]
                self._table.delete(station)
        self._delete_unused_versions()

    def _delete_unused_versions(self) -> None:
        self._versions.keep_only({part.version for task in self.open.values() for part in task.parts})
