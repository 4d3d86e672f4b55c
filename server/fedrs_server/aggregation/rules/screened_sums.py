"""The rule `screened` for a solved head: the sum of the stations that pass, with no station's weight above a cap."""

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
    earlier = _sketch(config, under("statistic", settled)) if others else None
    rows = {station: sketch.rows for station, sketch in sketches.items()}
    rows |= dict.fromkeys(others, earlier.rows / len(others)) if earlier else {}
    cuts = {station: cap / rows[station] for station, cap in outliers.caps(rows).items() if station in sketches}
    sketches |= {station: sketches[station] * cut for station, cut in cuts.items()}
    found = screening.faulty(sketches, earlier, len(others))
    updates.capped = sorted(cuts.keys() - found.keys())
    if not found and not cuts:
        return total
    del total
    for station, why in found.items():
        updates.leave_out(station, Absence.screened(why))
    return updates.total(lambda station, update: _cut(update, cuts[station]) if station in cuts else update)


def _sketch(config: Config, sums: Arrays) -> Statistics:
    if not sums.keys() >= set(ARRAY_NAMES):
        raise InputError(
            f"aggregation.rule = 'screened' needs the sums that fed3r sends, and {config.training.algorithm} sends "
            "others. Remove the rule."
        )
    return screening.sketch(Statistics.from_arrays(sums, config.classes))


def _cut(update: Tensors, factor: float) -> Tensors:
    return Tensors(update, **{name: update[name] * factor for name in update if name.startswith("statistic/")})
