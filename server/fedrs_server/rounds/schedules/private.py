"""Rounds under user-level differential privacy."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fedrs_common.privacy import noise
from fedrs_common.tensors import Tensors
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN
from fedrs_server.aggregation.plain import Sum, zeros
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.accountant import Budget
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.failures import RewoundError
from fedrs_server.rounds.schedules.sampled import Draw
from fedrs_server.rounds.setup import Setup
from fedrs_server.store.checkpoints import Checkpoint, Tally
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)


class PrivateEngine(Engine):
    """A cohort is secret: it is drawn once, whatever comes of it, and is in no file."""

    def __init__(self, stage: Setup, checkpoint: Checkpoint, folder: RunFolder, authority_pem: bytes, budget: Budget):
        super().__init__(stage, checkpoint, folder, authority_pem)
        self._budget = budget
        if self._masked and stage.config.stations.cohort < min(3 * self._smallest_sum, stage.config.stations.count):
            log.warning("With so few stations a round, many draws will be too small to unmask, and add only noise")

    def is_last(self, round: int, counted: Collection[int]) -> bool:
        return super().is_last(round, counted) or self._budget.exhausted

    @property
    def outcome(self) -> str:
        early = self.checkpoint.tally.round < self._config.training.rounds
        return "ended by its privacy budget" if early else super().outcome

    def _why_no_model(self) -> str:
        return (
            "the privacy budget went on rounds that were cut short. Begin a new run, whose epsilon adds to this one's"
        )

    def gather(self, fleet: Fleet, number: int) -> tuple[Draw, Sum]:
        live, privacy, stations = fleet.live(1), self._config.privacy, self._config.stations
        saved = self._folder.saved_draw()
        self._require_current_budget(fleet)
        self._require_current_sums(fleet, max(number, saved.round if saved else 0))
        self._folder.save_draw(Draw(number, 1, live, [], []))
        cohort = self._budget.draw(live)
        withheld = np.random.default_rng().permutation(cohort)[: stations.drop].tolist()
        self.activity = f"round {number}: training"
        draw = Draw(number, self._budget.steps, live, cohort, withheld)
        updates = self.train(fleet, draw) if cohort else Sum(Tensors(), [], {})

        total = updates.total if updates.counted else zeros(self.stage.encodings.layouts.answers[PHASE_TRAIN])
        # A round in which nothing arrived still moves by noise, so the model does not show that.
        if privacy.noise_at == "coordinator" or not updates.counted:
            total = total + noise.gaussian(total, self._budget.noise_multiplier * privacy.clip_norm)
        total["count/expected"] = np.asarray(stations.cohort)
        return draw, Sum(total, [], {})

    def _require_current_budget(self, fleet: Fleet) -> None:
        budget, seen = self._budget, max((witness.privacy_step for witness in fleet.witnesses().values()), default=0)
        if (charged := budget.steps) < seen:
            budget.spend_until(seen)
            cure = (
                "begin a new run, whose epsilon adds to it"
                if self._masked
                else "start again to go on with what is left"
            )
            raise RewoundError(
                f"stations have seen {seen} draws, and it was charged for {charged}. "
                f"The epsilon spent is at least {budget.epsilon:.3g}, and is now recorded",
                cure,
            )

    def _privacy_step(self) -> int:
        return self._budget.steps

    def account(self, draw: Draw, updates: Sum, tally: Tally) -> tuple[dict[str, Any], Tally]:
        tally = self._spent(tally)
        secret: dict[str, Any] = {"cohort": [], "dropped": {}, "aggregated": [], "attempts": []}
        return {
            "loss": None,
            **secret,
            **tally.model_dump(include={"epsilon", "insider_epsilon", "delta"}, exclude_none=True),
        }, tally

    def conclude(self, outcome: str) -> dict[str, Any] | None:
        self.checkpoint = replace(
            self.checkpoint, tally=self._spent(self.checkpoint.tally)
        )  # An open round counts too.
        return super().conclude(outcome)

    def _spent(self, tally: Tally) -> Tally:
        budget = self._budget
        spent = {"epsilon": budget.epsilon, "delta": budget.delta, "noise_multiplier": budget.noise_multiplier}
        return tally.model_copy(
            update={"privacy_steps": budget.steps, "insider_epsilon": budget.insider_epsilon, **spent}
        )
