"""Tensors on disk: a safetensors file with a versioned JSON header and a hash of its contents."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fedrs_common import storage
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.tensors import Arrays, Tensors, sha256


class DamagedFileError(InputError):
    """The file is cut short, or its tensors are not the ones that were written."""


def write(path: Path, version: int, tensors: Arrays, header: Mapping[str, Any]) -> str:
    """Write the file atomically, and return the hash of its tensors."""
    digest = sha256(tensors)
    metadata = {"fedrs": json.dumps({"format": version, "sha256": digest, **header})}
    with storage.replacing(path) as draft:
        try:
            save_file({name: np.asarray(array, order="C") for name, array in tensors.items()}, draft, metadata)
        except SafetensorError as error:
            raise FedrsError(
                f"Cannot write {path}: {error}. Make room on the disk, and run the same command to resume."
            ) from error
    return digest


def read(path: Path, version: int) -> tuple[Tensors, dict[str, Any]]:
    try:
        with safe_open(path, framework="np") as file:
            header = json.loads((file.metadata() or {}).get("fedrs", "null"))
            header = storage.versioned(header, version, path)
            tensors = Tensors({name: file.get_tensor(name) for name in file.offset_keys()})
    except (SafetensorError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged: {error}.") from error
    if sha256(tensors) != header.pop("sha256", None):
        raise DamagedFileError(f"{path} is damaged: its tensors do not match their hash.")
    return tensors, header
