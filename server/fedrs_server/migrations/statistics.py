"""The statistics of a solved head, which releases 1 and 2 kept in two ways."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fedrs_common import tensor_file
from fedrs_common.algorithms.base import Algorithm, State
from fedrs_common.algorithms.fed3r import Fed3R
from fedrs_common.facts import Facts
from fedrs_common.tensors import Tensors, prefixed, under, unflatten
from fedrs_server.migrations.checkpoints import Newest

_FORMAT = 1
_CARRIED = "carried"


def gather(state: Path, facts: Facts, config: dict[str, Any], algorithm: Algorithm, newest: Newest | None) -> None:
    """A standing federation had a file for each contribution, which said whose it was.

    Any other run had its sum in the algorithm's own state. That of a plug-in cannot be read, and is carried as it is.
    """
    folder, table = state / "contributions", facts.table("contributions", dict)
    if config["stations"]["schedule"] == "standing":
        is_sum = config["privacy"]["secure_aggregation"]
        for file in folder.glob("*.safetensors"):
            said = tensor_file.read(file, _FORMAT)[1]
            row = {"stations": said["stations"], "classes": said["classes"], "digest": said["holdings"]}
            row["declared"] = _declared(said, newest)
            table.put(row | {"file": file.name, "is_sum": is_sum}, said["stations"][0])
    elif newest and algorithm.closed_form:
        own, sums = under("private", newest.tensors), under("private/sums", newest.tensors)
        total = prefixed("statistic", sums) if isinstance(algorithm, Fed3R) else prefixed(_CARRIED, own)
        tensor_file.write(file := folder / "sum.safetensors", _FORMAT, total, {})
        stations = sorted(map(int, newest.progress["last_counted"]))
        row = {"stations": stations, "classes": config["data"]["classes"]}
        table.put(row | {"file": file.name, "is_sum": True}, stations[0])


def _declared(said: dict[str, Any], newest: Newest | None) -> list[Any] | None:
    """Return what a contribution's station had declared, if the checkpoint still has it."""
    profile: list[Any] = newest.progress["profiles"].get(str(said["stations"][0]), []) if newest else []
    if not profile:
        return None
    class_counts, digest = profile[3:5]
    return profile if digest == said["holdings"] and len(class_counts) == len(said["classes"]) else None


def with_carried_state(start: State, total: Tensors) -> tuple[State, Tensors]:
    """Give a plug-in back the state that it had, to which it adds the total of the stations that came since."""
    if not (carried := under(_CARRIED, total)):
        return start, total
    since = Tensors({name: array for name, array in total.items() if not name.startswith(f"{_CARRIED}/")})
    return replace(start, private=unflatten(carried)), since
