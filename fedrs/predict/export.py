"""`fedrs export`: a model as ONNX."""

import contextlib
import importlib.util
import io
import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import torch

from fedrs.predict.classifier import Classifier
from fedrs_common import outputs
from fedrs_common.errors import FedrsError, InputError

FORMAT = 1


def write_onnx(model: Classifier, out: Path) -> None:
    """The graph is the module's `forward`, for any batch size. The metadata says how to read images for it."""
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError("Exporting needs the onnx extra. In fedrs's folder, run: pip install '.[onnx]'")
    outputs.require_free(out, ".onnx")
    example = torch.zeros(2, model.bands, model.image_size, model.image_size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                model,
                (example,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
            )
    except torch.onnx.OnnxExporterError as error:
        raise FedrsError(f"PyTorch cannot export this model: {str(error.__cause__ or error)[:300]}") from error
    if program is None:
        raise FedrsError("PyTorch's exporter gave no model.")
    described = {
        "format": FORMAT,
        "task": model.task_name,
        "classes": model.classes,
        **asdict(model.scene_codec.reader),
    }
    del described["own"]
    described |= model.footprint._asdict() if model.footprint else {}
    program.model.metadata_props["fedrs"] = json.dumps(described)
    with outputs.replacing(out) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
