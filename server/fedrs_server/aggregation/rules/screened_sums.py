"""The rule `screened` for a solved head: the whole sums of the stations that pass."""

from collections.abc import Mapping, Sequence

from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.solve import Statistics, screening
from fedrs_common.solve.statistics import ARRAY_NAMES
from fedrs_common.tensors import Arrays, Tensors, under
from fedrs_server.aggregation.answers import StoredAnswers
from fedrs_server.aggregation.rules import outliers
from fedrs_server.fleet import Absence


def combine(config: Config, updates: StoredAnswers[Tensors]) -> Tensors:
    """Sum the stations that pass. The statistics that are settled help to judge them, and are not in that sum."""
    sketches: dict[int, Statistics] = {}

    def sketched(station: int, update: Tensors) -> Tensors:
        if (sketch := _sketch(config, under("statistic", update))).rows > 0:
            sketches[station] = sketch
        return update

    total = updates.total(sketched)
    settled, others = updates.settled
    found = faulty(sketches, _sketch(config, under("statistic", settled)) if others else None, list(others))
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
    rows = {station: sketch.rows for station, sketch in sketches.items()}
    rows |= dict.fromkeys(others, earlier.rows / len(others)) if earlier else {}
    cut = {s: sketches[s] * (cap / rows[s]) for s, cap in outliers.caps(rows).items() if s in sketches}
    return screening.faulty({**sketches, **cut}, earlier, len(others))


def _sketch(config: Config, sums: Arrays) -> Statistics:
    if not sums.keys() >= set(ARRAY_NAMES):
        raise InputError(
            f"aggregation.rule = 'screened' needs the sums that fed3r sends, and {config.training.algorithm} sends "
            "others. Remove the rule."
        )
    return screening.sketch(Statistics.from_arrays(sums, config.classes))
