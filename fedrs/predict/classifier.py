"""A saved model as a PyTorch module that needs no config."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fedrs_common.errors import InputError
from fedrs_common.imagery import patches
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.imagery.sensor import Sensor
from fedrs_common.models import network
from fedrs_common.models.blueprint import Blueprint
from fedrs_common.models.registry import PATCH
from fedrs_common.tensors import Array, Arrays
from fedrs_common.training import model_file
from fedrs_common.training.model_file import Labelling


class Classifier(nn.Module):
    """From images of shape (batch, bands, size, size), with values from 0 to 1, to a logit for each class.

    A model of `segment` gives those for each pixel, as (batch, classes, size, size).
    Normalisation is inside, and so is the one fixed mask of a model that was trained on masked patches.
    """

    mean: Tensor
    std: Tensor
    positions: Tensor | None

    def __init__(
        self,
        blueprint: Blueprint,
        scene_codec: SceneCodec,
        positions: list[int] | None,
        tensors: Arrays,
        footprint: Footprint | None = None,
        labelling: Labelling | None = None,
    ) -> None:
        super().__init__()
        self.classes = list(blueprint.classes)
        self.task, self.task_name = blueprint.task, blueprint.task_name or "classify"
        self.image_size = blueprint.image_size
        self.bands = blueprint.bands
        self.scene_codec = scene_codec
        self.footprint = footprint
        self.labelling = labelling = labelling or Labelling()
        self.chip_size = labelling.chip_size
        """The side of a training image in its scene's own pixels, if it was cut from one."""
        self.colours = {name: code for name, code in labelling.legend.items() if isinstance(code, str)}
        self.network = network.restored(network.new_backbone(blueprint), blueprint, tensors)
        self.register_buffer("mean", torch.tensor(blueprint.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(blueprint.std).view(-1, 1, 1))
        self.register_buffer("positions", None if positions is None else torch.tensor(positions))

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        if self.positions is None:
            return self.network.classify(self.network.embed(images))
        side = self.image_size // PATCH
        grid = images.reshape(-1, self.bands, side, PATCH, side, PATCH).transpose(3, 4)
        visible = grid.reshape(-1, self.bands, side * side, PATCH, PATCH).index_select(2, self.positions)
        scores: Tensor = self.network.head(self.network.backbone(visible.flatten(2, 3), self.positions))
        return scores

    def read_as(self, own: Sensor) -> None:
        """From here on, read files that are not like the training images."""
        self.scene_codec = replace(self.scene_codec, reader=replace(self.scene_codec.reader, own=own))

    def read(self, path: str | os.PathLike[str], *later_bands: str | os.PathLike[str]) -> Tensor:
        """Read one image as the stations read theirs. Stack several to make a batch."""
        return self.prepare(self.scene_codec.reader.read(*map(Path, (path, *later_bands))))

    def prepare(self, pixels: Array) -> Tensor:
        """A model that learnt from lossy patches is given them with the same loss."""
        if self.scene_codec.quality is not None:
            positions = None if self.positions is None else self.positions.cpu().numpy()
            pixels = patches.pasted(self.scene_codec.unpack(self.scene_codec.pack(pixels, positions)), self.image_size)
        return torch.from_numpy(pixels.astype(np.float32) / np.iinfo(pixels.dtype).max).permute(2, 0, 1)

    @torch.inference_mode()
    def logits(self, images: list[Tensor]) -> Tensor:
        scores: Tensor = self(torch.stack(images).to(self.mean.device))
        return scores

    def classify(self, images: list[Tensor]) -> tuple[Array, Array]:
        """Return each image's class index, and the probability of that class."""
        index, confidence = self.task.decide(self.logits(images))
        return index.cpu().numpy(), confidence.cpu().numpy()


def load_model(path: str | os.PathLike[str]) -> Classifier:
    """Load a model.safetensors, or the one in a run folder or a station's state folder, ready to predict."""
    file = model_file.at(Path(path))
    if not file.is_file():
        raise InputError(f"There is no model at {file}. Name a run folder, or its model.safetensors.")
    return Classifier(*model_file.read(file)).eval()
