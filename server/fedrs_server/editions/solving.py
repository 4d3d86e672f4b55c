"""From the contributions to a head: lay them on today's classes, judge them, add them up, and solve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from fedrs_common.algorithms.base import State
from fedrs_common.tensors import Tensors, summed
from fedrs_server.aggregation.answers import Settled, StoredAnswers
from fedrs_server.aggregation.extremes import Extremes
from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Absence, Answers
from fedrs_server.run.next_state import updated
from fedrs_server.run.resources import Resources
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.new_classes import on_classes
from fedrs_server.store.progress import Profile


def add_up(
    offered: Sequence[Contribution], kept: Contributions, resources: Resources, declared: Mapping[int, Profile]
) -> Sum:
    """The total is made anew each time, since subtracting a station would leave its trace in the rounding."""
    encodings = resources.requests.encodings

    def read(contribution: Contribution) -> Tensors:
        axes, classes = encodings.algorithm.class_axes, resources.config.classes
        return on_classes(kept.read(contribution), axes, contribution.classes, classes)

    sums = [each for each in offered if each.is_sum]
    settled = Settled(summed(_summable(read(each)) for each in sums), [s for each in sums for s in each.stations])
    singles = _Singles([each for each in offered if not each.is_sum], read, Extremes(encodings), declared, settled)
    total = resources.plain.combined(singles, declared) if singles.stations else Tensors()
    total = summed(filter(None, [settled.total, _summable(total)]))
    return Sum(total, sorted([*settled.stations, *singles.stations]), singles.absent, capped=singles.capped)


def solve(resources: Resources, before: State, total: Tensors, edition: int) -> tuple[State, dict[str, float]]:
    """Return the state with the head, and its figures. The algorithm starts afresh, as the total has everything."""
    algorithm = resources.requests.encodings.algorithm
    state = updated(algorithm, replace(algorithm.start(before.weights, before.stations), round=edition), total)
    return state, algorithm.describe(state)


def _summable(update: Tensors) -> Tensors:
    """Leave out the loss that travels beside every update. Nothing is trained here, so it is empty."""
    return Tensors({name: array for name, array in update.items() if not name.startswith("metric/")})


class _Singles(StoredAnswers[Tensors]):
    """Single stations' contributions, as a rule reads updates. One that it leaves out stays on disk."""

    def __init__(
        self,
        contributions: Sequence[Contribution],
        read: Callable[[Contribution], Tensors],
        extremes: Extremes,
        declared: Mapping[int, Profile],
        settled: Settled,
    ) -> None:
        super().__init__(Answers(), lambda station, spool: Tensors())
        self.settled = settled
        self.extremes = self._extremes = extremes
        self._contributions = {each.stations[0]: each for each in contributions}
        self._read = read
        self._declared = declared
        if settled.stations:
            extremes.note_mean(settled.total, [declared.get(station, Profile()) for station in settled.stations])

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
