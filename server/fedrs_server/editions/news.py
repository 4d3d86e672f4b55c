"""What is new in an edition, for the run's progress and for its record."""

from collections.abc import Sequence

from fedrs_common.config import Config
from fedrs_server.aggregation.summation import Sum
from fedrs_server.editions.asking import Asked
from fedrs_server.run.attendance import absences
from fedrs_server.store.contributions import Contribution
from fedrs_server.store.progress import Progress, Record


def digests(contributions: Sequence[Contribution]) -> dict[str, str]:
    return {str(each.stations[0]): each.digest for each in contributions}


def of(
    asked: Asked, added: Sum, offered: Sequence[Contribution], before: Progress, config: Config
) -> tuple[Progress, Record]:
    inside, now = added.counted, digests(offered)
    renewed = {int(first) for first, digest in now.items() if digest and before.contributions.get(first) != digest}
    changed = [station for station in inside if station in renewed or station not in before.last_counted]
    progress = before.changed(
        round=asked.edition,
        last_counted={s: asked.edition if s in changed else before.last_counted[s] for s in inside},
        turned_away=sorted({*before.turned_away, *asked.turned_away}),
        contributions=now,
        classes=config.classes,
        new_classes=[],
        score=None if config.is_standing else before.score,  # It would show a withdrawn station's images.
    )
    judged = absences(added)
    record: Record = asked.record | {"aggregated": changed}
    record |= {key: record.get(key, {}) | judged[key] for key in ("dropped", "why") if key in judged}
    # A station whose new statistics were refused is still in the edition, with those that it sent before.
    record["dropped"] = dropped = {s: why for s, why in record["dropped"].items() if int(s) not in inside}
    if config.is_standing:
        cohort = sorted({*inside, *map(int, dropped)})
        withdrawn = sorted(set(before.last_counted).difference(cohort))
        record |= {"cohort": cohort, "aggregated": inside, "changed": changed}
        record |= {"withdrawn": withdrawn, "new_classes": before.new_classes}
        undone = (each for each in offered if before.contributions.get(str(each.stations[0])) in each.undone)
        record["rolled_back"] = [each.stations[0] for each in undone]
    return progress, record
