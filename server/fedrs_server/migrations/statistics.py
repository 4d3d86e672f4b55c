"""The statistics of a solved head, which releases 1 and 2 kept in two ways."""

from pathlib import Path
from typing import Any

from fedrs_common import tensor_file
from fedrs_common.facts import Facts
from fedrs_common.tensors import prefixed, under
from fedrs_server.migrations.checkpoints import Newest

_FORMAT = 1


def gather(state: Path, facts: Facts, config: dict[str, Any], newest: Newest | None) -> None:
    """A standing federation had a file for each contribution, which said whose it was.

    Any other run had the sum in the algorithm's own state. Only fed3r's is known, so a plug-in's stations send again.
    """
    folder, table = state / "contributions", facts.table("contributions", dict)
    if config["stations"]["schedule"] == "standing":
        is_sum = config["privacy"]["secure_aggregation"]
        for file in folder.glob("*.safetensors"):
            said = tensor_file.read(file, _FORMAT)[1]
            row = {"stations": said["stations"], "classes": said["classes"], "digest": said["holdings"]}
            table.put(row | {"file": file.name, "is_sum": is_sum}, said["stations"][0])
    elif newest and config["training"]["algorithm"] == "fed3r" and (sums := under("private/sums", newest.tensors)):
        tensor_file.write(file := folder / "sum.safetensors", _FORMAT, prefixed("statistic", sums), {})
        stations = sorted(map(int, newest.progress["last_counted"]))
        row = {"stations": stations, "classes": config["data"]["classes"]}
        table.put(row | {"file": file.name, "is_sum": True}, stations[0])
