"""A standing federation under masks: newcomers are folded in as groups, and no station enters a second sum.

Two editions that differed by one station would give its statistics away.
"""

from collections.abc import Collection
from dataclasses import replace

from fedrs_common.tensors import summed
from fedrs_server.fleet import Fleet
from fedrs_server.rounds.schedules import editions
from fedrs_server.rounds.schedules.base import Gathered, Means
from fedrs_server.rounds.schedules.once import Once
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.progress import Outcome, Progress


class StandingMasked(Once):
    def __init__(self, means: Means) -> None:
        super().__init__(means)
        self._kept = Contributions(means.folder.contributions)

    def outcome(self, progress: Progress, members: Collection[int]) -> Outcome | None:
        return None

    def gather(self, fleet: Fleet, checkpoint: Checkpoint) -> Gathered | None:
        progress, facts = checkpoint.progress, {}
        if editions.is_current(progress, self._kept.all()) and (group := super().gather(fleet, checkpoint)):
            self._kept.put(Contribution(group.counted, "", self._config.classes), group.total)
            facts = {key: group.facts[key] for key in ("dropped", "why", "attempts") if key in group.facts}
        groups = editions.KeptUpdates(self._requests.encodings, self._kept, self._kept.all(), {})
        gathered = editions.edition(groups, summed(total for _, total in groups), progress, {})
        cohort = sorted({*gathered.counted, *map(int, facts.get("dropped", ()))})
        return replace(gathered, facts=gathered.facts | facts | {"cohort": cohort})
