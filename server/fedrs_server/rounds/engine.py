"""The rounds that train a model."""

import time
from collections.abc import Collection
from dataclasses import replace

from fedrs_server.fleet import Fleet
from fedrs_server.rounds.schedules import Gathered, Schedule
from fedrs_server.rounds.step import Step
from fedrs_server.run.evaluation import Evaluator
from fedrs_server.run.failures import StateLostError
from fedrs_server.run.loop import Hooks, Loop
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Outcome


class RoundEngine(Loop):
    """A round is gathered by the schedule, taken by the step, committed, and then scored by the evaluator."""

    def __init__(
        self, checkpoint: Checkpoint, resources: Resources, evaluator: Evaluator, schedule: Schedule, step: Step
    ) -> None:
        super().__init__(checkpoint, resources, evaluator)
        self._schedule = schedule
        self._step = step

    def outcome(self, fleet: Fleet) -> Outcome | None:
        return self._schedule.outcome(self.progress)

    def run(self, fleet: Fleet, hooks: Hooks | None = None) -> Outcome:
        hooks = hooks or Hooks()
        self._schedule.begin(fleet, self.progress)
        while True:
            if self.progress.open_record:
                hooks.on_round(self._close_round(fleet, hooks))
            if outcome := self.outcome(fleet):
                return self._finish(fleet, outcome)
            self._train(fleet)

    def _train(self, fleet: Fleet) -> None:
        began, gathered = time.monotonic(), self._gather(fleet)
        number, progress = self.progress.round + 1, self.progress
        counted = progress.last_counted | dict.fromkeys(gathered.counted, number)
        profiles = {**progress.profiles, **fleet.profiles()}
        changes = {"round": number, "last_counted": counted, "profiles": profiles, **gathered.progress}
        checkpoint, facts = self._step.take(self._checkpoint.noting(**changes), gathered), gathered.facts
        if gathered.lost_state:
            checkpoint = self._step.mend(checkpoint, gathered.lost_state)
        del gathered  # It is as large as the model, and offering that makes more copies.
        self._open_round(fleet, checkpoint, facts, began)

    def _gather(self, fleet: Fleet) -> Gathered:
        while True:
            try:
                return self._schedule.gather(fleet, self._checkpoint)
            except StateLostError as lost:
                self._checkpoint = self._journal.offer(self._step.mend(self._checkpoint, lost.stations))

    def conclude(self, fleet: Fleet) -> tuple[Checkpoint, dict[int, str]] | None:
        self._checkpoint = replace(self._checkpoint, progress=self._schedule.settled(self.progress))
        return super().conclude(fleet)

    def _tidy(self, fleet: Fleet) -> None:
        self._schedule.tidy(fleet, self.progress)

    def _why_unasked(self, stations: Collection[int]) -> str:
        return self._schedule.why_unasked
