"""FedAvgM. Hsu, Qi and Brown, "Measuring the Effects of Non-Identical Data Distribution", 2019."""

from pydantic import Field, PositiveFloat

from fedrs_common.algorithms.base import State, Summand
from fedrs_common.algorithms.fedavg import FedAvg, mean_change
from fedrs_common.tensors import Tensors


class FedAvgM(FedAvg):
    """FedAvg with momentum on the coordinator.

    The velocity is a moving average, as in FedRS-Bench. `server_lr` = 1 / (1 - beta) gives the original form.
    """

    beta: float = Field(default=0.5, ge=0, lt=1)
    server_lr: PositiveFloat = 1.0

    def start(self, weights: Tensors, stations: int) -> State:
        return State(weights, stations, private={"velocity": weights.zeros()})

    def update(self, state: State, total: Summand) -> State:
        velocity = self.beta * state.private["velocity"] + (1 - self.beta) * mean_change(total)
        return state.moved(self.server_lr * velocity, private={"velocity": velocity})
