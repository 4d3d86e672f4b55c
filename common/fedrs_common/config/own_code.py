"""The keys of a config that can name code of the user's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedrs_common import plugins
from fedrs_common.config.schema import Config

KEYS = {"algorithm": ("training", "algorithm"), "model": ("model", "name"), "rule": ("aggregation", "rule")}


def admit(settings: Mapping[str, Any], *folders: Path) -> None:
    """Let the code that the operator's own settings name be imported. Never pass a plan, a run folder or a model."""
    for noun, (section, key) in KEYS.items():
        name = settings[section].get(key) if isinstance(settings.get(section), Mapping) else None
        if isinstance(name, str):
            if plugins.is_reference(name):
                plugins.admit(name, *folders)
            plugins.require_given(noun, name)


def for_stations(config: Config) -> dict[str, str]:
    """What a station needs of it, by noun."""
    names = {"algorithm": config.training.algorithm, "model": config.model.name}
    return {noun: name for noun, name in names.items() if plugins.is_own(name)}
