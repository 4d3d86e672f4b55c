"""Screening for a closed-form head, which finds wrong labels without seeing an image.

A station that the others' head scores badly may only have other images. Then one head can serve both, at little cost
to the others. Wrong labels contradict theirs, and no head can.
"""

from collections.abc import Mapping
from statistics import median_low

from fedrs_common.algorithms import Algorithm
from fedrs_common.config import Config
from fedrs_common.errors import InputError
from fedrs_common.tensors import Arrays, Tensors, under
from fedrs_server.aggregation.answers import StoredAnswers
from fedrs_server.aggregation.rules import outliers
from fedrs_server.aggregation.rules.held_out_heads import Heads, Sketch, Verdict, total_of
from fedrs_server.fleet import Absence

_SUMS = {"gram", "cross", "classes"}
_LONGEST = 5
"""How many times as long as the median station's a station's features may be."""
_DOUBTED, _UNFITTED, _OPPOSED = 0.65, 0.5, -0.7
_COSTLY, _SURE = 2.5, 4
_ALONE = 0.9
"""With this share of a class, the others cannot judge a station, and the class would be lost with it."""


def combine(config: Config, algorithm: Algorithm, updates: StoredAnswers[Tensors]) -> Tensors:
    """The sum of the stations that pass. Those of earlier rounds are in the model for good, and help to judge."""
    sketches: dict[int, Sketch] = {}

    def sketched(station: int, update: Tensors) -> Tensors:
        if (sketch := _sketch(config, under("statistic", update))).rows > 0:
            sketches[station] = sketch
        return update

    total = updates.total(sketched)
    sums = updates.start.state.private.get("sums") if updates.start else None
    earlier = _sketch(config, sums) if sums else None
    others = list(updates.start.progress.last_counted) if updates.start and earlier else []
    rows = {station: sketch.rows for station, sketch in sketches.items()}
    rows |= dict.fromkeys(others, earlier.rows / len(others)) if earlier and others else {}
    cuts = {station: cap / rows[station] for station, cap in outliers.caps(rows).items() if station in sketches}
    sketches |= {station: sketches[station].times(cut) for station, cut in cuts.items()}
    found = faulty(sketches, earlier, len(others))
    updates.capped = sorted(cuts.keys() - found.keys())
    if not found and not cuts:
        return total
    del total
    for station, why in found.items():
        updates.leave_out(station, Absence.screened(why))
    return updates.total(lambda station, update: _cut(update, cuts[station]) if station in cuts else update)


def _sketch(config: Config, sums: Arrays) -> Sketch:
    if not sums.keys() >= _SUMS:
        raise InputError(
            f"aggregation.rule = 'screened' needs the sums that fed3r sends, and {config.training.algorithm} sends "
            "others. Remove the rule."
        )
    return Sketch.of(sums, yes_or_no=config.data.task == "multilabel")


def _cut(update: Tensors, factor: float) -> Tensors:
    return Tensors(update, **{name: update[name] * factor for name in update if name.startswith("statistic/")})


def faulty(sketches: Mapping[int, Sketch], earlier: Sketch | None = None, counted: int = 0) -> dict[int, str]:
    """Why each of fewer than half of the stations is left out. `earlier` is the sum of `counted` more of them."""
    most, base = (len(sketches) + counted - 1) // 2, [earlier] if earlier else []
    if most < 1 or not sketches:
        return {}
    usual = median_low([sketch.power for sketch in sketches.values()] + [each.power for each in base] * counted)
    lengths = {station: (sketch.power / usual) ** 0.5 for station, sketch in sketches.items() if usual > 0}
    found = {
        station: f"its features are {times:.3g} times as long as the other stations'"
        for station, times in lengths.items()
        if times > _LONGEST
    }
    kept, suspects = {station: own for station, own in sketches.items() if station not in found}, list[int]()
    # Faulty stations vouch for each other and cast doubt on sound ones. So the worst go first, and all are rejudged.
    while kept and (room := most - len(found) - len(suspects)) > 0:
        total = total_of([*base, *kept.values()])
        heads = Heads(total)
        wrong = {station: verdict for station, own in kept.items() if (verdict := _contradiction(heads, total, own))}
        if not wrong:
            break
        for station in sorted(wrong, key=lambda s: wrong[s].within)[: min(room, max(1, len(wrong) // 2))]:
            suspects.append(station)
            del kept[station]
    sound = [total_of([*base, *kept.values()])] if suspects else []
    for station in sorted(suspects):
        total = total_of([*sound, sketches[station]])
        if verdict := _contradiction(Heads(total), total, sketches[station]):
            found[station] = (
                f"its labels contradict the other stations': the head solved from those scores them "
                f"{verdict.without:.2f}, where sound labels get about 1 and random ones 0"
            )
    return found


def _contradiction(heads: Heads, total: Sketch, own: Sketch) -> Verdict | None:
    if (own.targets > _ALONE * total.targets).any() or (found := heads.verdict(own)) is None:
        return None
    is_doubted = found.without < _DOUBTED and found.evidence > _SURE
    is_at_odds = found.within < _UNFITTED or found.cost > _COSTLY or found.without < _OPPOSED
    return found if is_doubted and is_at_odds else None
