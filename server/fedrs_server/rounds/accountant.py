"""A run's privacy budget. One object both draws the cohorts and accounts for them, so the two cannot disagree."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from fedrs_common import storage
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.privacy import noise
from fedrs_server.store.checkpoints import Tally

FORMAT = 1
_ORDERS = [*(1 + tenth / 10 for tenth in range(1, 100)), *range(11, 64), 96, 128, 256, 512]
_NOISE_RANGE = (0.05, 1000.0)


def epsilon_after(steps: int, rate: float, noise_multiplier: float, delta: float) -> float:
    """By Rényi accounting of the sampled Gaussian mechanism (Mironov, Talwar and Zhang, 2019)."""
    from opacus.accountants.analysis import rdp  # It takes seconds to import, and few runs need it.

    if not steps:
        return 0.0
    with warnings.catch_warnings(action="ignore"):  # If the best order is the first or last, the bound still holds.
        curve = rdp.compute_rdp(q=rate, noise_multiplier=noise_multiplier, steps=steps, orders=_ORDERS)
        return max(0.0, float(rdp.get_privacy_spent(orders=_ORDERS, rdp=curve, delta=delta)[0]))


@dataclass(frozen=True)
class _Saved:
    steps: int
    noise_multiplier: float


class Budget:
    def __init__(self, config: Config, file: Path, committed: Tally) -> None:
        privacy, stations = config.privacy, config.stations
        self._file = file
        self._limit = privacy.epsilon
        self._rate = stations.cohort / stations.count
        # Stations add the noise when they do not trust the coordinator, and it knows whom it has drawn.
        self._credited_rate = self._rate if privacy.noise_at == "coordinator" else 1.0
        self.delta = privacy.delta_or_default
        self._members_see_cohort = privacy.secure_aggregation
        saved = storage.read_json(file, FORMAT).parsed(_Saved) if file.exists() else _Saved(0, 0.0)
        self.steps: int = max(saved.steps, committed.privacy_steps)
        self.noise_multiplier: float = (
            saved.noise_multiplier
            or committed.noise_multiplier
            or privacy.noise_multiplier
            or self._noise_for(config.training.rounds)
        )
        if self.exhausted and not self.steps:
            raise InputError(
                f"One round would spend more than privacy.epsilon = {self._limit}. "
                "Raise it or privacy.noise_multiplier, or leave out the noise to have it set for you."
            )

    def _noise_for(self, rounds: int) -> float:
        """The least noise with which the whole run stays within the target."""
        if self._limit is None:
            return 1.0
        low, high = _NOISE_RANGE
        while high / low > 1.001:
            middle = float(np.sqrt(low * high))
            enough = epsilon_after(rounds, self._credited_rate, middle, self.delta) <= self._limit
            low, high = (low, middle) if enough else (middle, high)
        return high

    def _after(self, steps: int) -> float:
        return epsilon_after(steps, self._credited_rate, self.noise_multiplier, self.delta)

    @property
    def epsilon(self) -> float:
        return self._after(self.steps)

    @property
    def insider_epsilon(self) -> float | None:
        """Against a station of the run. Under masks it sees who is in its cohorts, so sampling hides nothing."""
        return epsilon_after(self.steps, 1.0, self.noise_multiplier, self.delta) if self._members_see_cohort else None

    def spend_until(self, steps: int) -> None:
        self.steps = steps
        storage.write_json(self._file, FORMAT, asdict(_Saved(steps, self.noise_multiplier)))

    @property
    def exhausted(self) -> bool:
        return self._limit is not None and self._after(self.steps + 1) > self._limit

    def draw(self, live: Sequence[int]) -> list[int]:
        """Spend a step, on disk first, and then take each station by itself with a secret chance."""
        self.spend_until(self.steps + 1)
        return [station for station, chance in zip(live, noise.uniform(len(live)), strict=True) if chance <= self._rate]
