"""personal.safetensors: what the stations of a simulation have kept to themselves, beside the model that they share."""

from collections.abc import Sequence
from pathlib import Path

from fedrs_common import tensor_file
from fedrs_common.tensors import Arrays, Tensors, flatten, under

FORMAT = 1


def write(path: Path, by_station: Sequence[Arrays], weights_sha256: str) -> None:
    tensors = flatten({str(station): own for station, own in enumerate(by_station)})
    tensor_file.write(path, FORMAT, tensors, {"stations": len(by_station), "weights_sha256": weights_sha256})


def read(path: Path, weights_sha256: str) -> list[Tensors]:
    """By station, and empty for one that was never counted. There are none if they go with another model."""
    tensors, stored = tensor_file.read(path, FORMAT)
    if stored["weights_sha256"] != weights_sha256:
        return []
    return [under(str(station), tensors) for station in range(stored["stations"])]
