"""The colours of a class map, and its picture with a legend."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from fedrs_common.process.logs import printable
from fedrs_common.tensors import Array

Colour = tuple[int, ...]

_FIRST = ("#e3b341", "#1b7837", "#a6d96a", "#6e6e6e", "#9c4fa8", "#d8f0a0", "#b5651d", "#d7301f", "#41b6e6", "#1f4e9c")
_GOLDEN_RATIO = 0.618034
_MARGIN, _LINE, _LONGEST_NAME = 16, 24, 40


def colours(count: int) -> list[Colour]:
    """Ten that are easy to tell apart, and then hues spread by the golden ratio."""
    more = (colorsys.hsv_to_rgb(n * _GOLDEN_RATIO % 1, 0.45 + n % 2 * 0.4, 0.95 - n % 3 * 0.2) for n in range(count))
    return [*map(ImageColor.getrgb, _FIRST), *(tuple(round(255 * part) for part in rgb) for rgb in more)][:count]


def picture(classes: Array, names: Sequence[str], nodata: int) -> Image.Image:
    """The legend lists the classes that occur, with their share of the mapped area. Nodata is white."""
    palette = np.full((nodata + 1, 3), 255, np.uint8)
    palette[: len(names)] = colours(len(names))
    areas = np.bincount(classes[classes != nodata], minlength=len(names))
    labels = {
        index: f"{printable(name)[:_LONGEST_NAME]}  {areas[index] / areas.sum():.1%}"
        for index, name in enumerate(names)
        if areas[index]
    }
    font, left = ImageFont.load_default(15), classes.shape[1] + 2 * _MARGIN
    width = left + _LINE + round(max(map(font.getlength, labels.values()), default=0)) + _MARGIN
    image = Image.new("RGB", (width, max(classes.shape[0], _LINE * len(labels)) + 2 * _MARGIN), "white")
    image.paste(Image.fromarray(palette[classes]), (_MARGIN, _MARGIN))
    draw = ImageDraw.Draw(image)
    for row, (index, label) in enumerate(labels.items()):
        top = _MARGIN + row * _LINE
        draw.rectangle((left, top, left + 16, top + 16), tuple(palette[index].tolist()), outline="black")
        draw.text((left + _LINE, top), label, "black", font)
    return image
