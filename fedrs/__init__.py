"""Federated learning for remote-sensing imagery.

The names in `__all__` are the public Python API. Each is imported on first use, so that `fedrs --help`
does not wait for PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrs.api import Result, simulate
    from fedrs.predict.classifier import load_model
    from fedrs_common.algorithms.base import Algorithm, Fit, Memory, Sender, Site, State, Summand, TensorNames
    from fedrs_common.algorithms.fedavg import FedAvg
    from fedrs_common.config import Config
    from fedrs_common.errors import FedrsError, ImpossibleError, InputError
    from fedrs_common.models.blueprint import Blueprint
    from fedrs_common.tensors import Tensors
    from fedrs_server.aggregation.rules.base import Aggregator

__all__ = [
    "Aggregator",
    "Algorithm",
    "Blueprint",
    "Config",
    "FedAvg",
    "FedrsError",
    "Fit",
    "ImpossibleError",
    "InputError",
    "Memory",
    "Result",
    "Sender",
    "Site",
    "State",
    "Summand",
    "TensorNames",
    "Tensors",
    "load_model",
    "simulate",
]

# The lightest come first.
_MODULES = (
    "fedrs_common.errors",
    "fedrs_common.algorithms.base",
    "fedrs_common.algorithms.fedavg",
    "fedrs_common.models.blueprint",
    "fedrs_common.config",
    "fedrs_server.aggregation.rules.base",
    "fedrs.predict.classifier",
    "fedrs.api",
)


def __getattr__(name: str) -> Any:
    for module in map(importlib.import_module, _MODULES if name in __all__ else ()):
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'fedrs' has no attribute {name!r}")
