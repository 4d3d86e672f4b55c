"""SCAFFOLD, with option II. Karimireddy et al., "Stochastic Controlled Averaging for Federated Learning", 2020."""

from fedrs_common.algorithms.base import Algorithm, Fit, Memory, Sender, Site, State, Summand, accumulated, recalled
from fedrs_common.errors import ImpossibleError
from fedrs_common.tensors import Tensors, norm


class Scaffold(Algorithm):
    """Correct each local gradient by the federation's control variate less the station's own.

    A variate is the sum of a round's gradients, and a correction is spread over the station's steps. The paper has
    means, which is the same where all stations take as many steps. Where they do not, a mean carries the largest
    station many times as far along the others' old gradients as they went themselves.
    """

    counts_steps = True
    station_means = ("control",)
    self_correcting = ("control",)
    gradient_limit = 10.0  # A corrected loss has no floor, so one steep batch can send a station off for good.

    def start(self, weights: Tensors, stations: int) -> State:
        return State(weights, stations, shared={"control": weights.zeros()})

    def contribute(self, state: State, memory: Memory, site: Site) -> Summand:
        fit = site.fit(state.weights, shift=correction(state, memory, site))
        changes = {"delta": fit.delta, "control": control_change(state, fit, site.lr)}
        return Summand(changes, counts={"stations": 1})

    def weight(self, sent: Summand) -> float:
        return 1.0

    def require_possible(self, sent: Summand, sender: Sender) -> None:
        require_control(sent, sender)

    def remember(self, state: State, memory: Memory, sent: Summand) -> Memory:
        return accumulated(memory, sent, "control")

    def update(self, state: State, total: Summand) -> State:
        return state.moved(total.changes["delta"] / total.counts["stations"], shared=next_control(state, total))


def correction(state: State, memory: Memory, site: Site) -> Tensors:
    return (state.shared["control"] - recalled(memory, "control", state)) / site.steps


def control_change(state: State, fit: Fit, lr: float) -> Tensors:
    """Return what makes the station's variate the sum of the gradients of its last training."""
    return -state.shared["control"] - fit.delta / lr


def require_control(sent: Summand, sender: Sender) -> None:
    """A control follows from its station's change, and so can be no longer than its two terms together."""
    sender.require_stations(sent.counts["stations"])
    if sender.state is None:
        return
    gradients = norm(sent.changes["delta"]) / sender.lr
    length, longest = norm(sent.changes["control"]), norm(sender.state.shared["control"]) + gradients
    if length > 2 * sender.slack * longest:
        raise ImpossibleError(f"its control has a length of {length:.3g}, and its change allows {longest:.3g}")


def next_control(state: State, total: Summand) -> dict[str, Tensors]:
    return {"control": state.shared["control"] + total.changes["control"] / state.stations}
