"""FedBN. Li et al., "Federated Learning on Non-IID Features via Local Batch Normalization", 2021."""

from fedrs_common.algorithms.base import TensorNames
from fedrs_common.algorithms.fedavg import FedAvg
from fedrs_common.errors import InputError


class FedBN(FedAvg):
    """Average all but BatchNorm, whose scales, shifts and running statistics fit each station's own sensor."""

    def personal(self, names: TensorNames) -> frozenset[str]:
        if not names.batch_norm:
            raise InputError(
                "fedbn keeps BatchNorm layers on the stations, and this model trains none. "
                "Use one that does, such as model.name = 'resnet18', or use fedavg."
            )
        return names.batch_norm
