"""The rule `screened` for a solved head: the whole sums of the stations that pass."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.solve import Statistics, screening
from fedrs_common.solve.noisy import NoisyStatistics
from fedrs_common.solve.noisy import screening as noisy
from fedrs_common.solve.statistics import ARRAY_NAMES
from fedrs_common.tensors import Arrays, Tensors, under
from fedrs_server.aggregation.answers import StoredAnswers
from fedrs_server.aggregation.rules import outliers
from fedrs_server.fleet import Absence

Sketch = TypeVar("Sketch")


def combine(config: Config, updates: StoredAnswers[Tensors]) -> Tensors:
    """Sum the stations that pass. The statistics that are settled help to judge them, and are not in that sum."""
    if config.noised:
        return _combine(updates, _noisy_sketch, lambda own, earlier, others: noisy.faulty(own, earlier, len(others)))
    return _combine(updates, partial(_sketch, config), faulty)


def _combine(
    updates: StoredAnswers[Tensors],
    sketch: Callable[[Arrays], Sketch],
    judge: Callable[[Mapping[int, Sketch], Sketch | None, Sequence[int]], dict[int, str]],
) -> Tensors:
    sketches: dict[int, Sketch] = {}

    def sketched(station: int, update: Tensors) -> Tensors:
        sketches[station] = sketch(under("statistic", update))
        return update

    total = updates.total(sketched)
    settled, others = updates.settled
    found = judge(sketches, sketch(under("statistic", settled)) if others else None, others)
    if not found:
        return total
    del total
    for station, why in found.items():
        updates.leave_out(station, Absence.screened(why))
    return updates.total(lambda _, update: update)


def faulty(
    sketches: Mapping[int, Statistics], earlier: Statistics | None = None, others: Sequence[int] = ()
) -> dict[int, str]:
    """Judge the stations, of which no large one may outvote the rest. `earlier` is the sum of `others`."""
    sketches = {station: sketch for station, sketch in sketches.items() if sketch.rows > 0}
    rows = {station: sketch.rows for station, sketch in sketches.items()}
    rows |= dict.fromkeys(others, earlier.rows / len(others)) if earlier else {}
    cut = {s: sketches[s] * (cap / rows[s]) for s, cap in outliers.caps(rows).items() if s in sketches}
    return screening.faulty({**sketches, **cut}, earlier, len(others))


def _noisy_sketch(sums: Arrays) -> NoisyStatistics:
    return noisy.sketch(NoisyStatistics.from_arrays(sums))


def _sketch(config: Config, sums: Arrays) -> Statistics:
    if not sums.keys() >= set(ARRAY_NAMES):
        raise InputError(
            f"aggregation.rule = 'screened' needs the sums that fed3r sends, and {config.training.algorithm} sends "
            "others. Remove the rule."
        )
    return screening.sketch(Statistics.from_arrays(sums, config.classes))
