"""Stations train while they are away, and the model moves at every `per_round` updates.

After Nguyen et al., "Federated Learning with Buffered Asynchronous Aggregation", 2022.
"""

import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from fedrs_common.tensors import Tensors
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.aggregation.answers import report_faults
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Absence, Answers, Dropped, Fleet, Reach
from fedrs_server.rounds.schedules.base import Gathered, Schedule
from fedrs_server.rounds.schedules.pacing import Pacing
from fedrs_server.rounds.schedules.staleness import StaleUpdates
from fedrs_server.run.failures import refusals_failure
from fedrs_server.run.lasting_tasks import LastingTasks
from fedrs_server.run.requests import training_parts
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Progress
from fedrs_server.store.update_buffer import Update, UpdateBuffer

log = logging.getLogger(__name__)


class Buffered(Schedule):
    """A station that is online and has no task gets the newest model, unless it has trained on that already."""

    why_unasked = "no update of its own arrived in time"

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._stale = StaleUpdates(resources.plain, resources.requests.encodings.weighing)
        self._tasks = LastingTasks(resources)
        self._buffer = UpdateBuffer(resources.folder.buffer)
        self._dropped: dict[int, Absence] = {}
        """The stations that have dropped out since the last step."""
        self._refused: dict[int, Absence] = {}
        """The stations that were refused on the newest model. Training is seeded, so they would send the same."""

    def begin(self, fleet: Fleet, progress: Progress) -> None:
        self.tidy(fleet, progress)
        if self.outcome(progress):
            return
        pace = self._pacing(fleet.members)
        bounds = "Each step takes %d updates, none more than %d steps old, and one of a station's in every %d steps"
        log.info(bounds, pace.per_step, pace.stalest, pace.gap)
        if self._config.stations.wait_for and not progress.round:
            fleet.assemble(self._config.stations.wait_for, [])
        answered = self._last_answered(progress)
        self._tasks.resume(fleet, lambda station, task: answered[station] < task.round <= progress.round + 1)

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered:
        progress, step = checkpoint.progress, checkpoint.progress.round + 1
        self._refused.clear()

        def has_news(answers: Answers) -> bool:
            has_ended = bool(answers.arrived or answers.absent)
            return has_ended or bool(self._free(answers, progress) or self._choice(fleet, answers, progress))

        while True:
            answers = fleet.collect(has_news)
            if answers.arrived or answers.absent:
                self._settle(fleet, answers, progress)
            elif chosen := self._choice(fleet, answers, progress):
                return self._step(fleet, chosen, checkpoint)
            else:
                task = self._requests.task(PHASE_TRAIN, step, 1, training_parts(checkpoint))
                self._tasks.issue(fleet, dict.fromkeys(self._free(answers, progress), task), fleet.profiles())

    def _pacing(self, members: Collection[int]) -> Pacing:
        stations = max(1, len(members))
        return Pacing(stations, min(self._config.stations.per_round or stations, stations))

    def _last_answered(self, progress: Progress) -> Counter[int]:
        """The round of each station's last task that gave an update, or 0."""
        return Counter(progress.used_up | {update.station: update.round for update in sorted(self._buffer.waiting)})

    def _free(self, answers: Answers, progress: Progress) -> list[int]:
        """The stations to give a task. One with two updates in the buffer is ahead of the rest, and gets none."""
        waiting, answered = Counter(update.station for update in self._buffer.waiting), self._last_answered(progress)
        idle = (station for station in answers.idle if station not in self._refused and waiting[station] < 2)
        return [station for station in idle if answered[station] <= progress.round]

    def _choice(self, fleet: Fleet, answers: Answers, progress: Progress) -> list[Update] | None:
        members = fleet.members
        waiting = [update for update in self._buffer.waiting if update.station in members]
        expected = (station for station, reach in answers.awaited.items() if reach is not Reach.GONE)
        awaited = [Update(self._tasks.open[station].round, station) for station in expected]
        return self._pacing(members).choose(progress.round + 1, waiting, awaited, progress.last_counted)

    def _settle(self, fleet: Fleet, answers: Answers, progress: Progress) -> None:
        def keep(station: int, task: Task, answer: Spool[Chunk], update: Tensors) -> None:
            self._buffer.add(Update(task.round, station), answer)

        step, members = progress.round + 1, fleet.members
        on_newest = {station for station, task in self._tasks.open.items() if task.round == step}
        absent = self._tasks.settle(fleet, answers, step, keep)
        self._dropped |= absent
        self._refused |= {s: why for s, why in absent.items() if why.reason == Dropped.REFUSED and s in on_newest}
        pace, has_update = self._pacing(members), {update.station for update in self._buffer.waiting}
        hopeful = (station for station in members if station in has_update or station not in self._refused)
        if self._refused and sum(pace.has_rested(s, step, progress.last_counted) for s in hopeful) < pace.per_step:
            raise refusals_failure(step, Sum(absent=self._refused))

    def _step(self, fleet: Fleet, chosen: list[Update], checkpoint: Checkpoint) -> Gathered:
        progress = checkpoint.progress
        step, pace, members = progress.round + 1, self._pacing(fleet.members), fleet.members
        outdated = [s for s, task in self._tasks.open.items() if pace.is_stale(Update(task.round, s), step + 1)]
        self._tasks.close(fleet, outdated)
        dropped = self._dropped | dict.fromkeys(outdated, Absence(Dropped.STALE))
        used_up = progress.used_up | {update.station: update.round for update in chosen}
        for update in sorted(self._buffer.waiting.difference(chosen)):
            if update.station not in members or pace.is_stale(update, step + 1):
                used_up[update.station] = max(update.round, used_up.get(update.station, 0))
                dropped[update.station] = Absence(Dropped.STALE if update.station in members else Dropped.REVOKED)
        self._dropped = {}
        updates = {update: self._buffer.read(update) for update in chosen}
        report = partial(report_faults, fleet, f"step {step}")
        return replace(self._stale.step(checkpoint, updates, dropped, report), progress={"used_up": used_up})

    def tidy(self, fleet: Fleet, progress: Progress) -> None:
        """Uploads that are under way stay."""
        self._buffer.discard(progress.used_up, progress.round + 1)
