"""FedPer. Arivazhagan et al., "Federated Learning with Personalization Layers", 2019."""

from fedrs_common.algorithms.base import Settings, TensorNames
from fedrs_common.algorithms.fedavg import FedAvg


class FedPer(FedAvg):
    """Average the backbone, and let each station keep its own head."""

    def check(self, config: Settings) -> None:
        if config.model.head_only:
            raise ValueError("fedper shares only the backbone, and this one is frozen. Train it, or use fedavg")

    def personal(self, names: TensorNames) -> frozenset[str]:
        return names.head
