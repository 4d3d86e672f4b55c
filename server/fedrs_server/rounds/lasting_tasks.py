"""Training tasks that stay open while rounds are committed, and across restarts."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from fedrs_common import storage
from fedrs_common.tensors import Tensors
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.plain import PlainSummation
from fedrs_server.fleet import Absence, Answers, Fleet
from fedrs_server.rounds.requests import Requests
from fedrs_server.store.progress import Profile

FORMAT = 1

Keeper = Callable[[int, Task, Spool[Chunk], Tensors], None]
"""Is given a station's task and its valid update, as sent and decoded, and puts it on disk."""


class LastingTasks:
    """A station has one at most, in a file of its own. The versions that they name are kept, and no others."""

    def __init__(self, folder: Path, requests: Requests, plain: PlainSummation) -> None:
        self.open: dict[int, Task] = {}
        self._folder = folder
        self._versions = requests.versions
        self._dropouts = requests.dropouts
        self._plain = plain
        self._disclosure = requests.encodings.config.disclosure
        self._declared: dict[int, Profile] = {}
        """What each station had said of itself when its task was posted."""

    def resume(self, fleet: Fleet, is_wanted: Callable[[int, Task], bool]) -> None:
        for file in sorted(self._folder.glob("*.json")):
            station, task = int(file.stem), Task.FromString(bytes.fromhex(storage.read_json(file, FORMAT)["task"]))
            if station in fleet.members and is_wanted(station, task) and all(map(self._versions.has, task.parts)):
                self.open[station] = task
            else:
                file.unlink()
        self._release_versions()
        self._declared = dict(fleet.profiles())
        fleet.post(dict(self.open), self._plain.size_limit(PHASE_TRAIN))

    def issue(self, fleet: Fleet, tasks: Mapping[int, Task]) -> None:
        """They are on the current versions, and on disk before any station hears of them."""
        for name in {part.name for task in tasks.values() for part in task.parts}:
            self._versions.keep(name)
        for station, task in tasks.items():
            storage.write_json(self._folder / f"{station}.json", FORMAT, {"task": task.SerializeToString().hex()})
        self.open |= tasks
        self._declared |= {station: said for station, said in fleet.profiles().items() if station in tasks}
        fleet.post(tasks, self._plain.size_limit(PHASE_TRAIN))

    def settle(self, fleet: Fleet, answers: Answers, round: int, keep: Keeper) -> dict[int, Absence]:
        """Close the tasks that have come to an end. Return why those that gave no valid update gave none."""
        updates = self._plain.checked(PHASE_TRAIN, answers, self.open, [self._declared, fleet.profiles()])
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
        for station in stations:
            del self.open[station]
            (self._folder / f"{station}.json").unlink()
        self._release_versions()

    def _release_versions(self) -> None:
        self._versions.keep_only({part.version for task in self.open.values() for part in task.parts})
