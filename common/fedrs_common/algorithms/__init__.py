"""Federated algorithms. A station returns named tensors, and the coordinator sees only their sum."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from fedrs_common.algorithms.base import Algorithm
from fedrs_common.complaints import explain
from fedrs_common.errors import InputError
from fedrs_common.plugins import Registry

__all__ = ["ALWAYS_PRIVATE", "BASELINES", "BUILT_IN", "Algorithm", "create"]

_CLASSES = (
    *("FedAvg", "FedAvgM", "FedProx", "Scaffold", "FedNova", "FedDyn"),
    *("FedDC", "Moon", "FedDisco", "FedAdam", "FedDP", "Fed3R"),
)
BUILT_IN = {name.lower(): f"{__name__}.{name.lower()}:{name}" for name in _CLASSES}
ALWAYS_PRIVATE = "feddp"
"""The others are under differential privacy only if a key of [privacy] asks for it."""
BASELINES = ("centralized", "local")
"""Not federated: the simulator runs them by itself. They take FedAvg's settings, which are none."""
_REGISTRY = Registry("algorithm", {**BUILT_IN, **dict.fromkeys(BASELINES, BUILT_IN["fedavg"])})


def create(name: str, settings: Mapping[str, Any]) -> Algorithm:
    kind = _REGISTRY.load(name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise InputError(f"The entry point of the algorithm {name!r} must name a subclass of fedrs.Algorithm.")
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        takes = ", ".join(kind.model_fields) or "none"
        raise InputError(f"{explain(error, kind, 'algorithm.')} The settings of {name} are: {takes}.") from None
