"""Federated algorithms. A station returns named tensors, and the coordinator sees only their sum."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from fedrs_common.algorithms.base import Algorithm
from fedrs_common.algorithms.unloaded import Unloaded
from fedrs_common.complaints import explain
from fedrs_common.errors import InputError
from fedrs_common.plugins import Registry, is_withheld

__all__ = ["ALWAYS_PRIVATE", "BASELINES", "BUILT_IN", "SOLVED", "Algorithm", "create"]

_CLASSES = (
    *("FedAvg", "FedAvgM", "FedProx", "Scaffold", "FedNova", "FedDyn"),
    *("FedDC", "Moon", "FedDisco", "FedAdam", "FedDP", "Fed3R", "FedPer", "FedBN"),
)
BUILT_IN = {name.lower(): f"{__name__}.{name.lower()}:{name}" for name in _CLASSES}
SOLVED = "fed3r"
"""The default, and the one closed-form algorithm whose statistics can have noise."""
ALWAYS_PRIVATE = "feddp"
"""The others are under differential privacy only if a key of [privacy] asks for it."""
BASELINES = ("centralized", "local")
"""The ways to learn that the simulator runs by itself. They take FedAvg's settings, which are none."""
_REGISTRY = Registry("algorithm", {**BUILT_IN, **dict.fromkeys(BASELINES, BUILT_IN["fedavg"])})


def create(name: str, settings: Mapping[str, Any]) -> Algorithm:
    if is_withheld("algorithm", name):
        return Unloaded(name=name, settings=dict(settings))
    kind = _REGISTRY.load(name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise InputError(f"The algorithm {name!r} must be a subclass of fedrs.Algorithm.")
    if inspect.isabstract(kind):
        lacking = " and ".join(f"`{method}`" for method in sorted(kind.__abstractmethods__))
        raise InputError(f"The algorithm {name} lacks {lacking}. Write that, or derive it from fedrs.FedAvg.")
    try:
        # As JSON, since TOML has no tuple, set or enum either.
        return kind.model_validate_json(to_json(settings, serialize_unknown=True))
    except ValidationError as error:
        takes = ", ".join(kind.model_fields) or "none"
        raise InputError(f"{explain(error, kind, 'algorithm.')} The settings of {name} are: {takes}.") from None
