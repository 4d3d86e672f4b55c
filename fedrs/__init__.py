"""Federated learning for remote-sensing imagery.

The names in `__all__` are the public Python API. Each is imported on first use, so that `fedrs --help`
does not wait for PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedrs.api import Result, make_map, simulate
    from fedrs.areas.assessment import assess
    from fedrs.areas.changes import change
    from fedrs.areas.sampling import sample
    from fedrs.predict.classifier import load_model
    from fedrs.reviewing.reviews import review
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
    "assess",
    "change",
    "load_model",
    "make_map",
    "review",
    "sample",
    "simulate",
]

_NAMES_IN = {
    "fedrs.api": ("Result", "make_map", "simulate"),
    "fedrs.areas.assessment": ("assess",),
    "fedrs.areas.changes": ("change",),
    "fedrs.areas.sampling": ("sample",),
    "fedrs.predict.classifier": ("load_model",),
    "fedrs.reviewing.reviews": ("review",),
    "fedrs_common.algorithms.base": ("Algorithm", "Fit", "Memory", "Sender", "Site", "State", "Summand", "TensorNames"),
    "fedrs_common.algorithms.fedavg": ("FedAvg",),
    "fedrs_common.config": ("Config",),
    "fedrs_common.errors": ("FedrsError", "ImpossibleError", "InputError"),
    "fedrs_common.models.blueprint": ("Blueprint",),
    "fedrs_common.tensors": ("Tensors",),
    "fedrs_server.aggregation.rules.base": ("Aggregator",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_IN.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'fedrs' has no attribute {name!r}")
