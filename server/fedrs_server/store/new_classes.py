"""Making room for classes that were added since some statistics were sent, or since the head was solved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedrs_common.solve import familiarity
from fedrs_common.solve.statistics import by_name
from fedrs_common.tensors import Tensors
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Profile


def on_classes(update: Tensors, class_axes: Mapping[str, int], old: Sequence[str], new: Sequence[str]) -> Tensors:
    axes = {f"statistic/{name}": axis for name, axis in class_axes.items()} if old != new else {}
    return Tensors(update, **{name: by_name(update[name], axis, old, new) for name, axis in axes.items()})


def profile_on_classes(said: Profile, old: Sequence[str], new: Sequence[str]) -> Profile:
    if old == new or len(said.class_counts) != len(old):
        return said
    return said._replace(class_counts=tuple(by_name(np.array(said.class_counts), 0, old, new).tolist()))


def carried_over(checkpoint: Checkpoint, classes: list[str]) -> Checkpoint:
    """Return the same model with room for the new classes, to stand until the next edition."""
    progress, old = checkpoint.progress, checkpoint.progress.classes
    if not old or old == classes:
        return checkpoint
    weights = checkpoint.state.weights.map(lambda rows: by_name(rows, 0, old, classes))
    profiles = {station: profile_on_classes(said, old, classes) for station, said in progress.profiles.items()}
    private = {name: own for name, own in checkpoint.state.private.items() if name != familiarity.PREFIX}
    grown = replace(checkpoint, state=replace(checkpoint.state, weights=weights, private=private))
    added = [*progress.new_classes, *(name for name in classes if name not in old)]
    return grown.noting(classes=classes, new_classes=added, profiles=profiles, score=None)
