"""SCAFFOLD, with option II. Karimireddy et al., "Stochastic Controlled Averaging for Federated Learning", 2020."""

from fedrs_common.algorithms.base import Algorithm, Fit, Memory, Site, State, Summand, accumulated, recalled
from fedrs_common.tensors import Tensors


class Scaffold(Algorithm):
    """Correct each local gradient by the federation's control variate less the station's own."""

    counts_steps = True
    station_means = ("control",)
    self_correcting = ("control",)

    def start(self, weights: Tensors, stations: int) -> State:
        return State(weights, stations, shared={"control": weights.zeros()})

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        fit = site.fit(state.weights, shift=correction(state, memory))
        changes = {"delta": fit.delta, "control": control_change(state, fit, site.lr)}
        return Summand(changes, counts={"stations": 1})

    def remember(self, state: State, memory: Memory, sent: Summand) -> Memory:
        return accumulated(memory, sent, "control")

    def update(self, state: State, total: Summand) -> State:
        return state.moved(total.changes["delta"] / total.counts["stations"], shared=next_control(state, total))


def correction(state: State, memory: Memory) -> Tensors:
    return state.shared["control"] - recalled(memory, "control", state)


def control_change(state: State, fit: Fit, lr: float) -> Tensors:
    """What makes the station's variate the mean gradient of its last training."""
    return -state.shared["control"] - fit.delta / (lr * fit.steps)


def next_control(state: State, total: Summand) -> dict[str, Tensors]:
    return {"control": state.shared["control"] + total.changes["control"] / state.stations}
