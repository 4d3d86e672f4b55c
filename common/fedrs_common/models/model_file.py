"""model.safetensors: a whole model, with what is needed to feed it."""

from pathlib import Path

from fedrs_common import tensor_file
from fedrs_common.imagery.patches import Masking
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.tensors import Arrays

FORMAT = 1


def write(path: Path, blueprint: Blueprint, masking: Masking, tensors: Arrays) -> str:
    """Write the model, and return the hash of its tensors."""
    patches = {
        "mask_ratio": masking.ratio,
        "jpeg_quality": masking.jpeg_quality,
        # A head trained on masked features needs masked features to predict, so one mask is fixed for that.
        "positions": masking.positions(b"prediction").tolist() if masking.ratio > 0 else None,
    }
    header = {"blueprint": blueprint.model_dump(mode="json"), "patches": patches}
    return tensor_file.write(path, FORMAT, tensors, header)
