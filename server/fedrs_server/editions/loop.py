"""The edition loop: ask, keep, solve, score, publish. A one-round run is this loop, ended after its first edition."""

import logging
import time
from collections.abc import Collection
from dataclasses import replace

from fedrs_server.aggregation.answers import report_faults
from fedrs_server.editions import erasure, foresight, news, solving
from fedrs_server.editions.asking import Asked, Asking
from fedrs_server.editions.in_cohorts import InCohorts
from fedrs_server.editions.one_by_one import OneByOne
from fedrs_server.fleet import Fleet
from fedrs_server.run.evaluation import Evaluator
from fedrs_server.run.failures import refusals_failure
from fedrs_server.run.loop import Hooks, Loop
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.new_classes import profile_on_classes
from fedrs_server.store.progress import Outcome, Profile

log = logging.getLogger(__name__)


class EditionLoop(Loop):
    def __init__(self, checkpoint: Checkpoint, resources: Resources, evaluator: Evaluator, *, is_endless: bool) -> None:
        super().__init__(checkpoint, resources, evaluator)
        config, self._resources, self._is_endless = resources.config, resources, is_endless
        self._kept = self._folder.kept
        takes_turns = config.is_standing and not config.privacy.secure_aggregation
        self._asking: Asking = (OneByOne if takes_turns else InCohorts)(resources, self._kept)

    def run(self, fleet: Fleet, hooks: Hooks | None = None) -> Outcome:
        hooks, progress = hooks or Hooks(), self.progress

        def has_other_work() -> bool:
            return bool(self.outcome(fleet) or self._erasable() or self._restored())

        if self._is_endless and progress.round and not progress.open_record and not progress.new_classes:
            hooks.publish()  # For the stations that were away when it came out.
        self._asking.begin(fleet, progress, is_over=self.outcome(fleet) is not None)
        while True:
            if self.progress.open_record:
                self._score_and_publish(fleet, hooks)
            for station in self._erasable():
                erasure.erase(station, fleet, self._resources, self._asking, self._kept)
            for station in self._restored():
                self._kept.delete_unused_files()
                self._kept.rolling_back.discard(station)
            if outcome := self.outcome(fleet):
                return self._finish(fleet, outcome)
            began = time.monotonic()
            if asked := self._asking.ask_and_keep(fleet, self._checkpoint, give_up=has_other_work):
                self._solve(fleet, asked, began)

    def _solve(self, fleet: Fleet, asked: Asked, began: float) -> None:
        """Open the next edition, from all that is kept of the stations that have not been withdrawn."""
        before, withdrawn = self._checkpoint, fleet.withdrawn
        profiles = {station: said for station, said in self._profiles(fleet).items() if station not in withdrawn}
        offered = [each for each in self._kept.all() if each.stations[0] not in withdrawn]
        added = solving.add_up(offered, self._kept, self._resources, profiles)
        report_faults(fleet, f"edition {asked.edition}", added.absent)
        if not added.counted:
            raise refusals_failure(asked.edition, added)
        state, figures = solving.solve(self._resources, before.state, added.total, asked.edition)
        progress, facts = news.of(asked, added, offered, before.progress, self._config)
        progress = progress.changed(profiles=profiles, figures=figures)
        if (epsilon := self._config.privacy.epsilon) is not None:
            progress = progress.changed(epsilon=epsilon, delta=self._config.privacy.delta_or_default)
        with self._folder.facts.together():  # A withdrawal is either seen here, or sees whom this edition counts.
            if not set(added.counted).issubset(fleet.withdrawn):
                self._open_round(fleet, replace(before, state=state, progress=progress), facts, began)

    def _profiles(self, fleet: Fleet) -> dict[int, Profile]:
        """A station whose kept statistics are not of its present images is described as it was when it sent them."""
        profiles = super()._profiles(fleet)
        for station, said in profiles.items():
            if (kept := self._kept.of(station)) and kept.declared and kept.digest != said.digest:
                profiles[station] = profile_on_classes(kept.declared, kept.classes, self._config.classes)
        return profiles

    def _score_and_publish(self, fleet: Fleet, hooks: Hooks) -> None:
        counted = [said for station, said in self.progress.profiles.items() if station in self.progress.last_counted]
        if (self._is_endless or self.outcome(fleet)) and (pair := foresight.confused(self._config, counted)):
            log.warning(
                "The model cannot tell %s, as no station that it has counted does. Take them as one class", pair
            )
        record = self._close_round(fleet, hooks)
        if self._is_endless:  # A run that ends has its last edition published by its host.
            hooks.publish()
        hooks.on_round(record)

    def _erasable(self) -> set[int]:
        """The withdrawn stations of which the published edition has nothing, though other files still may."""
        withdrawn, progress = self._folder.withdrawn, self.progress
        waiting = withdrawn.stations.copy() - withdrawn.erased
        return set() if progress.new_classes else {station for station in waiting if not progress.knows(station)}

    def _restored(self) -> set[int]:
        """The stations that were rolled back, of which the published edition has nothing that was undone."""
        published, rolled_back = self.progress.contributions, self._kept.rolling_back.copy()
        return {station for station in rolled_back if not self._kept.is_undone(station, published.get(str(station)))}

    def outcome(self, fleet: Fleet) -> Outcome | None:
        if self._is_endless:
            return None
        sums = len({said.groups for said in self.progress.profiles.values()}) or 1
        is_last = not self._config.is_standing and self.progress.round >= self._config.training.rounds * sums
        return Outcome.FINISHED if is_last or self._asking.has_heard_all(fleet, self.progress) else None

    def _is_due_for_scores(self) -> bool:
        """Held-out samples are not spent on a model that still lacks the stations with other coarse labels."""
        unheard = {said.groups for said in self.progress.profiles.values()} - {each.groups for each in self._kept.all()}
        return super()._is_due_for_scores() and (self._is_endless or not unheard)

    def _tidy(self, fleet: Fleet) -> None:
        self._asking.tidy()

    def _why_unasked(self, stations: Collection[int]) -> str:
        return self._asking.why_unasked(stations)
