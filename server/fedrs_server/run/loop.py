"""What both ways to make a model share: committing each new model, scoring it, and ending the run.

A solved head's editions are numbered and recorded as rounds are.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass

from fedrs_common.process.logs import ids
from fedrs_server.fleet import Dropped, Fleet
from fedrs_server.run.attendance import TRAINING
from fedrs_server.run.evaluation import Evaluator
from fedrs_server.run.failures import DivergedError, RunFailedError
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.journal import Journal
from fedrs_server.store.progress import Best, Outcome, Profile, Progress, Record, Score

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hooks:
    """How a loop tells its host, the coordinator or the simulator, what has happened."""

    on_round: Callable[[Record], None] = lambda record: None
    """Is called with each record, once that is committed."""
    on_unscored: Callable[[], None] = lambda: None
    """Is called when a model is committed, and is yet to be scored."""
    publish: Callable[[], None] = lambda: None
    """Writes the present model with its summary, and offers it to the stations, while the run goes on."""


class Loop(ABC):
    """The coordinator and the simulator both run one, each with its own fleet."""

    def __init__(self, checkpoint: Checkpoint, resources: Resources, evaluator: Evaluator) -> None:
        self._config = resources.config
        self._folder = resources.folder
        self._algorithm = resources.requests.encodings.algorithm
        self._task = resources.requests.encodings.checks.task
        self._dropouts = resources.requests.dropouts
        self._journal = Journal(resources.folder, resources.traffic, resources.requests.versions)
        self._evaluator = evaluator
        self._checkpoint = self._journal.offer(checkpoint)
        self._has_awaited_scorers = False
        if self.progress.round:
            log.info("Resuming after round %d", self.progress.round)

    @abstractmethod
    def run(self, fleet: Fleet, hooks: Hooks | None = None) -> Outcome:
        """Go on from the last committed model until the run is over. A wait of the fleet may raise to stop it."""

    @abstractmethod
    def outcome(self, fleet: Fleet) -> Outcome | None:
        """Say why the run is over, if it is. Any thread may ask."""

    @abstractmethod
    def _tidy(self, fleet: Fleet) -> None:
        """Delete what a committed model needs no more."""

    @abstractmethod
    def _why_unasked(self, stations: Collection[int]) -> str:
        """What the summary says of these stations, which no record names."""

    @property
    def progress(self) -> Progress:
        """Any thread may read it."""
        return self._checkpoint.progress

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    def _profiles(self, fleet: Fleet) -> dict[int, Profile]:
        """Return what each station has said of itself, for the records."""
        return {**self.progress.profiles, **fleet.profiles()}

    def _open_round(self, fleet: Fleet, checkpoint: Checkpoint, facts: Record, began: float) -> None:
        """Move on to a new model, whose record stays open until it has been scored."""
        progress = checkpoint.progress
        record: Record = {"round": progress.round, "accuracy": None, "test_loss": None, **progress.figures}
        record |= {**facts, "evaluated": []}
        if fleet.hour is not None:
            record["hour"] = fleet.hour
        self._checkpoint = self._journal.offer(checkpoint).noting(open_record={**record, "seconds": _since(began)})

    def _close_round(self, fleet: Fleet, hooks: Hooks) -> Record:
        """Score the model if that is due. It is committed first, so that nothing in scoring can lose it."""
        record, is_last = dict(self.progress.open_record or {}), self.outcome(fleet) is not None
        began, self._has_awaited_scorers = time.monotonic() - record["seconds"], is_last
        self._dropouts.tried(record["round"], [*record["attempts"], record])
        if is_last or self._is_due_for_scores():
            self._journal.commit_unscored(self._checkpoint)
            hooks.on_unscored()
            try:
                record |= self._score(fleet, insist=is_last)
            except DivergedError:
                self._checkpoint = self._journal.take_back(self._checkpoint)
                raise
        record |= {"seconds": _since(began), **self._dropouts.close()}
        self._checkpoint = self._journal.commit(self._checkpoint, record)
        self._tidy(fleet)
        return record

    def _is_due_for_scores(self) -> bool:
        return self.progress.round % self._config.training.evaluate_every == 0

    def _score(self, fleet: Fleet, *, insist: bool) -> Record:
        """Note the current model's score in the progress, and return what a record says of it."""
        score = self._evaluator.score(fleet, self._checkpoint, insist=insist)
        self._checkpoint = self._checkpoint.noting(profiles=self._profiles(fleet))
        if score is None:
            return {}
        self._checkpoint = self._checkpoint.noting(score=score)
        self._note_best(score)
        facts: Record = {"accuracy": score.accuracy, "test_loss": score.loss, "evaluated": score.stations}
        facts |= {key: score.details[key] for key in score.figures}
        if score.sampled:  # It stands for the whole test set, and is not one of its own.
            facts["test_set_id"] = None
        if "test_sets" in score.details:
            facts["test_sets"] = {name: found["accuracy"] for name, found in score.details["test_sets"].items()}
        return facts

    def _note_best(self, score: Score) -> None:
        """Only a trained model that all share is kept.

        An earlier edition would show the statistics of a station that is withdrawn later, and stations keep no earlier
        personal tensors.
        """
        best, accuracy, algorithm = self.progress.best, self.progress.best_accuracy, self._algorithm
        latest = Best.of(score, self._task)
        if algorithm.closed_form and not (best and best.test_set_id == latest.test_set_id):
            best, accuracy = None, None  # Editions of other test images have no best between them.
        if not score.sampled:  # The best of many samples would be mostly luck.
            accuracy = max(score.accuracy, accuracy or 0.0)
        if best is None or best.yields_to(latest):
            best = latest
            if not (algorithm.closed_form or algorithm.is_personal):
                self._journal.keep_as_best(self._checkpoint)
        self._checkpoint = self._checkpoint.noting(best=best, best_accuracy=accuracy)

    def _finish(self, fleet: Fleet, outcome: Outcome) -> Outcome:
        if not self.progress.round:
            raise RunFailedError(f"No round was completed, so there is no model: {_why_no_model(fleet, outcome)}.")
        if not self._has_awaited_scorers:
            self.score_last(fleet)
        return outcome

    def score_last(self, fleet: Fleet) -> None:
        score = self.progress.score
        if self.progress.round and (not self.progress.is_scored or (score and score.sampled)):
            self._score(fleet, insist=True)

    def conclude(self, fleet: Fleet) -> tuple[Checkpoint, dict[int, str]] | None:
        """Commit what is still open. If there is a model, return it, and who has no part in it and why."""
        if not self.progress.round:
            self._journal.save_traffic()
            return None
        record = self.progress.open_record
        self._checkpoint = self._journal.commit(self._checkpoint, record and record | self._dropouts.close())
        if self.outcome(fleet):  # Or else uploads that are under way go on at the next start.
            self._tidy(fleet)
        return self._checkpoint, self._left_out(fleet) if self._config.disclosure.cohorts else {}

    def _left_out(self, fleet: Fleet) -> dict[int, str]:
        known = {*range(self._config.stations.count), *self.progress.profiles, *fleet.withdrawn}
        missing = known.difference(self.progress.last_counted)
        reasons = dict.fromkeys(missing, self._why_unasked(missing.difference(fleet.revoked)))
        for record in self._folder.records():
            for attempt in [*record["attempts"], record]:
                reasons |= {int(station): why for station, why in attempt["dropped"].items()}
        reasons |= {each.station: each.reason for each in self._dropouts.all() if each.task == TRAINING}
        reasons |= dict.fromkeys(fleet.revoked, Dropped.REVOKED) | dict.fromkeys(fleet.withdrawn, Dropped.WITHDRAWN)
        return {station: reasons[station] for station in sorted(missing)}


def _why_no_model(fleet: Fleet, outcome: Outcome) -> str:
    if outcome is Outcome.OUT_OF_PRIVACY:
        return "the privacy budget went on rounds that were cut short. Begin a new run, whose epsilon adds to it"
    if not fleet.revoked:
        return "no station's statistics were accepted. The log says why"
    return f"with stations {ids(fleet.revoked)} revoked, too few are left. Add stations, and start again"


def _since(began: float) -> float:
    return round(time.monotonic() - began, 3)
