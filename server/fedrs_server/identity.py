"""Whether two configs describe the same run."""

from pathlib import Path
from typing import Any

from fedrs_common.config import SAMPLE, Config
from fedrs_common.models.registry import is_hub_name

_FREE_TO_CHANGE = (
    "network.",
    "training.rounds",
    "training.evaluate_every",
    "compression.history",
    "stations.wait_for",
    "stations.quorum",
    "stations.deadline_s",
    "stations.grace_s",
)
_PATHS = ("data.path", "data.test_path", "model.weights")


def differences(stored: Config, given: Config) -> list[str]:
    """Describe each change that would make `given` another run than `stored`."""
    before, after = flat(stored), flat(given)
    return [
        f"{key} was {before.get(key)!r} and is now {after.get(key)!r}"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key) and not _is_harmless(key, before.get(key), after.get(key), stored)
    ]


def _is_harmless(key: str, old: Any, new: Any, stored: Config) -> bool:
    if key == "stations.count":
        # Stations that bring their own images can be added. More shares would mean a different deal.
        return stored.data.path is None and new > old and not stored.private
    if key in _PATHS and old and new and SAMPLE not in (old, new):
        return not is_hub_name(old) and not Path(old).exists()  # It has been moved.
    if key == "data.aliases":  # A station that is added may bring names of its own.
        return bool(old.items() <= new.items())
    return key.startswith(_FREE_TO_CHANGE)


def flat(config: Config) -> dict[str, Any]:
    keyed = {}
    for section, content in config.model_dump().items():
        keys = content if isinstance(content, dict) else {"": content}
        keyed.update({f"{section}.{key}".rstrip("."): value for key, value in keys.items()})
    return keyed
