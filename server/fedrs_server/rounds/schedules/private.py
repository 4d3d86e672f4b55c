"""Rounds under differential privacy for a whole station: the coordinator's half of that stage.

The stations' half clips their updates. What comes of both is a total like any other, so the algorithm need not know.
"""

import logging
from typing import Any

import numpy as np

from fedrs_common.privacy import noise
from fedrs_common.tensors import Tensors, prefixed, zeros
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.schedules.base import Gathered, Schedule
from fedrs_server.run.accountant import Accountant
from fedrs_server.run.cohorts import require_newest_copy
from fedrs_server.run.failures import RewoundError
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Outcome, Progress

log = logging.getLogger(__name__)


class Private(Schedule):
    """A cohort is secret: it is drawn once, whatever comes of it, and is in no file."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(resources)
        self._accountant = Accountant(resources.config, resources.folder.facts)
        stations, smallest = resources.config.stations, self._summation.smallest
        if smallest > 1 and stations.cohort < min(3 * smallest, stations.count):
            log.warning("With so few stations a round, many draws will be too small to unmask, and add only noise")

    def begin(self, fleet: Fleet, progress: Progress) -> None:
        self._accountant.catch_up(progress.privacy_steps)
        super().begin(fleet, progress)

    def outcome(self, progress: Progress) -> Outcome | None:
        return super().outcome(progress) or (Outcome.OUT_OF_PRIVACY if self._accountant.exhausted else None)

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered:
        number, live, saved = checkpoint.progress.round + 1, fleet.live(1), self._folder.saved_draw()
        self._require_current_budget(fleet)
        require_newest_copy(fleet, self._summation, checkpoint.progress, max(number, saved.round if saved else 0))
        self._folder.save_draw(Draw(number, 1, live, [], []))

        cohort, step = self._accountant.draw(live), self._accountant.steps
        withheld = np.random.default_rng().permutation(cohort)[: self._config.stations.drop].tolist()
        draw = Draw(number, step, live, cohort, withheld)
        total = self._requests.updates(fleet, checkpoint, draw, privacy_step=step).total if cohort else Tensors()

        spent = self._spent()
        facts: dict[str, Any] = {"loss": None, "cohort": [], "dropped": {}, "aggregated": [], "attempts": []}
        facts |= {key: spent[key] for key in ("epsilon", "insider_epsilon", "delta") if spent[key] is not None}
        return Gathered(self._noised(total), facts=facts, progress=spent)

    def _noised(self, total: Tensors) -> Tensors:
        """Add the noise, and the counts of a cohort of the expected size, since the true size is a secret."""
        layouts, privacy = self._requests.encodings.layouts, self._config.privacy
        # A round in which nothing arrived still moves by noise, so the model does not show that.
        if privacy.noise_at == "coordinator" or not total:
            total = total or zeros(layouts.answers[PHASE_TRAIN])
            total = total + noise.gaussian(total, self._accountant.noise_multiplier * privacy.clip_norm)
        counts = {**layouts.counts_of_one, "expected": 1}
        expected = {name: np.asarray(count * self._config.stations.cohort) for name, count in counts.items()}
        return Tensors({**total, **prefixed("count", expected)})

    def _require_current_budget(self, fleet: Fleet) -> None:
        charged = self._accountant.steps
        seen = max((witness.privacy_step for witness in fleet.witnesses().values()), default=0)
        if charged < seen:
            self._accountant.catch_up(seen)
            masked = self._config.privacy.secure_aggregation
            raise RewoundError(
                f"stations have seen {seen} draws, and it was charged for {charged}. "
                f"The epsilon spent is at least {self._accountant.epsilon:.3g}, and is now recorded",
                "begin a new run, whose epsilon adds to it" if masked else "start again to go on with what is left",
            )

    def _spent(self) -> dict[str, Any]:
        accountant = self._accountant
        return {
            "privacy_steps": accountant.steps,
            "noise_multiplier": accountant.noise_multiplier,
            "epsilon": accountant.epsilon,
            "insider_epsilon": accountant.insider_epsilon,
            "delta": accountant.delta,
        }

    def settled(self, progress: Progress) -> Progress:
        return progress.changed(**self._spent())
