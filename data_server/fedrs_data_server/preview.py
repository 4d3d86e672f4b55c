"""A picture of some scenes beside what a station receives of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedrs_common import outputs
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.imagery import patches
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.patches import SceneCodec
from fedrs_common.process.logs import printable
from fedrs_common.tensors import Array

_SIDE, _GAP, _CAPTION, _ACROSS = 224, 8, 30, 2


def draw(config: Config, items: Sequence[Item], count: int, out: Path) -> None:
    """The right half of each pair is decoded from the very message that the station gets."""
    scene_codec, chosen = SceneCodec.of(config), list(items[:: max(1, len(items) // count)][:count])
    scenes = list(scene_codec.scenes(Share(chosen), config.classes))
    if not scenes:
        raise InputError("None of those images can be read. The log names each and says why.")
    width, height = 2 * _SIDE + 4 * _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new("RGB", (width * min(_ACROSS, len(scenes)), height * -(-len(scenes) // _ACROSS) + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for place, scene in enumerate(scenes):
        item, left, top = chosen[scene.index], place % _ACROSS * width + _GAP, place // _ACROSS * height + _GAP
        whole = item.example(scene_codec.reader, config.classes)[0]
        halves = [
            (whole, f"{printable(item.class_name)[:18]}, {whole.nbytes / 1000:.0f} kB raw"),
            (
                patches.pasted(scene_codec.unpack(scene), scene_codec.size),
                f"as received, {scene.ByteSize() / 1000:.1f} kB",
            ),
        ]
        for offset, (pixels, caption) in zip((0, _SIDE + _GAP), halves, strict=True):
            sheet.paste(_picture(pixels, whole), (left + offset, top))
            pen.text((left + offset, top + _SIDE + 4), caption, "black", font)
    with outputs.replacing(out) as draft:
        sheet.save(draft, "PNG")


def _picture(pixels: Array, whole: Array) -> Image.Image:
    """The first three bands. Deep values are stretched, as most of their range is unused."""
    shown = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., [0, 0, 0]]
    if pixels.dtype != np.uint8:
        shown = (shown / max(float(np.quantile(whole[..., :3], 0.99)), 1) * 255).clip(0, 255).astype(np.uint8)
    return Image.fromarray(shown).resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
