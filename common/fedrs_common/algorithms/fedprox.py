"""FedProx. Li et al., "Federated Optimization in Heterogeneous Networks", 2020."""

from typing import Annotated

from pydantic import NonNegativeFloat

from fedrs_common.algorithms.base import Fit, Memory, Site, State
from fedrs_common.algorithms.fedavg import FedAvg
from fedrs_common.limits import LARGEST_FLOAT32, at_most


class FedProx(FedAvg):
    """FedAvg, with each station held near the global model by a loss of mu/2 times the squared distance."""

    mu: Annotated[NonNegativeFloat, at_most(LARGEST_FLOAT32)] = 0.01

    def train(self, state: State, memory: Memory, site: Site) -> Fit:
        return site.fit(state.weights, prox=self.mu)
