"""What a source has that nobody has labelled: images, rows of a table, or chips of its scenes."""

from pathlib import Path

import numpy as np

from fedrs.predict import predictions
from fedrs.predict.classifier import Classifier
from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_common.imagery.labels.chips import grid, sources
from fedrs_common.imagery.labels.chips.base import NO_LABEL, Labels
from fedrs_common.imagery.labels.chips.chip import Window
from fedrs_common.imagery.labels.items import Item, Listing, Unlabelled
from fedrs_common.imagery.rasters import scenes

MOST_CHIPS, MOST_CHIPS_OF_PIXELS = 1000, 250
"""So many chips are drawn from the ground. For a model of pixels each has several places to label."""


def taken_from(listing: Listing, model: Classifier) -> list[Item]:
    """Return the listing's unlabelled rows and images, and leave the rest in it."""
    if model.columns:
        rows = [item for item in listing.items if not item.class_name]
        listing.items = [item for item in listing.items if item.class_name]
        return rows
    paths = dict.fromkeys(skipped.path for skipped in listing.skipped if isinstance(skipped, Unlabelled))
    listing.skipped = [skipped for skipped in listing.skipped if not isinstance(skipped, Unlabelled)]
    found = predictions.as_read(model, scenes.grouped([list(paths)]))
    return [Item("", first.name, first, later_bands=tuple(rest)) for first, *rest in found]


def ground(model: Classifier, source: Path, labels: Labels, config: Config) -> list[Item]:
    """Draw chips that have data, and no label. Where each pixel has its own, half of a chip must have none."""
    size, nodata = config.chip_size, config.data.nodata_values
    listed = sources.as_read(sources.under(labels, source, []), config.data, [])
    cells = [(one.scene, cell) for one in listed if one.scene.is_placed for cell in grid.cells(one.scene, size)]
    most, least_free = (MOST_CHIPS_OF_PIXELS, 0.5) if model.task.per_pixel else (MOST_CHIPS, 1.0)
    items = []
    for place in sorted(seeds.generator(0, "review").permutation(len(cells))[:most]):
        scene, cell = cells[place]
        box = grid.inside(scene, cell.left, cell.top, size)
        free = np.mean(labels.read(scene, box).indices == NO_LABEL)
        if free >= least_free and scene.has_data(box, nodata).mean() > 0.5:
            chip = Window(scene, box, size)
            items.append(Item("", scene.path.name, scene.path, later_bands=scene.files[1:], chip=chip))
    return items
