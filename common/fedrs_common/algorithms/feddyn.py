"""FedDyn. Acar et al., "Federated Learning Based on Dynamic Regularization", 2021."""

from typing import Annotated, ClassVar

from pydantic import PositiveFloat

from fedrs_common.algorithms.base import Algorithm, Memory, Sender, Site, State, Summand, accumulated, recalled
from fedrs_common.limits import LARGEST_FLOAT32, at_most
from fedrs_common.tensors import Tensors


class FedDyn(Algorithm):
    """Each station's loss gains a term that, in the limit, moves its optimum onto the federation's.

    A station's drift is the sum of its counted changes, and the coordinator keeps the mean over all stations.
    """

    station_means: ClassVar[tuple[str, ...]] = ("drift",)

    alpha: Annotated[PositiveFloat, at_most(LARGEST_FLOAT32)] = 0.01

    def start(self, weights: Tensors, stations: int) -> State:
        return State(weights, stations, private={"drift": weights.zeros()})

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        fit = site.fit(state.weights, prox=self.alpha, shift=self.alpha * recalled(memory, "delta", state))
        return Summand(changes={"delta": fit.delta}, counts={"stations": 1})

    def weight(self, sent: Summand) -> float:
        return 1.0

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        sender.require_stations(sent.counts["stations"])

    def remember(self, state: State, memory: Memory, sent: Summand) -> Memory:
        return accumulated(memory, sent, "delta")

    def update(self, state: State, total: Summand) -> State:
        delta = total.changes["delta"]
        drift = state.private["drift"] + delta / state.stations
        return state.moved(delta / total.counts["stations"] + drift, private={"drift": drift})
