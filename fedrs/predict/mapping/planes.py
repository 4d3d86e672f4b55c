"""What a model says of a part of a scene: each class's probabilities, and perhaps where it is unfamiliar."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedrs.predict.classifier import Classifier
from fedrs_common.solve.familiarity import Familiarity
from fedrs_common.tensors import Array


@dataclass(frozen=True)
class Planes:
    """With a `familiarity`, a last plane is 1 where the ground is unfamiliar, and 0 elsewhere."""

    model: Classifier
    familiarity: Familiarity | None

    def __len__(self) -> int:
        return len(self.model.classes) + bool(self.familiarity)

    def of_images(self, images: list[Tensor]) -> Tensor:
        """Return the planes along the second axis. Those of a model of whole images are single numbers."""
        if not self.familiarity:
            return self.model.task.probabilities(self.model.logits(images)).float().cpu()
        features, logits = self.model.examine(images)
        excess = torch.from_numpy(self.familiarity.excess(features))[:, None]
        if self.model.task.per_pixel:
            excess = functional.interpolate(excess, logits.shape[2:], mode="bilinear")
        return torch.cat([self.model.task.probabilities(logits).float().cpu(), excess > 0], dim=1)

    def of_pixels(self, bands: Array) -> Array:
        """For the model `pixels`, return the planes without the rim of its reach."""
        probabilities = self.model.of_each_pixel(bands)
        if not (self.familiarity and self.model.pixel_features):
            return probabilities
        excess = np.concatenate(list(map(self.familiarity.excess, self.model.pixel_features.in_parts(bands))))
        return np.concatenate([probabilities, excess.reshape(1, *probabilities.shape[1:]) > 0])
