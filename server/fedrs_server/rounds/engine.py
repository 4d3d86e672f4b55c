"""The rounds of a run. The coordinator and the simulator both run this, each with its own fleet."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from fedrs_server.fleet import Fleet
from fedrs_server.rounds.attendance import OpenDropouts
from fedrs_server.rounds.evaluation import Evaluator
from fedrs_server.rounds.failures import DivergedError, RunFailedError, StateLostError
from fedrs_server.rounds.schedules import Gathered, Schedule
from fedrs_server.rounds.step import Step
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.journal import Journal
from fedrs_server.store.progress import Outcome, Progress, Record

log = logging.getLogger(__name__)


class Engine:
    """A round is gathered by the schedule, taken by the step, committed, and then scored by the evaluator."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        journal: Journal,
        schedule: Schedule,
        step: Step,
        evaluator: Evaluator,
        evaluate_every: int,
        dropouts: OpenDropouts,
    ) -> None:
        self._journal = journal
        self._schedule = schedule
        self._step = step
        self._evaluator = evaluator
        self._evaluate_every = evaluate_every
        self._dropouts = dropouts
        self._checkpoint = journal.publish(checkpoint)

    @property
    def progress(self) -> Progress:
        """Any thread may read it."""
        return self._checkpoint.progress

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    def outcome(self, fleet: Fleet) -> Outcome | None:
        return self._schedule.outcome(self.progress, fleet.members)

    def run(
        self,
        fleet: Fleet,
        on_round: Callable[[Record], None] = lambda record: None,
        on_unscored: Callable[[], None] = lambda: None,
    ) -> Outcome:
        """`on_unscored` is called when a round is committed, and is yet to be scored."""
        if self.progress.round:
            log.info("Resuming after round %d", self.progress.round)
        self._schedule.begin(fleet, self.progress)
        insisted = False
        if self.progress.open_record:
            insisted = self.outcome(fleet) is not None
            on_round(self._close_round(fleet, on_unscored))
        while (outcome := self.outcome(fleet)) is None:
            if self._train_round(fleet):
                insisted = self.outcome(fleet) is not None
                on_round(self._close_round(fleet, on_unscored))
        if not self.progress.round:
            reason = self._schedule.why_no_model(fleet)
            raise RunFailedError(f"No round was completed, so there is no model: {reason}.")
        if not insisted:
            self.score_last(fleet)
        return outcome

    def score_last(self, fleet: Fleet) -> None:
        score = self.progress.score
        if self.progress.round and (not self.progress.is_scored or (score and score.sampled)):
            self._score(fleet, insist=True)

    def conclude(self, fleet: Fleet) -> tuple[Checkpoint, dict[int, str]] | None:
        """Commit what is still open. If there is a model, return it, and who has no part in it and why."""
        self._journal.save_traffic()
        if not self.progress.round:
            return None
        self._checkpoint = replace(self._checkpoint, progress=self._schedule.settled(self.progress))
        record = self.progress.open_record
        self._checkpoint = self._journal.commit(self._checkpoint, record and record | self._dropouts.close())
        if self.outcome(fleet) is not None:  # Or else uploads that are under way go on at the next start.
            self._schedule.tidy(fleet, self.progress)
        return self._checkpoint, self._schedule.left_out(fleet, self.progress)

    def _train_round(self, fleet: Fleet) -> bool:
        """Move on to the next round's checkpoint, with its record open. Return False if none came about."""
        began = time.monotonic()
        gathered = self._gather(fleet)
        if gathered is None:
            return False
        number, progress = self.progress.round + 1, self.progress
        counted = progress.last_counted | dict.fromkeys(gathered.counted, number)
        profiles = {**progress.profiles, **fleet.profiles()}
        changes = {"round": number, "last_counted": counted, "profiles": profiles, **gathered.progress}
        checkpoint = self._step.take(self._checkpoint.noting(**changes), gathered)
        if gathered.lost_state:
            checkpoint = self._step.mend(checkpoint, gathered.lost_state)
        record: Record = {"round": number, "accuracy": None, "test_loss": None, **checkpoint.progress.figures}
        record |= {**gathered.facts, "evaluated": []}
        if fleet.hour is not None:
            record["hour"] = fleet.hour
        del gathered  # It is as large as the model, and publishing makes more copies.
        checkpoint = self._journal.publish(checkpoint)
        self._checkpoint = checkpoint.noting(open_record={**record, "seconds": _since(began)})
        return True

    def _gather(self, fleet: Fleet) -> Gathered | None:
        while True:
            try:
                return self._schedule.gather(fleet, self._checkpoint)
            except StateLostError as lost:
                self._checkpoint = self._journal.publish(self._step.mend(self._checkpoint, lost.stations))

    def _close_round(self, fleet: Fleet, on_unscored: Callable[[], None]) -> Record:
        """Score the round if that is due. It is committed first, so that nothing in scoring can lose it."""
        record, is_last = dict(self.progress.open_record or {}), self.outcome(fleet) is not None
        began = time.monotonic() - record["seconds"]
        self._dropouts.tried(record["round"], [*record["attempts"], record])
        if is_last or self.progress.round % self._evaluate_every == 0:
            self._journal.commit_unscored(self._checkpoint)
            on_unscored()
            try:
                record |= self._score(fleet, insist=is_last)
            except DivergedError:
                self._checkpoint = self._journal.take_back(self._checkpoint)
                raise
        record |= {"seconds": _since(began), **self._dropouts.close()}
        self._checkpoint = self._journal.commit(self._checkpoint, record)
        self._schedule.tidy(fleet, self.progress)
        return record

    def _score(self, fleet: Fleet, *, insist: bool) -> Record:
        """Note the current model's score in the progress, and return what a record says of it."""
        score = self._evaluator.score(fleet, self._checkpoint, insist=insist)
        self._checkpoint = self._checkpoint.noting(profiles={**self.progress.profiles, **fleet.profiles()})
        if score is None:
            if insist:
                log.warning("The last model could not be scored. Start again while the stations are up to score it.")
            return {}
        best = self.progress.best_accuracy  # The best of many samples would be mostly luck.
        best = best if score.sampled else max(score.accuracy, best or 0.0)
        self._checkpoint = self._checkpoint.noting(score=score, best_accuracy=best)
        facts: Record = {"accuracy": score.accuracy, "test_loss": score.loss, "evaluated": score.stations}
        facts |= {key: score.details[key] for key in score.figures}
        if "test_sets" in score.details:
            facts["test_sets"] = {name: found["accuracy"] for name, found in score.details["test_sets"].items()}
        return facts


def _since(began: float) -> float:
    return round(time.monotonic() - began, 3)
