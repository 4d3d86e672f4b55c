"""Whether scenes suit the model `pixels` better than an encoder of photographs."""

from collections.abc import Sequence
from pathlib import Path

from fedrs_common.config.sections import Data
from fedrs_common.imagery.labels.chips import sources
from fedrs_common.imagery.labels.chips.scene import Scene
from fedrs_common.imagery.rasters import scenes

_COARSE_M = 4.9
"""From pixels of 5 m on, few things have a shape that an encoder would know."""
_AERIAL_M = 1.0
"""Under this, shapes tell more than any number of bands."""


def at_hand(data: Data) -> list[Scene]:
    """List the scenes on this machine without cutting them, or raise InputError."""
    root = next((Path(path) for path in (data.path, data.test_path) if path and Path(path).exists()), None)
    if root is None:
        return []
    listed = (
        sources.under(sources.layer(Path(data.labels), data), root, [])
        if data.labels
        else sources.with_masks(root, data, [])
    )
    return [source.scene for source in listed]


def suit_pixels(data: Data, found: Sequence[Scene]) -> bool:
    """Judge by the scenes, and by the config where there are none or it says what is taken of them."""
    ground = scenes.footprint([scene.files for scene in found])
    pixel_m = data.pixel_m or (ground and ground.pixel_m)
    bands, is_deep = data.channels, data.scale is not None
    if found and not (data.bands or data.band_count):
        bands, is_deep = data.periods * found[0].band_count, found[0].pixel_bytes > found[0].band_count
    # A fourth band of eight bits is a camera's near infrared, or a mask.
    is_multispectral = bands > 4 or (bands == 4 and is_deep)
    return is_multispectral if pixel_m is None else pixel_m >= (_AERIAL_M if is_multispectral else _COARSE_M)
