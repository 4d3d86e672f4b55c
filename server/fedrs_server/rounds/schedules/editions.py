"""A standing federation's model, solved afresh from all that it keeps, and carried over when a class is added."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedrs_common.protocol.encodings import Encodings
from fedrs_common.tensors import Array, Tensors
from fedrs_server.aggregation.answers import StoredAnswers
from fedrs_server.aggregation.extremes import Extremes
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Absence, Answers
from fedrs_server.rounds.schedules.base import Gathered
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.progress import Draw, Profile, Progress


def is_current(progress: Progress, wanted: Sequence[Contribution]) -> bool:
    return progress.contributions == _names(wanted) and not progress.new_classes


def _names(wanted: Sequence[Contribution]) -> dict[str, str]:
    return {contribution.name: contribution.holdings for contribution in wanted}


class KeptUpdates(StoredAnswers[Tensors]):
    """Contributions, by their first stations. One that is left out stays on disk, and is judged again next time."""

    def __init__(
        self, encodings: Encodings, kept: Contributions, wanted: Sequence[Contribution], declared: Mapping[int, Profile]
    ) -> None:
        super().__init__(Answers(), lambda station, spool: Tensors())
        self.wanted = wanted
        self.classes = encodings.config.classes
        self.extremes = self._extremes = Extremes(encodings)
        self._encodings = encodings
        self._kept = kept
        self._declared = declared

    def __iter__(self) -> Iterator[tuple[int, Tensors]]:
        for contribution in self.wanted:
            if (station := contribution.stations[0]) not in self.absent:
                update = _with_classes(self._kept.read(contribution), contribution, self._encodings)
                self._extremes.note(station, update, self._declared.get(station, Profile()))
                yield station, update

    @property
    def stations(self) -> list[int]:
        return [station for each in self.wanted for station in each.stations if station not in self.absent]

    def leave_out(self, station: int, why: Absence) -> None:
        self.absent[station] = why


def edition(updates: KeptUpdates, total: Tensors, progress: Progress, refused: Mapping[int, Absence]) -> Gathered:
    """The total is made anew each time. Subtracting would leave a station's trace in the rounding."""
    number, classes, wanted, inside = progress.round + 1, updates.classes, updates.wanted, sorted(updates.stations)
    renewed = {s for c in wanted if progress.contributions.get(c.name) != c.holdings for s in c.stations}
    changed = [station for station in inside if station in renewed or station not in progress.last_counted]
    absent = {**refused, **updates.absent}
    gathered = Gathered.of(
        Draw(number, 1, [], sorted({*inside, *absent}), []), Sum(total, inside, absent, capped=updates.capped)
    )
    for station in refused.keys() & inside:  # What it sent before still stands.
        del gathered.facts["dropped"][str(station)]
    removed = sorted(set(progress.last_counted).difference(inside, absent))
    gathered.facts.update(changed=changed, withdrawn=removed, new_classes=progress.new_classes)
    counted = {station: number if station in changed else progress.last_counted[station] for station in inside}
    changes = {
        "contributions": _names(wanted),
        "classes": classes,
        "new_classes": [],
        "last_counted": counted,
        "score": None,
    }
    return replace(gathered, progress=changes, is_all=True)


def _with_classes(update: Tensors, contribution: Contribution, encodings: Encodings) -> Tensors:
    for name, axis in encodings.algorithm.class_axes.items():
        key = f"statistic/{name}"
        update[key] = by_name(update[key], axis, contribution.classes, encodings.config.classes)
    return update


def by_name(array: Array, axis: int, old: Sequence[str], new: Sequence[str]) -> Array:
    """Move each class to its place in the new list. A new class has zeros."""
    places = {name: place for place, name in enumerate(old)}
    padded = np.insert(array, len(old), 0, axis=axis)
    return np.take(padded, [places.get(name, len(old)) for name in new], axis=axis)


def carried_over(checkpoint: Checkpoint, classes: list[str]) -> Checkpoint:
    """The same model with room for the new classes, to stand until the next edition."""
    progress, old = checkpoint.progress, checkpoint.progress.classes
    if not old or old == classes:
        return checkpoint
    weights = checkpoint.state.weights.map(lambda rows: by_name(rows, 0, old, classes))
    profiles = {
        station: said._replace(class_counts=tuple(by_name(np.array(said.class_counts), 0, old, classes).tolist()))
        for station, said in progress.profiles.items()
        if len(said.class_counts) == len(old)
    }
    grown = replace(checkpoint, state=replace(checkpoint.state, weights=weights))
    added = [*progress.new_classes, *(name for name in classes if name not in old)]
    return grown.noting(classes=classes, new_classes=added, profiles=progress.profiles | profiles, score=None)
