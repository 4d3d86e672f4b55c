"""From the contributions to a head: lay them on today's classes, judge them, add them up, and solve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from fedrs_common import coarse
from fedrs_common.algorithms.base import State, Summand
from fedrs_common.algorithms.fed3r import Fed3R
from fedrs_common.tensors import Tensors
from fedrs_server.aggregation.answers import Settled, StoredAnswers
from fedrs_server.aggregation.extremes import Extremes
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Absence, Answers
from fedrs_server.migrations.statistics import with_carried_state
from fedrs_server.run.next_state import updated
from fedrs_server.run.resources import Resources
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.new_classes import on_classes
from fedrs_server.store.progress import Profile


def add_up(
    offered: Sequence[Contribution], kept: Contributions, resources: Resources, declared: Mapping[int, Profile]
) -> Sum:
    """The total is made anew each time, since subtracting a station would leave its trace in the rounding."""
    alike = {
        groups: [each for each in offered if each.groups == groups] for groups in sorted({e.groups for e in offered})
    }
    if not any(alike):
        return _of_alike(offered, kept, resources, declared)
    algorithm, classes = resources.requests.encodings.algorithm, resources.config.classes
    assert isinstance(algorithm, Fed3R)
    sums = {groups: _of_alike(own, kept, resources, declared) for groups, own in alike.items()}
    parts = [(coarse.firsts(groups, classes), Summand.from_arrays(s.total)) for groups, s in sums.items() if s.counted]
    counted = sorted(station for each in sums.values() for station in each.counted)
    absent = {station: why for each in sums.values() for station, why in each.absent.items()}
    return Sum(algorithm.joined(parts).to_arrays() if parts else Tensors(), counted, absent)


def _of_alike(
    offered: Sequence[Contribution], kept: Contributions, resources: Resources, declared: Mapping[int, Profile]
) -> Sum:
    """Add up the contributions of stations that tell the same classes apart."""
    if any(each.is_sum for each in offered):  # Their stations were judged as they came.
        return Sum(*sum_of(offered, kept, resources))
    singles = _Singles(offered, partial(_read, kept, resources), Extremes(resources.requests.encodings), declared)
    total = resources.plain.combined(singles, declared)
    return Sum(total, singles.stations, singles.absent)


def sum_of(contributions: Sequence[Contribution], kept: Contributions, resources: Resources) -> Settled:
    total = reduce(plus, (_read(kept, resources, each) for each in contributions), Tensors())
    return Settled(total, sorted(station for each in contributions for station in each.stations))


def plus(one: Tensors, other: Tensors) -> Tensors:
    return Tensors({name: np.asarray(one.get(name, 0) + other.get(name, 0)) for name in {**one, **other}})


def solve(resources: Resources, before: State, total: Tensors, edition: int) -> tuple[State, dict[str, float]]:
    """Return the state with the head, and its figures. The algorithm starts afresh, as the total has everything."""
    algorithm = resources.requests.encodings.algorithm
    start, total = with_carried_state(algorithm.start(before.weights, before.stations), total)
    state = updated(algorithm, replace(start, round=edition), total) if total else before
    figures = algorithm.describe(state)
    if resources.requests.encodings.checks.task.per_pixel:  # Its rows are parts of images.
        figures.pop("train_images", None)
    return state, figures


def _read(kept: Contributions, resources: Resources, contribution: Contribution) -> Tensors:
    axes = resources.requests.encodings.algorithm.class_axes
    return on_classes(kept.read(contribution), axes, contribution.classes, resources.config.classes)


class _Singles(StoredAnswers[Tensors]):
    """Single stations' contributions, as a rule reads updates. One that it leaves out stays on disk."""

    def __init__(
        self,
        contributions: Sequence[Contribution],
        read: Callable[[Contribution], Tensors],
        extremes: Extremes,
        declared: Mapping[int, Profile],
    ) -> None:
        super().__init__(Answers(), lambda station, spool: Tensors())
        self.extremes = self._extremes = extremes
        self._contributions = {each.stations[0]: each for each in contributions}
        self._read = read
        self._declared = declared

    def __iter__(self) -> Iterator[tuple[int, Tensors]]:
        for station in self.stations:
            update = self._read(self._contributions[station])
            self._extremes.note(station, update, self._declared.get(station, Profile()))
            yield station, update

    @property
    def stations(self) -> list[int]:
        return [station for station in self._contributions if station not in self.absent]

    def leave_out(self, station: int, why: Absence) -> None:
        self.absent[station] = why
