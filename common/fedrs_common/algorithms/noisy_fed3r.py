"""Fed3R on statistics that have noise. A station sends the batches that its budget has paid for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedrs_common.algorithms.base import Algorithm, Memory, Sender, Site, State, Summand
from fedrs_common.algorithms.fed3r import Fed3R, arrays_of
from fedrs_common.errors import ImpossibleError
from fedrs_common.solve import familiarity, noisy
from fedrs_common.solve.noisy import NoisyStatistics, coarse, shared, sums
from fedrs_common.solve.noisy.statistics import CLASS_AXES
from fedrs_common.tensors import Array, Tensors


class NoisyFed3R(Fed3R):
    """No site can add the noise, so `contribute` and `survey` show only the layout of what a station releases."""

    class_axes = CLASS_AXES

    def under_masks(self) -> Algorithm:
        return _WithSharedNoise(**self.model_dump())

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        return Summand(statistics=NoisyStatistics.of_nothing(*_shape(site)).to_arrays())

    def pack(self, summand: Summand, surveyed: Summand) -> Summand:
        return Summand(packed=_statistics(summand).packed())

    def unpack(self, sent: Summand) -> Summand:
        return Summand(statistics=NoisyStatistics.unpacked(sent.packed).to_arrays())

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        found = _statistics(sent)
        if min(found.variances.min(), found.scatter_variance, found.scatter_weight) < 0:
            raise ImpossibleError("its statistics have a negative variance")
        weights = np.append(found.weights, found.scatter_weight)
        if weights[np.append(found.variances, found.scatter_variance) == 0].any():
            raise ImpossibleError("its statistics say that they have no noise")

    def joined(self, parts: Sequence[tuple[Array, Summand]]) -> Summand:
        return Summand(statistics=coarse.joined([(firsts, _statistics(part)) for firsts, part in parts]).to_arrays())

    def update(self, state: State, total: Summand) -> State:
        head = noisy.solve(_statistics(total), state.weights["head.bias"].shape, ridge=self.ridge, balance=self.balance)
        weights = Tensors({"head.weight": head.weight, "head.bias": head.bias})
        private = {"solved": Tensors(ridge=np.array(head.ridge)), familiarity.PREFIX: Tensors(head.familiarity)}
        return replace(state, weights=weights, private=private)

    def describe(self, state: State) -> dict[str, float]:
        return {"ridge": state.private["solved"]["ridge"].item()}


class _WithSharedNoise(NoisyFed3R):
    """A cohort's survey gives its stations the same bearings, so that their batches add up to one."""

    def survey(self, site: Site) -> Summand:
        return Summand(statistics=sums.survey(tuple, _shape(site)[1], 1.0, _no_noise))

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        (targets, width), share = _shape(site), 0.5
        bearings = sums.Bearings(np.zeros(width), 1.0, 1.0)
        blank = sums.batch(tuple, targets, bearings, share, _no_noise, about_means=False)
        return Summand(packed=shared.packed(blank))

    def pack(self, summand: Summand, surveyed: Summand) -> Summand:
        return summand

    def unpack(self, sent: Summand) -> Summand:
        return Summand(statistics=NoisyStatistics.of_batch(shared.unpacked(sent.packed)).to_arrays())


def _shape(site: Site) -> tuple[int, int]:
    """Return the number of targets, and that of features."""
    rows, targets = next(site.regression())
    return sums.columns(targets).shape[1], rows.shape[1]


def _no_noise(values: Array, share: float) -> tuple[Array, float]:
    return values, 1.0


def _statistics(summand: Summand) -> NoisyStatistics:
    return NoisyStatistics.from_arrays(arrays_of(summand))
