"""FedDisco. Ye et al., "Federated Learning with Discrepancy-Aware Collaboration", 2023."""

from typing import ClassVar

import numpy as np
from pydantic import NonNegativeFloat

from fedrs_common.algorithms.base import Algorithm, Memory, Sender, Site, State, Summand
from fedrs_common.errors import ImpossibleError


class FedDisco(Algorithm):
    """Weigh a station up for its share of the images, and down for how far its classes are from even."""

    weight_range: ClassVar[tuple[float, float]] = (0.0, np.inf)

    a: NonNegativeFloat = 0.5
    b: float = 0.1

    def under_masks(self) -> Algorithm:
        return _ForSecureSum(a=self.a, b=self.b)

    def survey(self, site: Site) -> Summand:
        return Summand(counts={"images": site.size}, statistics={"discrepancy": _discrepancy(site)})

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        cohort = site.surveyed
        summed = float(cohort.statistics["discrepancy"])
        skew = _discrepancy(site) / summed if summed else 0.0
        share = site.size / max(cohort.counts["images"], 1)
        weight = float(np.clip(share - self.a * skew + self.b, *self.weight_range))
        return Summand(changes={"delta": site.fit(state.weights).delta * weight}, statistics={"weight": weight})

    def weight(self, sent: Summand) -> float:
        return float(sent.statistics["weight"])

    def require_possible_survey(self, sent: Summand, sender: Sender) -> None:
        sender.require_images(sent.counts["images"], "its survey")
        _require_within(sent, "discrepancy", sender.stations * np.log(len(sender.task.classes)))

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        _require_within(sent, "weight", sender.stations * float(np.clip(1 + self.b, *self.weight_range)))

    def update(self, state: State, total: Summand) -> State:
        weight = float(total.statistics["weight"])
        return state.moved(total.changes["delta"] / weight) if weight else state


class _ForSecureSum(FedDisco):
    """FedDisco with bounded weights, as a false survey could otherwise weigh all stations but one down to nothing."""

    weight_range = (0.05, 0.5)


def _require_within(sent: Summand, name: str, most: float) -> None:
    if not -1e-6 <= (value := float(sent.statistics[name])) <= most + 1e-6:
        raise ImpossibleError(f"its {name} is {value:.4g}, and can only be from 0 to {most:.4g}")


def _discrepancy(site: Site) -> float:
    """The Kullback-Leibler divergence of the station's labels from the uniform distribution."""
    counts = site.class_counts
    held = counts[counts > 0]
    return float(np.sum(held / counts.sum() * np.log(held * len(counts) / counts.sum())))
