"""The cache of examples, which decodes only the images that have changed and encodes only those that are new.

It is three tables. The *index* says, for the stamp of an image's file, what decoding it gave: its content, its side and
its label. The *rows* hold, for each content, the pixels or the features. The *truths* hold what held-out images are
scored with.
"""

import logging
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedrs_common import storage
from fedrs_common.features.examples import Examples
from fedrs_common.features.featurizer import Featurizer, content_of
from fedrs_common.features.sources import Source
from fedrs_common.features.table import KEY, Table
from fedrs_common.features.truths import Truths
from fedrs_common.imagery.patches import View
from fedrs_common.migrations import caches
from fedrs_common.process import heap
from fedrs_common.tensors import Array

log = logging.getLogger(__name__)

BATCH = 16
"""How many images are decoded, encoded and stored at a time."""
_ENTRIES_AT_A_TIME = 256


class _Cached(NamedTuple):
    place: int
    content: str
    held_out: bool
    truth_bytes: int


class Cache:
    def __init__(self, folder: Path, featurizer: Featurizer) -> None:
        """Open the cache in `folder`, which is its alone. What another model left there is deleted."""
        blueprint, self._featurizer = featurizer.blueprint, featurizer
        label = {
            None: (np.int64, ()),
            "multilabel": (np.uint8, (len(blueprint.classes),)),
            "segment": (np.uint8, (blueprint.image_size,) * 2),
        }[blueprint.task_name]
        self._entry = np.dtype([("content", KEY), ("held_out", bool), ("truth_bytes", np.uint32), ("label", *label)])
        self._index = Table(folder / f"index-{storage.fingerprint(self._entry.descr)}")
        self._rows = Table(folder / featurizer.name) if featurizer.shared is None else featurizer.shared
        self._truths = Truths(folder / "truths")
        if caches.folders_in(folder):
            if featurizer.shared is None:
                caches.take_over(folder, *featurizer.recipe, self._rows.add)
                storage.sync(self._rows.file)
            caches.remove_folders(folder)
        for other in set(folder.iterdir()) - {self._index.file, self._rows.file, self._truths.file}:
            other.unlink()

    def take_in(self, source: Source, progress: Callable[[int], None] = lambda done: None) -> tuple[int, int]:
        """Add what the cache lacks of `source`. Return how many of its images train, and how many are held out."""
        cached = {image.place for image in self._cached(source)}
        lacking = [place for place in range(len(source)) if place not in cached]
        if self._featurizer.shared is not None:
            lacking = _in_random_stretches(lacking)
        views, done, new = iter(source.views(lacking) if lacking else ()), len(cached), 0
        with heap.retained():
            while batch := list(islice(views, BATCH)):
                new += self._add(batch, source)
                done += len(batch)
                progress(done)
        if done > len(cached) and new < done:
            log.info("%d of %d images are new, and the others were in the cache", new, done)
        held_out = sum(image.held_out for image in self._cached(source))
        return done - held_out, held_out

    def _add(self, views: Sequence[View], source: Source) -> int:
        """Return how many rows had to be made."""
        contents = [content_of(view) for view in views]
        self._rows.refresh()
        if new := {content: view for content, view in zip(contents, views, strict=True) if content not in self._rows}:
            self._rows.add(list(new), self._featurizer(list(new.values())))
        self._truths.add({source.stamps[view.place]: view.truth for view in views})
        entries = [(key, view.held_out, len(view.truth), view.label) for key, view in zip(contents, views, strict=True)]
        self._index.add([source.stamps[view.place] for view in views], np.array(entries, self._entry))
        return len(new)

    def keep_only(self, *sources: Source) -> None:
        """Delete what is kept of all other images, but for shared rows. Examples from before cannot be read after."""
        if self._featurizer.shared is None:
            self._rows.keep_only({image.content for source in sources for image in self._cached(source)})
        self._truths.keep_only(each for source in sources for each in _truth_sizes(source, self._cached(source)))
        self._index.keep_only({stamp for source in sources for stamp in source.stamps})

    def examples(self, source: Source) -> tuple[Examples, Examples]:
        """Return the training and the held-out examples that the cache has of `source`, in its order."""
        cached = list(self._cached(source))
        train, held_out = ([image for image in cached if image.held_out == side] for side in (False, True))
        return self._examples(source, train), self._examples(source, held_out)

    def _examples(self, source: Source, images: Sequence[_Cached]) -> Examples:
        places, labels = [image.place for image in images], self._room_for_labels(len(images))
        if source.class_indices is None:
            stored = chain.from_iterable(some["label"] for some in self._entries(source, places))
            for number, label in enumerate(stored):
                labels[number] = label
        else:
            labels[:] = [source.class_indices[place] for place in places]
        truths = self._truths.read(_truth_sizes(source, images)) if any(image.held_out for image in images) else []
        rows = self._rows.select([image.content for image in images])
        return Examples(rows, labels, truths, lambda example: source.owners(places[example]))

    def _room_for_labels(self, count: int) -> Array:
        """Labels for each pixel may be larger than memory, so they are mapped from a file that has no name."""
        label = self._entry["label"]
        if label.ndim < 2 or not count:
            return np.empty(count, label)
        with tempfile.TemporaryFile(dir=self._index.file.parent) as file:
            return np.memmap(file, label.base, "w+", shape=(count, *label.shape))

    def _cached(self, source: Source) -> Iterator[_Cached]:
        """Yield the images of `source` that are in the index, and have their row and their truth."""
        places = [place for place, stamp in enumerate(source.stamps) if stamp in self._index]
        fields = ["content", "held_out", "truth_bytes"]
        entries = chain.from_iterable(some[fields].tolist() for some in self._entries(source, places))
        for place, (key, held_out, truth_bytes) in zip(places, entries, strict=True):
            if (content := key.decode()) in self._rows and self._truths.has(source.stamps[place], truth_bytes):
                yield _Cached(place, content, held_out, truth_bytes)

    def _entries(self, source: Source, places: Sequence[int]) -> Iterator[Array]:
        """Yield the index's entries for those places, some at a time."""
        entries, numbers = self._index.select([source.stamps[place] for place in places]), np.arange(len(places))
        starts = range(0, len(places), _ENTRIES_AT_A_TIME)
        return entries.read(numbers[start : start + _ENTRIES_AT_A_TIME] for start in starts)


def _truth_sizes(source: Source, images: Iterable[_Cached]) -> Iterator[tuple[str, int]]:
    return ((source.stamps[image.place], image.truth_bytes) for image in images)


def training_examples(source: Source, featurizer: Featurizer, folder: Path) -> Examples:
    """Return those of `source` through the cache in `folder`, which keeps its other images too."""
    cache = Cache(folder, featurizer)
    cache.take_in(source)
    return cache.examples(source)[0]


def _in_random_stretches(places: Sequence[int]) -> list[int]:
    """Runs that come to the same images together take them in different orders, and so share the work."""
    stretches = [places[start : start + BATCH] for start in range(0, len(places), BATCH)]
    random.SystemRandom().shuffle(stretches)
    return list(chain.from_iterable(stretches))
