"""The rounds of a run. The coordinator and the simulator both run this, each with its own fleet."""

import itertools
import logging
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedrs_common import exchange
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.errors import FedrsError
from fedrs_common.exchange import MODEL, SHARED, SURVEY
from fedrs_common.logs import ids
from fedrs_common.tensors import Tensors, first_not_finite, flatten, under
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_server import cohorts, results
from fedrs_server.checkpoints import Checkpoint, Score
from fedrs_server.cohorts import Draw
from fedrs_server.fleet import Dropped, Fleet
from fedrs_server.run_folder import RunFolder
from fedrs_server.shelf import Shelf
from fedrs_server.stage import Stage
from fedrs_server.summation import Sum, plain_sum

log = logging.getLogger(__name__)

# Training is seeded, so a refused update tends to come back the same. Drawing again for ever would be a hang.
_ATTEMPTS_WITH_ALL_REFUSED = 3
_ATTEMPTS_WITH_SOME_REFUSED = 10


class DivergedError(FedrsError):
    def __init__(self, round: int, symptom: str) -> None:
        kept = f"The model of round {round - 1} is kept." if round > 1 else "No round was completed."
        super().__init__(f"Training diverged in round {round}: {symptom}. {kept} Try a lower training.lr.")


class Engine:
    def __init__(self, stage: Stage, checkpoint: Checkpoint, folder: RunFolder) -> None:
        self.stage = stage
        self.checkpoint = checkpoint
        self.accounts = folder.accounts()
        self.shelf = Shelf(stage.config.compression)
        self.activity = "starting"
        self._folder = folder
        self._config = stage.config
        self._publish(checkpoint.state, checkpoint.buffers)

    @property
    def finished(self) -> bool:
        return self._is_last(self.checkpoint.tally.round, self.checkpoint.tally.last_counted)

    def _is_last(self, round: int, counted: Collection[int]) -> bool:
        everyone = self.stage.algorithm.closed_form and set(range(self._config.stations.count)) <= set(counted)
        return everyone or round >= self._config.training.rounds

    def run(self, fleet: Fleet, on_round: Callable[[dict[str, Any]], None] = lambda record: None) -> None:
        saved, stations = self._folder.saved_draw(), self._config.stations
        if self.checkpoint.tally.round:
            log.info("Resuming after round %d", self.checkpoint.tally.round)
        returning = saved.live if saved else []
        if returning or not self.finished:
            fleet.assemble(stations.wait_for or stations.count, returning)
        while not self.finished:
            on_round(self._round(fleet, self.checkpoint.tally.round + 1))

    def conclude(self, outcome: str) -> dict[str, Any] | None:
        """Write the last committed model and the summary, if a round was completed."""
        self.activity = outcome
        if not self.checkpoint.tally.round:
            return None
        self.checkpoint = self._folder.commit(self.checkpoint, self.accounts, None)
        return results.write(self._folder, self.stage, self.checkpoint, outcome)

    def _round(self, fleet: Fleet, number: int) -> dict[str, Any]:
        began, tally = time.monotonic(), self.checkpoint.tally
        draw, updates = self.gather(fleet, number)
        state, buffers = self.step(number, updates)
        self._publish(state, buffers)

        last_counted = {**tally.last_counted, **dict.fromkeys(updates.counted, number)}
        last = self._is_last(number, last_counted)
        score, evaluated = None, list[int]()
        if last or number % self._config.training.evaluate_every == 0:
            score, evaluated = self.evaluate(fleet, number, Tensors({**state.weights, **buffers}), insist=last)
        changes = {"round": number, "last_counted": last_counted, "images": {**tally.images, **fleet.images()}}
        if score is not None:
            changes |= {"score": score, "best_accuracy": max(score.accuracy, tally.best_accuracy or 0.0)}

        metrics = under("metric", updates.total)
        record = {
            "round": number,
            "accuracy": score and score.accuracy,
            "loss": float(metrics["loss"] / metrics["images"]) if metrics["images"] else None,
            "test_loss": score and score.loss,
            "seconds": round(time.monotonic() - began, 3),
            **_attendance(draw, updates),
            "aggregated": updates.counted,
            "evaluated": evaluated,
            "attempts": draw.earlier,
        }
        checkpoint = Checkpoint(state, buffers, tally.model_copy(update=changes))
        self.checkpoint = self._folder.commit(checkpoint, self.accounts, record)
        log.info("%s", results.describe_round(record, self._config.training.rounds))
        return record

    def gather(self, fleet: Fleet, number: int) -> tuple[Draw, Sum]:
        """Draw cohorts until one delivers a quorum of valid updates."""
        saved = self._folder.saved_draw()
        draw = saved if saved and saved.round == number else self._draw(fleet, number, [])
        all_refused = some_refused = 0
        while True:
            self.activity = f"round {number}: training on stations {ids(draw.cohort)}"
            updates = self._train(fleet, draw)
            if len(updates.counted) >= self._quorum:
                return draw, updates
            log.warning(
                "Round %d missed its quorum of %d, with updates from stations %s. Drawing again.",
                *(number, self._quorum, ids(updates.counted)),
            )
            if refusals := updates.refusals:
                some_refused += 1
                all_refused += not updates.counted
                if all_refused == _ATTEMPTS_WITH_ALL_REFUSED or some_refused == _ATTEMPTS_WITH_SOME_REFUSED:
                    first = next(iter(refusals.values()))
                    raise DivergedError(number, f"the updates of stations {ids(refusals)} were refused ({first})")
            draw = self._draw(fleet, number, [*draw.earlier, _attendance(draw, updates)])

    @property
    def _quorum(self) -> int:
        folding_in = self.stage.algorithm.closed_form and self.checkpoint.tally.round > 0
        return 1 if folding_in else self._config.stations.fewest_updates

    def _draw(self, fleet: Fleet, number: int, earlier: list[dict[str, Any]]) -> Draw:
        stations, tally = self._config.stations, self.checkpoint.tally
        done = tally.last_counted.keys() if self.stage.algorithm.closed_form else ()
        eligible = fleet.live(self._quorum + (0 if done else stations.drop), excluding=done)
        size = min(stations.per_round or len(eligible), len(eligible))
        attempt, drop = len(earlier) + 1, min(stations.drop, size - self._quorum)
        cohort, withheld = cohorts.choose(self._config.seed, number, attempt, eligible, size, drop)
        draw = Draw(number, attempt, fleet.live(0), cohort, withheld, earlier)
        self._folder.save_draw(draw)
        return draw

    def _train(self, fleet: Fleet, draw: Draw) -> Sum:
        parts = [MODEL, SHARED] if self.checkpoint.state.shared else [MODEL]
        cohort, absent = draw.cohort, {}
        if self.stage.layouts.answers[pb.PHASE_SURVEY]:
            survey = self._sum(fleet, pb.PHASE_SURVEY, draw.round, draw.attempt, cohort, [])
            if len(survey.counted) < self._quorum:
                return survey
            self.shelf.publish(SURVEY, survey.total)
            parts, cohort, absent = [*parts, SURVEY], survey.counted, survey.absent
        updates = self._sum(fleet, pb.PHASE_TRAIN, draw.round, draw.attempt, cohort, parts, draw.withheld)
        return replace(updates, absent={**absent, **updates.absent})

    def _sum(
        self,
        fleet: Fleet,
        phase: pb.Phase.ValueType,
        number: int,
        attempt: int,
        stations: Sequence[int],
        parts: Sequence[str],
        withheld: Collection[int] = (),
    ) -> Sum:
        key = f"{pb.Phase.Name(phase).removeprefix('PHASE_').lower()}-{number}-{attempt}"
        tasks = {
            station: pb.Task(
                key=key,
                phase=phase,
                round=number,
                parts=map(self.shelf.part, parts),
                last_counted=self.checkpoint.tally.last_counted.get(station, 0),
                withhold=station in withheld,
            )
            for station in stations
        }
        return plain_sum(fleet, tasks, self.stage.layouts.answers[phase])

    def step(self, number: int, updates: Sum) -> tuple[State, Tensors]:
        survivors = len(updates.counted)
        with np.errstate(all="ignore"):
            state = self.stage.algorithm.update(self.checkpoint.state, Summand.from_arrays(updates.total))
        buffers = Tensors({**self.checkpoint.buffers, **under("buffer", updates.total) / survivors})
        for tensors in (state.weights, buffers, flatten(state.shared), flatten(state.private)):
            if name := first_not_finite(tensors):
                raise DivergedError(number, f"tensor {name!r} became NaN or infinite")
        return state, buffers

    def _publish(self, state: State, buffers: Tensors) -> None:
        self.shelf.publish(MODEL, exchange.model_part(state.weights, buffers))
        self.shelf.publish(SHARED, flatten(state.shared))

    def evaluate(self, fleet: Fleet, number: int, model: Tensors, *, insist: bool) -> tuple[Score | None, list[int]]:
        self.activity = f"round {number}: evaluating"
        if self.stage.score is not None:
            return score_of(number, self.stage.score(model)), []
        for attempt in itertools.count(1):
            scores = self._sum(fleet, pb.PHASE_EVALUATE, number, attempt, fleet.live(int(insist)), [MODEL])
            if scores.refusals and not scores.counted:
                raise DivergedError(number, "no station could score the model")
            if scores.counted or not insist:
                break
        return score_of(number, scores.total), scores.counted


def _attendance(draw: Draw, updates: Sum) -> dict[str, Any]:
    # A station that was told to withhold is recorded so, even if its refusal never arrived.
    reasons = {s: Dropped.WITHHELD if s in draw.withheld else why.reason for s, why in updates.absent.items()}
    return {"cohort": draw.cohort, "dropped": {str(station): str(reasons[station]) for station in sorted(reasons)}}


def score_of(number: int, total: Tensors) -> Score | None:
    metrics = under("metric", total)
    confusion, images = metrics["confusion"], int(metrics["confusion"].sum())
    if not np.isfinite(metrics["loss"]):
        raise DivergedError(number, "the test loss is not finite")
    if not images:
        return None
    accuracy, loss = int(confusion.trace()) / images, float(metrics["loss"]) / images
    return Score(round=number, accuracy=accuracy, loss=loss, confusion=confusion.tolist())
