"""A federation that stays alive, and publishes an edition whenever a contribution or the class list changes."""

import logging
from collections.abc import Collection, Sequence

from fedrs_common.protocol.layouts import MODEL
from fedrs_common.tensors import Tensors
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.answers import report_faults
from fedrs_server.fleet import Absence, Answers, Dropped, Fleet, Reach
from fedrs_server.rounds.lasting_tasks import LastingTasks
from fedrs_server.rounds.schedules import editions
from fedrs_server.rounds.schedules.base import Gathered, Means, Schedule
from fedrs_server.store import checkpoints
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.progress import Outcome, Progress

log = logging.getLogger(__name__)

_COMPANY_S = 60.0
"""How long an edition that is due waits for other stations that are online and at work."""


class Standing(Schedule):
    """A station is asked for its statistics when it is new, or says that its images have changed."""

    def __init__(self, means: Means) -> None:
        super().__init__(means)
        self._tasks = LastingTasks(means.folder.tasks, means.requests, means.plain)
        self._kept = Contributions(means.folder.contributions)
        self._refused: dict[int, str] = {}
        """The holdings whose statistics were refused, and are not asked for again."""
        self._newly_refused: dict[int, Absence] = {}
        """Since the last edition."""
        self._forgotten: set[int] = set()
        self._plain = means.plain

    def outcome(self, progress: Progress, members: Collection[int]) -> Outcome | None:
        return None

    def begin(self, fleet: Fleet, progress: Progress) -> None:
        self._tasks.resume(fleet, lambda station, task: self._held(station) != task.holdings)

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered:
        progress, due_since = checkpoint.progress, None

        def is_time(answers: Answers) -> bool:
            nonlocal due_since
            if not self._is_due(fleet, progress):
                return False
            due_since = due_since or fleet.now()
            is_urgent = any(progress.knows(station) for station in fleet.withdrawn)
            return is_urgent or Reach.ONLINE not in answers.awaited.values() or fleet.now() > due_since + _COMPANY_S

        def has_news(answers: Answers) -> bool:
            has_ended = bool(answers.arrived or answers.absent)
            return (
                has_ended or bool(self._to_ask(fleet, answers) or self._to_forget(fleet, progress)) or is_time(answers)
            )

        while True:
            answers = fleet.collect(has_news)
            if answers.arrived or answers.absent:
                self._settle(fleet, answers, progress)
            elif self._to_forget(fleet, progress):
                self.tidy(fleet, progress)
            elif holdings := self._to_ask(fleet, answers):
                self._tasks.issue(fleet, {s: self._task(progress, name) for s, name in holdings.items()})
            elif is_time(answers):
                return self._edition(fleet, progress)

    def _edition(self, fleet: Fleet, progress: Progress) -> Gathered:
        profiles = {
            s: said for s, said in {**progress.profiles, **fleet.profiles()}.items() if s not in fleet.withdrawn
        }
        updates = editions.KeptUpdates(self._requests.encodings, self._kept, self._wanted(fleet), profiles)
        gathered = editions.edition(updates, self._plain.combined(updates), progress, self._newly_refused)
        report_faults(fleet, f"edition {progress.round + 1}", updates.absent)
        gathered.progress["profiles"], self._newly_refused = profiles, {}
        return gathered

    def _held(self, station: int) -> str | None:
        contribution = self._kept.of(station)
        return contribution.holdings if contribution else None

    def _wanted(self, fleet: Fleet) -> Sequence[Contribution]:
        withdrawn = fleet.withdrawn
        return [contribution for contribution in self._kept.all() if contribution.stations[0] not in withdrawn]

    def _is_due(self, fleet: Fleet, progress: Progress) -> bool:
        stations, wanted = self._config.stations, self._wanted(fleet)
        founders = min(stations.wait_for or stations.count, len(fleet.members))
        is_outdated = not editions.is_current(progress, wanted) or any(map(progress.knows, fleet.withdrawn))
        answered = {contribution.stations[0] for contribution in wanted}.union(self._refused)
        return is_outdated and bool(wanted) and (progress.round > 0 or len(answered) >= founders)

    def _to_ask(self, fleet: Fleet, answers: Answers) -> dict[int, str]:
        """The holdings that stations have now, where those have been neither sent nor asked for."""
        profiles, wanted = fleet.profiles(), {}
        for station in profiles.keys() & {*answers.idle, *answers.awaited}:
            task, holdings = self._tasks.open.get(station), profiles[station].holdings
            known = (task.holdings,) if task else (self._held(station), self._refused.get(station))
            if holdings not in known:
                wanted[station] = holdings
        return wanted

    def _task(self, progress: Progress, holdings: str) -> Task:
        task = self._requests.task(PHASE_TRAIN, progress.round + 1, 1, [MODEL])
        task.key, task.holdings = f"{task.key}-{holdings}", holdings
        return task

    def _settle(self, fleet: Fleet, answers: Answers, progress: Progress) -> None:
        def keep(station: int, task: Task, answer: Spool[Chunk], update: Tensors) -> None:
            self._kept.put(Contribution([station], task.holdings, self._config.classes), update)
            self._newly_refused.pop(station, None)
            log.info("Station %d has sent its statistics", station)

        asked = {station: task.holdings for station, task in self._tasks.open.items()}
        for station, why in self._tasks.settle(fleet, answers, progress.round + 1, keep).items():
            if why.reason == Dropped.REFUSED:
                self._refused[station], self._newly_refused[station] = asked[station], why

    def _to_forget(self, fleet: Fleet, progress: Progress) -> set[int]:
        """The withdrawn stations of which the newest checkpoint has nothing, though other files may."""
        return {station for station in fleet.withdrawn if not progress.knows(station)} - self._forgotten

    def tidy(self, fleet: Fleet, progress: Progress) -> None:
        """Uploads that are under way stay, but for a withdrawal."""
        for station in self._to_forget(fleet, progress):
            # An earlier sum or head, less the present one, shows its statistics. Tasks that name one are issued anew.
            checkpoints.discard_earlier(self._folder.state)
            current = self._requests.versions.part(MODEL).version
            outdated = [s for s, task in self._tasks.open.items() if s == station or task.parts[0].version != current]
            self._tasks.close(fleet, outdated)
            self._requests.versions.forget_history()
            for upload in self._folder.spool.glob(f"{station}.*"):
                upload.unlink(missing_ok=True)
            if contribution := self._kept.of(station):
                self._kept.delete(contribution)
            self._forgotten.add(station)

    def _why_not_drawn(self, stations: Collection[int]) -> str:
        return "its statistics have not arrived"
