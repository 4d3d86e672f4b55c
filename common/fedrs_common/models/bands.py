"""An RGB encoder for images of more bands: it sees three, and statistics of all stand beside its features."""

import math

import torch
from torch import Tensor, nn

from fedrs_common.models.blueprint import Blueprint, Picture

ENCODER_PREFIX = "rgb."
"""Before the names of the encoder's own tensors."""

_PHOTOGRAPH_BRIGHTNESS = 0.4
_PERCENTILES = (0.1, 0.9)
_MOST_SAMPLED_A_SIDE = 64
_DARKEST = 1e-3
"""Added before a logarithm, which would else make much of the noise about zero."""
_TYPICAL = 0.1
_NODATA = 0.5 / 65535
"""Nodata is read as zero, and normalising it and back leaves less than this."""


def encoder_blueprint(blueprint: Blueprint, picture: Picture) -> Blueprint:
    mean, std = (tuple(values[place] for place in picture.places) for values in (blueprint.mean, blueprint.std))
    return blueprint.model_copy(update={"mean": mean, "std": std, "picture": None})


class WithAllBands(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, rgb: nn.Module, blueprint: Blueprint) -> None:
        super().__init__()
        self.rgb = rgb
        picture = blueprint.picture
        self._places = list(picture.places if picture else range(blueprint.bands))
        self._brightened = picture is not None and picture.brightened
        self.register_buffer("mean", torch.tensor(blueprint.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(blueprint.std).view(-1, 1, 1), persistent=False)

    def picture(self, pixels: Tensor) -> Tensor:
        """What the encoder is given of normalised pixels."""
        if not self._brightened:
            return pixels[:, self._places]
        mean, std = self.mean[self._places], self.std[self._places]
        return (brightened(pixels[:, self._places] * std + mean) - mean) / std

    def forward(self, pixels: Tensor, *positions: Tensor) -> Tensor:
        rows, columns = (math.ceil(side / _MOST_SAMPLED_A_SIDE) for side in pixels.shape[2:])
        sampled = pixels[:, :, ::rows, ::columns] * self.std + self.mean
        features = self.rgb(self.picture(pixels), *positions).float()
        return torch.cat([features, statistics(sampled), statistics(spectra(sampled))], dim=1)


def brightened(colours: Tensor) -> Tensor:
    """Expose each dark image as a camera would, with one gain for its three colours.

    A scale must hold clouds and the near infrared, so land lies in its lowest tenth, where an encoder of photographs
    sees little. A gain for each image needs no look at the stations' images, and the statistics keep what it hides.
    """
    has_data = colours.amax(dim=1, keepdim=True) > _NODATA
    values = 3 * has_data.sum(dim=(1, 2, 3), keepdim=True).clamp(min=1)
    brightness = colours.sum(dim=(1, 2, 3), keepdim=True) / values
    gain = _PHOTOGRAPH_BRIGHTNESS / brightness.clamp(_DARKEST, _PHOTOGRAPH_BRIGHTNESS)
    return (colours * gain).clamp(0, 1)


def spectra(values: Tensor) -> Tensor:
    """Every pixel at one brightness. Bands rise and fall together, so a ridge would else shrink their differences."""
    values = values * (values.amax(dim=1, keepdim=True) > _NODATA)
    return values * _TYPICAL / values.mean(dim=1, keepdim=True).clamp(min=_DARKEST)


def statistics(values: Tensor) -> Tensor:
    """Each band's mean, deviation and two percentiles, over the pixels that have data.

    They are logarithms, so that a linear head can form ratios of bands, of which spectral indices are made.
    """
    values = values.flatten(2).clamp(min=0)
    has_data = values.amax(dim=1, keepdim=True) > _NODATA
    count = has_data.sum(dim=2, keepdim=True).clamp(min=1)
    mean = values.sum(dim=2, keepdim=True) / count
    deviation = (((values - mean) * has_data).square().sum(dim=2, keepdim=True) / count).sqrt()
    # From the brightest down, so that nodata comes last.
    ranks = torch.cat([((count - 1) * (1 - share)).round().long() for share in _PERCENTILES], dim=2)
    percentiles = values.sort(dim=2, descending=True).values.gather(2, ranks.expand(-1, values.shape[1], -1))
    return ((torch.cat([mean, deviation, percentiles], dim=2) + _DARKEST) / _TYPICAL).log().flatten(1)
