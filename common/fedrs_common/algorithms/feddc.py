"""FedDC. Gao et al., "Federated Learning with Non-IID Data via Local Drift Decoupling and Correction", 2022."""

from dataclasses import replace

from fedrs_common.algorithms import scaffold
from fedrs_common.algorithms.base import Memory, Sender, Site, State, Summand, accumulated, recalled
from fedrs_common.algorithms.feddyn import FedDyn
from fedrs_common.tensors import Tensors


class FedDC(FedDyn):
    """FedDyn's drift penalty and SCAFFOLD's gradient correction together."""

    counts_steps = True
    station_means = ("control", "drift")
    self_correcting = ("control",)

    def start(self, weights: Tensors, stations: int) -> State:
        return replace(super().start(weights, stations), shared={"control": weights.zeros()})

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        pull = self.pull(site)
        shift = pull * recalled(memory, "delta", state) + scaffold.correction(state, memory, site)
        fit = site.fit(state.weights, prox=pull, shift=shift)
        changes = {"delta": fit.delta, "control": scaffold.control_change(state, fit, site.lr)}
        return Summand(changes, counts={"stations": 1})

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        scaffold.require_control(sent, sender)

    def remember(self, state: State, memory: Memory, sent: Summand) -> Memory:
        return accumulated(memory, sent, "delta", "control")

    def update(self, state: State, total: Summand) -> State:
        return replace(super().update(state, total), shared=scaffold.next_control(state, total))
