"""A run's config.toml, as releases 1 and 2 wrote it."""

import logging
import re
from pathlib import Path
from typing import Any

import tomli_w

from fedrs_common import algorithms, storage
from fedrs_common.algorithms.fed3r import Fed3R
from fedrs_common.config.layers import read_toml
from fedrs_common.names import class_key

log = logging.getLogger(__name__)

_LEFT_OUT: dict[str, dict[str, Any]] = {
    "data": {"task": "classify"},
    "stations": {"away_s": 0.0, "schedule": "rounds", "train_s": 0.0},
    "model": {"precision": "auto"},
    "training": {"lr_schedule": "constant"},
    "patches": {"mask": "auto"},
    "aggregation": {"rule": "mean"},
}
"""Release 2 left these keys out at their defaults, and release 1 lacked them."""
_LEFT_OUT_OF_FED3R = {"rounded": False, "balance": 0.0}
_GRADIENT_LIMIT = 10.0
"""Release 1 did not clip FedDC's gradients, and neither release SCAFFOLD's or FedDyn's."""


def spell_out(file: Path, began: int) -> dict[str, Any]:
    """Write down the defaults that the run has had, so that no later default can change it."""
    config = read_toml(file)
    for section, defaults in _LEFT_OUT.items():
        config[section] = defaults | config.get(section, {})
    if isinstance(algorithm_of(config), Fed3R):
        config["algorithm"] = _LEFT_OUT_OF_FED3R | config.get("algorithm", {})
    if config["training"]["algorithm"] in ("scaffold", "feddyn", "feddc"):
        config["training"].setdefault("max_grad_norm", _GRADIENT_LIMIT)
    _spell_aliases_as_their_classes(config["data"])
    if began == 1:
        _leave_release_1(config, file.parent)
    storage.write_text(file, tomli_w.dumps(config))
    return config


def algorithm_of(config: dict[str, Any]) -> algorithms.Algorithm:
    return algorithms.create(config["training"]["algorithm"], config.get("algorithm", {}))


def _spell_aliases_as_their_classes(data: dict[str, Any]) -> None:
    """An alias could lead to the class 1-1 as "11"."""

    def loosely(name: str) -> str:
        return re.sub("[-_]", "", class_key(name))

    classes = data.get("classes", [])
    for alias, name in data.get("aliases", {}).items():
        if class_key(name) not in map(class_key, classes):
            data["aliases"][alias] = next((own for own in classes if loosely(own) == loosely(name)), name)


def _leave_release_1(config: dict[str, Any], run: Path) -> None:
    """From here on the run follows today's rules, as every run does."""
    training, data = config["training"], config["data"]
    if training.get("algorithm") in ("fed3r", "centralized", "local"):
        training.pop("max_update_norm", None)  # It did nothing there, and is now refused.
    if data.get("test_fraction") and not data.get("test_path") and data.get("path") != "sample":
        log.warning(
            "The run in %s began under release 1, which held other images out. Any further score of it includes "
            "images that it has trained on. For a score to publish, begin a new run",
            run,
        )
