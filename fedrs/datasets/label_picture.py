"""A few samples as a model is given them, with their labels on top."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch

from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.rasters.raster import UnreadableImageError
from fedrs_common.imagery.reader import Reader
from fedrs_common.tasks import UNLABELLED, Label
from fedrs_common.tensors import Array
from fedrs_server.reports import charts
from fedrs_server.reports.charts import plotting

_SAMPLES, _LOOKED_AT, _COLUMNS, _IN_THE_KEY = 8, 16, 4, 30
_OPACITY = 0.6


def draw(items: Sequence[Item], config: Config, path: Path) -> None:
    classes, samples = config.classes, []
    for item in _varied(items):
        with suppress(UnreadableImageError):
            samples.append((item, *item.example(Reader.of(config), classes)))
        if len(samples) == _LOOKED_AT:
            break
    if config.data.task == "segment":  # A chip at an edge may have only a sliver of labels.
        samples.sort(key=lambda sample: int(np.sum(sample[2] == UNLABELLED)))
    samples = samples[:_SAMPLES]
    colours = np.zeros((max(len(classes), UNLABELLED + 1), 4))
    for index, name in enumerate(classes):
        own = config.data.legend.get(name)
        colours[index] = *to_rgb(own if isinstance(own, str) else charts.colour(index)), _OPACITY
    panels = 2 if config.data.task == "segment" else 1
    rows = max(1, -(-len(samples) * panels // _COLUMNS))
    with plotting.figure(path, 11, 2.6 * rows) as figure:
        grid = figure.subplots(rows, _COLUMNS, squeeze=False).ravel()
        for axes in grid:
            axes.set_axis_off()
        for place, (item, pixels, label) in enumerate(samples):
            first, last = grid[panels * place], grid[panels * place + panels - 1]
            for axes in {first, last}:
                axes.imshow(_visible(pixels, config))
            first.set_title(_caption(item, label), size=8)
            if np.ndim(label) == 2:
                last.imshow(colours[label], interpolation="nearest")
        if panels == 2:
            key = [
                Patch(color=to_rgb(tuple(colour)), label=name)
                for name, colour in zip(classes[:_IN_THE_KEY], colours, strict=False)
            ]
            figure.legend(handles=key, loc="outside right upper")


def _varied(items: Sequence[Item]) -> list[Item]:
    """Order the items so that one of each class comes first, and then a second of each."""
    by_class: dict[str, list[Item]] = {}
    for index in seeds.generator(0, "samples").permutation(len(items)):
        by_class.setdefault(items[index].class_name, []).append(items[index])
    return [item for item in chain.from_iterable(zip_longest(*by_class.values())) if item]


def _caption(item: Item, label: Label) -> str:
    name = item.name.rpartition("@")[0] if item.chip else item.name
    said = "" if np.ndim(label) == 2 else textwrap.fill(", ".join(item.class_names) or "none", 40)
    return f"{name[-40:]}\n{said}".strip()


def _visible(pixels: Array, config: Config) -> Array:
    """Return the pixels as RGB for the eye. Sensors mostly store blue first, and use little of their range."""
    if config.data.is_rgb:
        return pixels
    count = pixels.shape[-1]
    shown = pixels[..., [0, 1, 2] if count == 3 else [2, 1, 0] if count > 3 else [0, 0, 0]].astype(float)
    low, high = np.quantile(shown[shown > 0], [0.01, 0.99]) if shown.any() else (0, 1)
    return np.asarray(((shown - low) / max(high - low, 1)).clip(0, 1))
