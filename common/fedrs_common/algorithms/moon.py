"""MOON. Li, He and Song, "Model-Contrastive Federated Learning", 2021."""

from typing import TYPE_CHECKING

from pydantic import NonNegativeFloat, PositiveFloat

from fedrs_common.algorithms.base import Fit, Memory, Settings, Site, State, Summand
from fedrs_common.algorithms.fedavg import FedAvg, mean_change

if TYPE_CHECKING:
    from torch import Tensor


class Moon(FedAvg):
    """Draw a station's features towards the global model's, and away from those of its last local model."""

    mu: NonNegativeFloat = 0.1
    temperature: PositiveFloat = 0.5

    def check(self, config: Settings) -> None:
        if config.model.head_only and config.head == "linear":
            raise ValueError("moon shapes features, which a linear head on a frozen backbone cannot. Use fedavg")

    def train(self, state: State, memory: Memory, site: Site) -> Fit:
        if "local" not in memory:  # With no earlier model to move away from, the term would be a constant.
            return site.fit(state.weights)
        current, previous = site.embedder(state.weights), site.embedder(memory["local"])
        return site.fit(state.weights, extra_loss=lambda x, features: self.contrast(features, current(x), previous(x)))

    def contrast(self, features: "Tensor", towards: "Tensor", away: "Tensor") -> "Tensor":
        from torch.nn.functional import cosine_similarity, softplus  # Checking a config must not import torch.

        margin = cosine_similarity(features, away) - cosine_similarity(features, towards)
        return self.mu * softplus(margin / self.temperature).mean()

    def remember(self, state: State, memory: Memory, sent: Summand) -> Memory:
        return {"local": state.weights + mean_change(sent)}
