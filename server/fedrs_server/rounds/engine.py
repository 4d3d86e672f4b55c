"""The rounds of a run. The coordinator and the simulator both run this, each with its own fleet."""

import itertools
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fedrs_common.algorithms import BASELINES
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.process.logs import ids
from fedrs_common.protocol import layouts
from fedrs_common.protocol.layouts import MODEL, SHARED, SURVEY
from fedrs_common.tensors import Tensors, first_not_finite, flatten, under, unflatten
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_server.aggregation.plain import PlainSummation, Sum, Summation
from fedrs_server.aggregation.secure import SecureSummation
from fedrs_server.fleet import Dropped, Fleet
from fedrs_server.reports import summary
from fedrs_server.rounds.failures import DivergedError, Patience, RewoundError, RunFailedError
from fedrs_server.rounds.schedules import sampled
from fedrs_server.rounds.schedules.sampled import Draw
from fedrs_server.rounds.setup import Setup
from fedrs_server.rounds.test_sets import BY_SET
from fedrs_server.store import checkpoints
from fedrs_server.store.checkpoints import Checkpoint, Score, Tally
from fedrs_server.store.model_versions import ModelVersions
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)


_LOST_SUMS_IN_A_ROW = 10
_SCORING_ATTEMPTS = 3


class _NobodyLeftError(Exception):
    """The stations that a round was waiting for have been revoked."""


def _after(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() >= deadline


class Engine:
    """A round is `gather`, `step`, `evaluate` and `account`, and then one commit."""

    def __init__(self, stage: Setup, checkpoint: Checkpoint, folder: RunFolder, authority_pem: bytes) -> None:
        self.stage = stage
        self.accounts = folder.accounts(pooled=stage.config.private)
        self.accounts.catch_up(checkpoint.tally.booked)
        self.shelf = ModelVersions(stage.encodings, folder.versions)
        self.activity = "starting"
        self.revoked: Collection[int] = ()
        self._folder = folder
        self._config = stage.config
        self._lost_sums = 0
        self._masked = stage.config.privacy.secure_aggregation
        self._smallest_sum = stage.config.privacy.min_cohort if self._masked else 1
        self._summation: Summation = (
            SecureSummation(stage.encodings, self.shelf, stage.plan.commitment, authority_pem, folder.seals)
            if self._masked
            else PlainSummation(stage.encodings)
        )
        self.checkpoint = replace(
            checkpoint, tally=self._publish(checkpoint.state, checkpoint.buffers, checkpoint.tally)
        )

    @property
    def finished(self) -> bool:
        return self.is_last(self.checkpoint.tally.round, self.checkpoint.tally.last_counted)

    @property
    def outcome(self) -> str:
        """What to call the run once it is `finished`."""
        return "finished"

    def is_last(self, round: int, counted: Collection[int]) -> bool:
        uncounted = len(set(range(self._config.stations.count)).difference(counted, self.revoked))
        nobody_left = self.stage.algorithm.closed_form and uncounted < self._smallest_sum
        return nobody_left or round >= self._config.training.rounds

    def run(self, fleet: Fleet, on_round: Callable[[dict[str, Any]], None] = lambda record: None) -> None:
        saved, stations, tally = self._folder.saved_draw(), self._config.stations, self.checkpoint.tally
        if tally.round:
            log.info("Resuming after round %d", tally.round)
        returning = saved.live if saved else []
        folding_in = self.stage.algorithm.closed_form and tally.round > 0
        if returning or not (self.finished or folding_in):
            fleet.assemble(stations.wait_for or stations.count, returning)
        insisted = False
        with suppress(_NobodyLeftError):
            while self.checkpoint.tally.open_record or not self.finished:
                previous = None if self.checkpoint.tally.open_record else self._train_round(fleet)
                insisted = self.finished
                on_round(self._close_round(fleet, previous))
        tally = self.checkpoint.tally
        if not tally.round:
            raise RunFailedError(f"No round was completed, so there is no model: {self._why_no_model()}.")
        if not insisted and (tally.score is None or tally.score.round < tally.round):
            if self.stage.examiner is None:
                fleet.live(stations.wait_for or stations.count, give_up=_after(stations.grace_s))
            self._score(fleet)

    def _why_no_model(self) -> str:
        return f"with stations {ids(self.revoked)} revoked, too few are left. Add stations, and start again"

    def conclude(self, outcome: str) -> dict[str, Any] | None:
        """Write the last committed model and the summary, if a round was completed."""
        self.activity = outcome
        self.accounts.save()
        if not self.checkpoint.tally.round:
            return None
        self._commit(self.checkpoint.tally.open_record)
        return summary.write(self._folder, self.stage, self.checkpoint, outcome, self._left_out())

    def _left_out(self) -> dict[int, str]:
        """Why each station that has no part in the model has none."""
        if self._config.private or self._config.training.algorithm in BASELINES:
            return {}
        tally = self.checkpoint.tally
        missing = {*range(self._config.stations.count), *tally.profiles}.difference(tally.last_counted)
        stranded = self.stage.algorithm.closed_form and len(missing.difference(self.revoked)) < self._smallest_sum
        reasons = dict.fromkeys(missing, "too few for a masked sum" if stranded else "never drawn")
        for record in self._folder.records():
            for attempt in [*record["attempts"], record]:
                reasons |= {int(station): why for station, why in attempt["dropped"].items()}
        return {
            station: Dropped.REVOKED if station in self.revoked else reasons[station] for station in sorted(missing)
        }

    def _train_round(self, fleet: Fleet) -> Checkpoint:
        """Make the next round's checkpoint the current one, with its record open. Return the one before."""
        began, number = time.monotonic(), self.checkpoint.tally.round + 1
        draw, updates = self.gather(fleet, number)
        previous = self.checkpoint
        state, buffers = self.step(number, updates) if updates.total else (previous.state, previous.buffers)
        facts, tally = self.account(draw, updates, previous.tally.model_copy(update={"round": number}))
        if lost := updates.refused_for(pb.Refusal.REASON_STATE_LOST):
            state, tally = self._forgotten(state, tally, lost)
        del updates
        figures = self.stage.algorithm.describe(state)
        record = {"round": number, "accuracy": None, "test_loss": None, **figures, **facts, "evaluated": []}
        record["seconds"] = round(time.monotonic() - began, 3)
        changes = {"profiles": {**tally.profiles, **fleet.profiles()}, "open_record": record, "figures": figures}
        self.checkpoint = Checkpoint(state, buffers, self._publish(state, buffers, tally).model_copy(update=changes))
        return previous

    def _forgotten(self, state: State, tally: Tally, lost: Collection[int]) -> tuple[State, Tally]:
        """The coordinator's mean holds a state that nobody knows any more. Only zero is sure to agree again."""
        log.warning("Stations %s have lost their state, so every station's starts again from zero", ids(lost))
        return self.stage.algorithm.forgotten(state), tally.model_copy(update={"memories_since": tally.round + 1})

    def _close_round(self, fleet: Fleet, previous: Checkpoint | None) -> dict[str, Any]:
        """Score the round if that is due. It is committed first, so that nothing in scoring can lose it."""
        began, number = time.monotonic(), self.checkpoint.tally.round
        record = dict(self.checkpoint.tally.open_record or {})
        if self.finished or number % self._config.training.evaluate_every == 0:
            self._folder.commit_unscored(self.checkpoint)
            try:
                record |= self._score(fleet)
            except DivergedError:
                checkpoints.discard(self._folder.state, number)
                self.checkpoint = previous or self._folder.restore() or replace(self.checkpoint, tally=Tally())
                raise
        record["seconds"] = round(record["seconds"] + time.monotonic() - began, 3)
        self._commit(record)
        log.info("%s", summary.describe_round(record, self._config.training.rounds))
        return record

    def _score(self, fleet: Fleet) -> dict[str, Any]:
        """Put the current model's score in the tally, and return what a record says of it."""
        checkpoint, tally = self.checkpoint, self.checkpoint.tally
        model = Tensors({**checkpoint.state.weights, **checkpoint.buffers})
        score, evaluated = self.evaluate(fleet, tally.round, model, insist=self.finished)
        facts: dict[str, Any] = {"evaluated": evaluated}
        changes: dict[str, Any] = {"profiles": {**tally.profiles, **fleet.profiles()}}
        if score is not None:
            score.by_contributors = set(evaluated) == set(tally.last_counted)
            changes |= {"score": score, "best_accuracy": max(score.accuracy, tally.best_accuracy or 0.0)}
            facts |= {"accuracy": score.accuracy, "test_loss": score.loss}
            if sets := summary.test_sets(score, self._config.classes):
                facts["test_sets"] = {name: found["accuracy"] for name, found in sets.items()}
        elif self.finished:
            log.warning("The last model could not be scored. Start again while the stations are up to score it.")
        self.checkpoint = replace(checkpoint, tally=tally.model_copy(update=changes))
        return facts

    def _commit(self, record: dict[str, Any] | None) -> None:
        closed = replace(self.checkpoint, tally=self.checkpoint.tally.model_copy(update={"open_record": None}))
        self.checkpoint = self._folder.commit(closed, self.accounts, record)

    def gather(self, fleet: Fleet, number: int) -> tuple[Draw, Sum]:
        """Draw cohorts until one delivers a quorum of valid updates, or a masked sum that may not be redone."""
        saved = self._folder.saved_draw()
        draw = saved if saved and saved.round == number else self._draw(fleet, number, [])
        patience = Patience(number)
        while True:
            self._require_current_sums(fleet, number - 1)
            self.activity = f"round {number}: training on stations {ids(draw.cohort)}"
            updates, quorum = self.train(fleet, draw), self._quorum(len(draw.cohort))
            if updates.final:
                self._lost_sums = 0 if updates.counted else self._lost_sums + 1
                if self._lost_sums and self.stage.algorithm.closed_form:
                    raise RunFailedError(
                        f"The masked sum of stations {ids(draw.cohort)} was lost, and they may enter no other in "
                        "this run. Begin a new one."
                    )
                if self._lost_sums == _LOST_SUMS_IN_A_ROW:
                    raise RunFailedError(f"{self._lost_sums} masked sums in a row were lost. The log says why.")
            if len(updates.counted) >= quorum or updates.final:
                return draw, updates
            log.warning("Round %d missed its quorum of %d updates. Drawing again.", number, quorum)
            if lost := updates.refused_for(pb.Refusal.REASON_STATE_LOST):
                buffers = self.checkpoint.buffers
                state, tally = self._forgotten(self.checkpoint.state, self.checkpoint.tally, lost)
                self.checkpoint = Checkpoint(state, buffers, self._publish(state, buffers, tally))
            patience.missed(draw.cohort, updates)
            draw = self._draw(fleet, number, [*draw.earlier, _attendance(draw, updates)])

    def _require_current_sums(self, fleet: Fleet, known: int) -> None:
        """Stations enter no second sum for a round, so a folder that has forgotten some cannot go on."""
        seen = max((witness.confirmed_round for witness in fleet.witnesses().values()), default=0)
        if seen > known and seen > self._summation.sealed_round():
            done = self.checkpoint.tally.round
            raise RewoundError(
                f"stations were in a sum of round {seen}, and it ends at round {done}", "begin a new run"
            )

    def _quorum(self, cohort: int) -> int:
        folding_in = self.stage.algorithm.closed_form and self.checkpoint.tally.round > 0
        return 1 if folding_in and not self._masked else self._summation.quorum(cohort)

    def _draw(self, fleet: Fleet, number: int, earlier: list[dict[str, Any]]) -> Draw:
        stations, tally = self._config.stations, self.checkpoint.tally
        done = tally.last_counted if self.stage.algorithm.closed_form else {}
        needed = self._quorum(0) + (0 if done else stations.drop)
        eligible = fleet.live(needed, lambda station: station not in done, lambda: self.finished)
        if self.finished:
            raise _NobodyLeftError
        # Training is seeded, so a station that was refused in this round would only send the same again.
        trusted = [s for s in eligible if all(tried["dropped"].get(str(s)) != Dropped.REFUSED for tried in earlier)]
        eligible = trusted if len(trusted) >= self._quorum(0) + stations.drop else eligible
        size = min((stations.per_round or len(eligible)) + stations.over_select, len(eligible))
        if self.stage.algorithm.closed_form and len(eligible) - size < self._smallest_sum:
            size = len(eligible)  # The rest would be too few for a sum of their own.
        attempt, drop = len(earlier) + 1, min(stations.drop, size - self._quorum(size))
        cohort, withheld = sampled.choose(self._config.seed, number, attempt, eligible, size, drop)
        draw = Draw(number, attempt, fleet.live(0), cohort, withheld, earlier)
        self._folder.save_draw(draw)
        return draw

    def train(self, fleet: Fleet, draw: Draw) -> Sum:
        parts = [MODEL, SHARED] if self.checkpoint.state.shared else [MODEL]
        cohort, absent = draw.cohort, {}
        if self.stage.encodings.layouts.answers[pb.PHASE_SURVEY]:
            survey = self._sum(fleet, pb.PHASE_SURVEY, draw.round, draw.attempt, cohort, [])
            if len(survey.counted) < self._quorum(len(cohort)):
                return replace(survey, final=False)
            self.shelf.publish(
                SURVEY, {name: survey.total[name] for name in self.stage.encodings.layouts.parts[SURVEY]}
            )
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
        key, tally = f"{pb.Phase.Name(phase).removeprefix('PHASE_').lower()}-{number}-{attempt}", self.checkpoint.tally
        common = pb.Task(key=key, phase=phase, round=number, parts=map(self.shelf.part, parts))
        common.privacy_step = self._privacy_step()
        valid = {s: counted for s, counted in tally.last_counted.items() if counted >= tally.memories_since}
        tasks = {s: pb.Task(last_counted=valid.get(s, 0), withhold=s in withheld) for s in stations}
        for task in tasks.values():
            task.MergeFrom(common)
        return self._summation.sum(fleet, common, tasks, tally.scales if phase == pb.PHASE_TRAIN else [])

    def _privacy_step(self) -> int:
        return 0

    def step(self, number: int, updates: Sum) -> tuple[State, Tensors]:
        state, count = self.checkpoint.state, self._config.stations.count
        everyone = count + sum(s >= count for s in {*self.checkpoint.tally.last_counted, *updates.counted})
        if everyone > state.stations:  # One that was added while the run goes on.
            state = self.stage.algorithm.grown(state, everyone)
        with np.errstate(all="ignore"):
            state = self.stage.algorithm.update(state, Summand.from_arrays(updates.total))
        buffers = Tensors({**self.checkpoint.buffers, **under("buffer", updates.total) / len(updates.counted)})
        for tensors in (state.weights, buffers, flatten(state.shared), flatten(state.private)):
            if name := first_not_finite(tensors):
                raise DivergedError(number, f"tensor {name!r} became NaN or infinite")
        return state, buffers

    def account(self, draw: Draw, updates: Sum, tally: Tally) -> tuple[dict[str, Any], Tally]:
        """Return what the round's record says of its training, and the tally with that counted."""
        metrics = under("metric", updates.total)
        facts = {
            "loss": float(metrics["loss"] / metrics["images"]) if metrics.get("images") else None,
            **_attendance(draw, updates),
            "aggregated": updates.counted,
            "attempts": draw.earlier,
            **({"bounded": int(metrics["bounded"])} if "bounded" in metrics else {}),
            **({} if updates.clipped is None else {"clipped": updates.clipped}),
        }
        last_counted = {**tally.last_counted, **dict.fromkeys(updates.counted, draw.round)}
        return facts, tally.model_copy(update={"last_counted": last_counted, "scales": updates.scales or tally.scales})

    def _publish(self, state: State, buffers: Tensors, tally: Tally) -> Tally:
        parts = {MODEL: layouts.model_part(state.weights, buffers), SHARED: flatten(state.shared)}
        grids = {
            name: self.shelf.publish(name, arrays, tally.grids.get(name, []), first=tally.round == 0)
            for name, arrays in parts.items()
        }
        return tally.model_copy(update={"grids": grids})

    def evaluate(self, fleet: Fleet, number: int, model: Tensors, *, insist: bool) -> tuple[Score | None, list[int]]:
        """With `insist`, wait for stations rather than leave the round without a score."""
        self.activity = f"round {number}: evaluating"
        if self.stage.examiner is not None:
            return score_of(number, self.stage.examiner.score(model)), []
        needed = self._smallest_sum if insist else 0
        for attempt in itertools.count(1):
            live = fleet.live(needed, give_up=_after(self._config.stations.grace_s))
            if len(live) < self._smallest_sum:
                break
            scores = self._sum(fleet, pb.PHASE_EVALUATE, number, attempt, live, [MODEL])
            if scores.counted:
                return score_of(number, scores.total), scores.counted
            if scores.refused_for(pb.Refusal.REASON_DIVERGED):
                raise DivergedError(number, "the stations cannot score the model")
            if not insist or scores.final or scores.refusals or attempt == _SCORING_ATTEMPTS:
                break
        return None, []


def _attendance(draw: Draw, updates: Sum) -> dict[str, Any]:
    # A station that was told to withhold is recorded so, even if its refusal never arrived.
    reasons = {s: Dropped.WITHHELD if s in draw.withheld else why.reason for s, why in updates.absent.items()}
    return {"cohort": draw.cohort, "dropped": {str(station): str(reasons[station]) for station in sorted(reasons)}}


def score_of(number: int, total: Tensors) -> Score | None:
    metrics = under("metric", total)
    confusion = metrics.get("confusion")
    margins = metrics["margins"] if confusion is None else layouts.margins(confusion)
    right, images = int(margins[0].sum()), int(margins[1].sum())
    if not np.isfinite(metrics["loss"]):
        raise DivergedError(number, "the test loss is not finite")
    if not images:
        return None
    return Score(
        round=number,
        accuracy=right / images,
        loss=float(metrics["loss"]) / images,
        confusion=None if confusion is None else confusion.tolist(),
        margins=margins.tolist() if confusion is None else None,
        train_images=int(metrics["images"]),
        sets={
            name: {s: c.tolist() for s, c in group.items()} for name, group in unflatten(under(BY_SET, total)).items()
        },
    )
