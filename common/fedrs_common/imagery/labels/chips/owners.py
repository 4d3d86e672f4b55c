"""The samples that a chip's labels belong to: polygons, lines and points, or else the chip's own ground."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from fedrs_common import storage
from fedrs_common.imagery.labels.chips.base import NO_LABEL, Labels
from fedrs_common.imagery.labels.chips.chip import LabelledWindow, Window, resized_labels
from fedrs_common.imagery.labels.chips.scene import Scene, within
from fedrs_common.imagery.labels.chips.vectors import Vectors
from fedrs_common.imagery.labels.items import Owner
from fedrs_common.imagery.rasters import plots
from fedrs_common.imagery.rasters.outlines import Outline
from fedrs_common.tasks import UNLABELLED
from fedrs_common.tensors import Array


def of(chip: Window, labels: Labels, image_size: int) -> list[Owner]:
    """No key depends on a file's name, on a label, or on the date of the scene."""
    import shapely

    if not (isinstance(labels, Vectors) and labels.are_samples):
        plot = chip.plot._replace(marks=b"")
        return [Owner(storage.fingerprint(plot[:4]), Outline.on(plot, shapely.box(0, 0, plot.width, plot.height)))]
    if not isinstance(chip, LabelledWindow):
        assert chip.feature is not None
        return [_feature(labels, chip.feature, chip.scene)]
    owners = []
    for feature, name, own in features_in(chip, labels, image_size):
        owners.append(_feature(labels, feature, chip.scene)._replace(marks=plots.packed(own), class_name=name))
    return owners


def features_in(chip: LabelledWindow, labels: Vectors, image_size: int) -> Iterator[tuple[int, str, Array]]:
    """Yield each feature that has labels in the chip, its class, and which of the model's pixels are its own."""
    features = np.where(chip.plot.mask(), labels.read_features(chip.scene, chip.cell), NO_LABEL)
    for feature in np.unique(features[features != NO_LABEL]).tolist():
        name = chip.names[labels.labels[labels.features == feature][0]]
        own = np.full((chip.size, chip.size), UNLABELLED, np.uint8)
        own[within(chip.cell, chip.box)][features == feature] = 0
        yield feature, name, resized_labels(own, image_size) != UNLABELLED


@lru_cache(maxsize=1024)
def _feature(vectors: Vectors, feature: int, scene: Scene) -> Owner:
    key = storage.fingerprint(vectors.crs, vectors.shape_of(feature).wkb_hex)
    return Owner(key, Outline.on(scene.plot, vectors.shape_of(feature, scene)))
