"""FedAdam. Reddi et al., "Adaptive Federated Optimization", 2021."""

from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from fedrs_common.algorithms.base import State, Summand
from fedrs_common.algorithms.fedavg import FedAvg, mean_change
from fedrs_common.limits import at_most
from fedrs_common.tensors import Tensors


class FedAdam(FedAvg):
    """The coordinator takes an Adam step, without bias correction, along the stations' mean change."""

    server_lr: PositiveFloat = 0.01
    beta1: float = Field(default=0.9, ge=0, lt=1)
    beta2: float = Field(default=0.99, ge=0, lt=1)
    tau: Annotated[PositiveFloat, at_most(1.8e19)] = 0.001  # Its square is kept as float32.

    def start(self, weights: Tensors, stations: int) -> State:
        return State(weights, stations, private={"m": weights.zeros(), "v": weights.zeros() + self.tau**2})

    def update(self, state: State, total: Summand) -> State:
        change = mean_change(total)
        m = self.beta1 * state.private["m"] + (1 - self.beta1) * change
        v = self.beta2 * state.private["v"] + (1 - self.beta2) * change * change
        return state.moved(self.server_lr * m / (v.map(np.sqrt) + self.tau), private={"m": m, "v": v})
