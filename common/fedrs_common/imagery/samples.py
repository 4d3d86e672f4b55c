"""Generated scenes, for trying fedrs without imagery. They are synthetic, and scores on them mean little."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageDraw

from fedrs_common import seeds
from fedrs_common.tensors import Array

PER_CLASS = 80
SIDE = 256
_Random: TypeAlias = np.random.Generator
_Colour: TypeAlias = tuple[int, int, int]
_Painter: TypeAlias = Callable[[ImageDraw.ImageDraw, _Random], None]


def _near(colour: _Colour, rng: _Random, spread: float = 12) -> tuple[int, ...]:
    return tuple(
        int(value) for value in np.clip(np.array(colour) + rng.normal(0, spread) + rng.normal(0, 4, 3), 0, 255)
    )


def _scattered(shape: str, count: int, sizes: tuple[int, int], *colours: _Colour) -> _Painter:
    def paint(draw: ImageDraw.ImageDraw, rng: _Random) -> None:
        palette = [_near(colour, rng) for colour in colours * 8]
        corners = rng.uniform(-10, SIDE, (count, 2))
        for index, box in enumerate(np.hstack([corners, corners + rng.uniform(*sizes, (count, 2))]).tolist()):
            getattr(draw, shape)(box, palette[index % len(palette)])

    return paint


def _winding(count: int, width: int, bend: float, colour: _Colour) -> _Painter:
    def paint(draw: ImageDraw.ImageDraw, rng: _Random) -> None:
        along, phase = np.linspace(-20, SIDE + 20, 40), rng.uniform(0, 2 * np.pi)
        for middle in (np.arange(count) + rng.uniform(0.3, 0.7, count)) * SIDE / count:
            across = middle + bend * np.sin(along / 40 + phase)
            draw.line(list(zip(along, across, strict=True)), _near(colour, rng, 6), width)

    return paint


_GRASS, _TREE, _WATER, _ROAD = (96, 124, 70), (44, 84, 44), (44, 82, 118), (92, 92, 96)
_RECIPES: dict[str, tuple[_Colour, list[_Painter]]] = {
    "Desert": ((206, 176, 128), [_winding(12, 5, 7, (180, 146, 102))]),
    "Farmland": (_GRASS, [_scattered("rectangle", 24, (50, 110), (176, 158, 92), (120, 148, 70), (128, 96, 68))]),
    "Forest": ((30, 56, 34), [_scattered("ellipse", 500, (8, 20), _TREE)]),
    "Highway": (_GRASS, [_scattered("ellipse", 40, (8, 16), _TREE), _winding(2, 36, 3, _ROAD)]),
    "Industrial": ((128, 126, 120), [_scattered("rectangle", 22, (24, 64), (214, 216, 220), (120, 146, 176))]),
    "Residential": (_GRASS, [_winding(5, 8, 0, _ROAD), _scattered("rectangle", 170, (8, 16), (170, 92, 72))]),
    "River": (_GRASS, [_scattered("ellipse", 80, (8, 18), _TREE), _winding(1, 70, 34, _WATER)]),
    "Sea": (_WATER, [_winding(22, 2, 3, (70, 110, 144))]),
}
CLASSES = sorted(_RECIPES)


def scene(class_name: str, number: int, size: int) -> Array:
    rng = seeds.generator(0, "sample", class_name, number)
    ground, painters = _RECIPES[class_name]
    image = Image.new("RGB", (SIDE, SIDE), _near(ground, rng, 8))
    for paint in painters:
        paint(ImageDraw.Draw(image), rng)
    pixels = np.rot90(np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)), int(rng.integers(4)))
    return np.asarray(np.clip(pixels + rng.normal(0, 3, (size, size, 1)), 0, 255), np.uint8)
