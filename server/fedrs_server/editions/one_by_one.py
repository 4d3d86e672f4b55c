"""Asking each station by itself, whenever it is new or says that its images have changed."""

import logging
from collections.abc import Callable, Collection

from fedrs_common.protocol.layouts import MODEL
from fedrs_common.tensors import Tensors
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.editions import foresight, news
from fedrs_server.editions.asking import Asked
from fedrs_server.fleet import Absence, Answers, Dropped, Fleet, Reach
from fedrs_server.run.failures import RunFailedError
from fedrs_server.run.lasting_tasks import LastingTasks
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.progress import Profile, Progress

log = logging.getLogger(__name__)

_WAIT_FOR_OTHERS_S = 60.0
"""How long an edition that is due waits for other stations that are online and at work."""


class OneByOne:
    """A station's latest statistics are kept apart, so that they can be judged anew, replaced or withdrawn."""

    def __init__(self, resources: Resources, kept: Contributions) -> None:
        self._config = resources.config
        self._requests = resources.requests
        self._tasks = LastingTasks(resources)
        self._kept = kept
        self._refused: dict[int, str] = {}
        """The digest of each station's images whose statistics were refused, and are not asked for again."""
        self._newly_refused: dict[int, Absence] = {}
        """The stations that were refused since the last edition, with the reason."""
        self._heard: set[int] = set()
        """The stations that have been online and ready since the coordinator started."""

    def begin(self, fleet: Fleet, progress: Progress, *, is_over: bool) -> None:
        self._tasks.resume(fleet, lambda station, task: not self._has_answered(station, task.holdings))

    def ask_and_keep(self, fleet: Fleet, checkpoint: Checkpoint, give_up: Callable[[], bool]) -> Asked | None:
        progress, due_since = checkpoint.progress, None

        def is_time(answers: Answers) -> bool:
            nonlocal due_since
            if not self._is_due(fleet, progress):
                return False
            due_since = fleet.now() if due_since is None else due_since
            has_waited = fleet.now() > due_since + _WAIT_FOR_OTHERS_S
            is_urgent = _withdraws(fleet, progress) or bool(self._kept.rolling_back)
            return has_waited or is_urgent or Reach.ONLINE not in answers.awaited.values()

        def has_news(answers: Answers) -> bool:
            has_work = answers.arrived or answers.absent or give_up() or self._to_ask(fleet, answers)
            return bool(has_work or self._failure(fleet) or is_time(answers))

        while True:
            answers = fleet.collect(has_news)
            if answers.arrived or answers.absent:
                self._keep(fleet, answers, progress)
            elif give_up():
                return None
            elif declared := self._to_ask(fleet, answers):
                self._tasks.issue(fleet, {s: self._task(progress, said) for s, said in declared.items()}, declared)
            elif failure := self._failure(fleet):
                raise failure
            elif is_time(answers):
                refused, self._newly_refused = self._newly_refused, {}
                return Asked.nobody(progress.round + 1, refused)

    def _has_answered(self, station: int, digest: str) -> bool:
        """Whether the statistics of those images are kept, or were refused or rolled back."""
        kept = self._kept.of(station)
        return digest == self._refused.get(station) or (kept is not None and digest in (kept.digest, *kept.undone))

    def _to_ask(self, fleet: Fleet, answers: Answers) -> dict[int, Profile]:
        """What stations now say of their images, where statistics of those have been neither sent nor asked for."""
        profiles, wanted = fleet.profiles(), dict[int, Profile]()
        self._heard.update(answers.idle)
        if self._shortfall(fleet):
            return wanted
        for station in profiles.keys() & {*answers.idle, *answers.awaited}:
            task, said = self._tasks.open.get(station), profiles[station]
            if not (task.holdings == said.digest if task else self._has_answered(station, said.digest)):
                wanted[station] = said
        return wanted

    def _shortfall(self, fleet: Fleet) -> RunFailedError | None:
        """Nobody is asked until those that have declared are enough. After the founders, the others count as alike."""
        if self._kept.all() or self._tasks.open:
            return None
        heard = fleet.profiles().values()
        stations = len(fleet.members) if len(heard) >= self._founders(fleet) else len(heard)
        return foresight.shortfall(self._config, heard, stations) or foresight.confusion(self._config, heard)

    def _failure(self, fleet: Fleet) -> RunFailedError | None:
        """What a station said before a restart is not held against it, as it may since have got more samples."""
        return self._shortfall(fleet) if len(self._heard) >= self._founders(fleet) else None

    def _founders(self, fleet: Fleet) -> int:
        stations = self._config.stations
        return min(stations.wait_for or stations.count, len(fleet.members))

    def _task(self, progress: Progress, said: Profile) -> Task:
        task = self._requests.task(PHASE_TRAIN, progress.round + 1, 1, [MODEL])
        task.key, task.holdings = f"{task.key}-{said.digest}", said.digest
        return task

    def _keep(self, fleet: Fleet, answers: Answers, progress: Progress) -> None:
        def keep(station: int, task: Task, answer: Spool[Chunk], statistics: Tensors) -> None:
            file, said = self._kept.write(statistics), self._tasks.declared[station]
            kept = Contribution([station], self._config.classes, file, task.holdings, declared=said, groups=said.groups)
            self._kept.renew(kept)
            self._kept.delete_unused_files()
            self._newly_refused.pop(station, None)
            log.info("Station %d has sent its statistics", station)

        asked = {station: task.holdings for station, task in self._tasks.open.items()}
        for station, why in self._tasks.settle(fleet, answers, progress.round + 1, keep).items():
            if why.reason in (Dropped.REFUSED, Dropped.WITHHELD):
                self._refused[station], self._newly_refused[station] = asked[station], why

    def _is_due(self, fleet: Fleet, progress: Progress) -> bool:
        withdrawn = fleet.withdrawn
        offered = [each for each in self._kept.all() if each.stations[0] not in withdrawn]
        is_outdated = progress.contributions != news.digests(offered) or bool(progress.new_classes)
        answered = {each.stations[0] for each in offered}.union(self._refused)
        has_founders = progress.round > 0 or len(answered) >= self._founders(fleet)
        return bool(offered) and has_founders and (is_outdated or _withdraws(fleet, progress))

    def has_heard_all(self, fleet: Fleet, progress: Progress) -> bool:
        has_answers = all(self._has_answered(station, said.digest) for station, said in fleet.profiles().items())
        return has_answers and not self._is_due(fleet, progress)

    def tidy(self) -> None:
        """Nothing is deleted, since other uploads may be under way."""

    def forget(self, fleet: Fleet, station: int) -> None:
        current = self._requests.versions.part(MODEL).version
        outdated = [s for s, task in self._tasks.open.items() if s == station or task.parts[0].version != current]
        self._tasks.close(fleet, outdated)
        self._newly_refused.pop(station, None)

    def why_unasked(self, stations: Collection[int]) -> str:
        return "its statistics have not arrived"


def _withdraws(fleet: Fleet, progress: Progress) -> bool:
    return any(map(progress.knows, fleet.withdrawn))
