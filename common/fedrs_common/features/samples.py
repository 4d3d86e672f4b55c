"""Examples by the sample that they belong to: an image, a polygon, a line, a point, or a chip of a label raster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedrs_common.features.examples import Examples
from fedrs_common.imagery.labels.items import Owner
from fedrs_common.imagery.rasters import plots
from fedrs_common.imagery.rasters.outlines import Outline, on_same_ground
from fedrs_common.names import class_key
from fedrs_common.tasks import UNLABELLED, LearningTask
from fedrs_common.tensors import Array

_MOST_EXAMPLES = 16
"""So many of a large polygon's chips stand for it. All of them together could weigh no more than one."""


@dataclass(frozen=True, eq=False)
class Sample:
    key: str
    outlines: tuple[Outline, ...]
    examples: Array
    parts: tuple[Owner, ...]
    """What the sample has of each of those examples."""
    class_counts: Array


class Samples:
    """Copies of one image are one sample, and so are a polygon's chips on all dates."""

    def __init__(self, examples: Examples, task: LearningTask) -> None:
        self._examples, self._task = examples, task
        self._indices = {class_key(name): index for index, name in enumerate(task.classes)}
        owned = defaultdict[str, list[tuple[int, Owner]]](list)
        for example, row in enumerate(examples.rows.keys.astype(str).tolist()):
            for owner in examples.owners(example) or [Owner(row)]:
                owned[owner.key].append((example, owner))
        self.by_key = {key: self._sample(key, parts) for key, parts in sorted(owned.items())}

    def _sample(self, key: str, parts: list[tuple[int, Owner]]) -> Sample:
        outlines = tuple(dict.fromkeys(owner.outline for _, owner in parts if owner.outline))
        parts = parts[:: (len(parts) - 1) // _MOST_EXAMPLES + 1]
        examples, owners = np.array([example for example, _ in parts]), tuple(owner for _, owner in parts)
        return Sample(key, outlines, examples, owners, self._task.class_counts(self._labels(examples, owners)))

    def _labels(self, examples: Array, parts: Iterable[Owner]) -> Array:
        labels = np.array(self._examples.labels[examples])
        for label, own in zip(labels, parts, strict=True):
            if own.marks:
                index = self._indices.get(class_key(own.class_name), UNLABELLED)
                label[...] = np.where(plots.unpacked(own.marks, label.shape), index, UNLABELLED)
        return labels

    def read(self, samples: list[Sample]) -> Iterator[tuple[Array, Array]]:
        """Yield each sample's inputs, and its own labels alone."""
        inputs = self._examples.rows.read(sample.examples for sample in samples)
        return zip(inputs, (self._labels(sample.examples, sample.parts) for sample in samples), strict=True)


def lying_on(samples: Sequence[Sample], ground: Sequence[Outline]) -> Array:
    """Return whether each sample lies on the same ground as one of these outlines."""
    found = np.zeros(len(samples), bool)
    if ground and (own := [(place, outline) for place, sample in enumerate(samples) for outline in sample.outlines]):
        places, outlines = zip(*own, strict=True)
        found[np.array(places)[on_same_ground(outlines, ground)]] = True
    return found
