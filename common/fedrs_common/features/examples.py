"""What a model trains and scores on: rows of a cache, with their labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, tee

import numpy as np

from fedrs_common import coarse, storage
from fedrs_common.features.table import Selection
from fedrs_common.imagery import holdout
from fedrs_common.imagery.labels.items import Owner
from fedrs_common.imagery.rasters.ground import Footprint
from fedrs_common.tasks.truth import Truth
from fedrs_common.tensors import Array


@dataclass(frozen=True)
class Examples:
    """Decoded images or their features, which stay on disk and are read a batch at a time."""

    rows: Selection
    """Keyed by each image's content."""
    labels: Array
    truths: Sequence[bytes] = ()
    """Each held-out example's `Truth`, packed."""
    owners: Callable[[int], list[Owner]] = lambda example: []
    """The samples that an example has labels of, where its source knows them."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def inputs(self) -> Array:
        """Load every row into memory."""
        return next(self.rows.read([np.arange(len(self))]))

    def select(self, batches: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """Yield the rows and labels at each array of indices."""
        of_rows, of_labels = tee(batches)
        return zip(self.rows.read(of_rows), (self.labels[indices] for indices in of_labels), strict=True)

    def batches(self, size: int, rows: Array | None = None) -> Iterator[tuple[Array, Array]]:
        chosen = np.arange(len(self)) if rows is None else rows
        return self.select(chosen[start : start + size] for start in range(0, len(chosen), size))

    def tests(self, size: int, rows: Array | None = None) -> Iterator[tuple[Array, Array, list[Truth]]]:
        """Yield what `batches` does, with each example's truth."""
        chosen = iter(range(len(self)) if rows is None else rows)
        for batch, labels in self.batches(size, rows):
            packed = (self.truths[row] if self.truths else b"" for row in islice(chosen, len(labels)))
            yield batch, labels, list(map(Truth.unpacked, packed))

    def digest(self, classes: Sequence[str]) -> str:
        """Name the images and their classes, whatever their files are called, their order, or the encoder.

        A standing federation keeps this name with a station's statistics, and asks for them again if it changes.
        """
        labels = (_named(np.asarray(label), classes) for label in self.labels)
        return storage.fingerprint(sorted(zip(self.rows.keys.astype(str).tolist(), labels, strict=True)))


@dataclass(frozen=True)
class StationExamples:
    """All of one station's examples."""

    train: Examples
    held_out: Examples
    training_digest: str = ""
    footprint: Footprint | None = None
    coarse_labels: Mapping[str, coarse.Group] = field(default_factory=dict)

    @property
    def groups(self) -> coarse.Groups:
        return coarse.groups_of(self.coarse_labels)

    def holdings(self, run_id: str) -> str:
        """Name the training examples to a standing federation, by a name that no other run shares."""
        return storage.fingerprint(run_id, self.training_digest, *self.groups)


def _named(label: Array, classes: Sequence[str]) -> str:
    if label.ndim < 2:
        return classes[int(label)] if label.ndim == 0 else repr(sorted(np.compress(label, classes).tolist()))
    parts = (
        (classes[index], holdout.digest(label == index).hex()) for index in np.unique(label) if index < len(classes)
    )
    return repr(sorted(parts))
