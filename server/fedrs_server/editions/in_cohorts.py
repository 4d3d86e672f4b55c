"""Asking stations in cohorts, each station once: under masks, and in a run that ends by itself.

Only the total of all cohorts is kept. Under masks a second sum that differed by one station would give that station's
statistics away. A run that ends has no withdrawal, and so no use for more. Stations with other coarse labels have
cohorts and a total of their own.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from fedrs_common.coarse import Groups
from fedrs_common.process.logs import ids
from fedrs_server.aggregation.answers import Settled
from fedrs_server.aggregation.summation import Sum
from fedrs_server.editions import foresight, solving
from fedrs_server.editions.asking import Asked
from fedrs_server.fleet import Fleet
from fedrs_server.run.attendance import record_of
from fedrs_server.run.cohorts import Cohorts, await_stations
from fedrs_server.run.failures import RunFailedError, withholding
from fedrs_server.run.resources import Resources
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.contributions import Contribution, Contributions
from fedrs_server.store.progress import Draw, Profile, Progress


class InCohorts(Cohorts):
    """The first cohort is like a round's. Later ones take in the rest, as soon as there can be a sum of them."""

    def __init__(self, resources: Resources, kept: Contributions) -> None:
        super().__init__(resources)
        self._resources = resources
        self._kept = kept
        self._asked = self._folder.facts.table("asked", Asked)
        self._faulty: set[int] = set()
        """The stations of this edition that would only send the same again."""
        self._has_coarse_labels = False
        self._settled: dict[Groups, Settled] = {}
        """The total of the cohorts before, from when a cohort is asked until its sum is kept."""

    def begin(self, fleet: Fleet, progress: Progress, *, is_over: bool) -> None:
        await_stations(self._resources, fleet, needs_quorum=not progress.round and not is_over)

    def ask_and_keep(self, fleet: Fleet, checkpoint: Checkpoint, give_up: Callable[[], bool]) -> Asked | None:
        progress, edition = checkpoint.progress, checkpoint.progress.round + 1
        if (asked := self._asked.get()) and asked.edition == edition:
            return asked  # Its statistics were kept before a restart.
        if progress.new_classes or not self._kept_stations() <= set(progress.last_counted):
            return Asked.nobody(edition)
        if not progress.round and not self._summation.sealed_round():
            self._foresee(fleet)
        self._faulty.clear()
        self._has_coarse_labels = any(said.groups for said in fleet.profiles().values())
        if (delivered := self.gather(fleet, checkpoint, give_up)) is None:
            return None
        draw, answers = delivered
        asked = Asked(edition, record_of(draw, answers), sorted(self._faulty.difference(answers.counted)))
        self._keep(asked, answers, draw.groups)
        return asked

    def _foresee(self, fleet: Fleet) -> None:
        heard, stations = list(fleet.profiles().values()), self._config.stations
        takes_latecomers = self._config.is_standing or self._config.training.rounds > 1
        expected = len(fleet.members) if takes_latecomers else min(len(heard), stations.cohort)
        failure = foresight.shortfall(self._config, heard, expected) or foresight.confusion(self._config, heard)
        if failure := failure or (None if takes_latecomers else self._too_few_alike(fleet)):
            raise failure

    def _too_few_alike(self, fleet: Fleet) -> RunFailedError | None:
        alike, smallest = _by_groups(fleet.profiles(), fleet.profiles()), self._summation.smallest
        if len(alike) < 2 or len(alike[-1]) >= smallest:
            return None
        return RunFailedError(
            f"A masked sum needs {smallest} stations with the same coarse labels, and those of stations "
            f"{ids(alike[-1])} have no more. No statistics were asked for. Agree on one list in data.aliases, or set "
            "privacy.secure_aggregation = false."
        )

    def _keep(self, asked: Asked, answers: Sum, groups: Groups) -> None:
        """The cohort's sum, what the record will say of it, and its bytes are committed together."""
        before, after, settled = self._alike(groups), [], self._stored_total(groups)
        self._settled.clear()
        if answers.counted:
            file, stations = self._kept.write(solving.plus(settled.total, answers.total)), settled.stations
            stations = sorted([*stations, *answers.counted])
            after = [Contribution(stations, self._config.classes, file, is_sum=True, groups=groups)]
        with self._folder.facts.together():
            self._resources.traffic.save()
            self._kept.change(add=after, remove=before if after else ())
            self._asked.put(asked)
        self._kept.delete_unused_files()

    def _alike(self, groups: Groups) -> list[Contribution]:
        return [each for each in self._kept.all() if each.groups == groups]

    def _stored_total(self, groups: Groups) -> Settled:
        if groups not in self._settled:
            self._settled[groups] = solving.sum_of(self._alike(groups), self._kept, self._resources)
        return self._settled[groups]

    def _kept_stations(self) -> set[int]:
        return {station for each in self._kept.all() for station in each.stations}

    def has_heard_all(self, fleet: Fleet, progress: Progress) -> bool:
        expected = set(range(self._config.stations.count)).intersection(fleet.members)
        unheard, profiles = (
            expected.difference(progress.last_counted, progress.turned_away),
            {**progress.profiles, **fleet.profiles()},
        )
        # One that has not declared may turn out to have any labels.
        alike = _by_groups(profiles, unheard & profiles.keys())
        return len(unheard - profiles.keys()) + max(map(len, alike), default=0) < self._summation.smallest

    def tidy(self) -> None:
        shutil.rmtree(self._folder.spool, ignore_errors=True)

    def forget(self, fleet: Fleet, station: int) -> None:
        """No task outlasts its cohort."""

    def why_unasked(self, stations: Collection[int]) -> str:
        return "too few for a masked sum" if len(stations) < self._summation.smallest else "never drawn"

    def _ask(self, fleet: Fleet, checkpoint: Checkpoint, draw: Draw) -> Sum:
        answers = self._requests.updates(fleet, checkpoint, draw, settled=self._stored_total(draw.groups))
        self._faulty |= {station for station, why in answers.absent.items() if why.would_recur}
        self._faulty |= withholding(draw, answers)
        if answers.final and not answers.counted:
            raise RunFailedError(
                f"The masked sum of stations {ids(draw.cohort)} was lost, and they may enter no other in this run. "
                f"Begin a new one{', for which they must raise --max-epsilon' * self._config.noised}."
            )
        return answers

    def _takes_singles(self, progress: Progress) -> bool:
        return (progress.round > 0 or self._has_coarse_labels) and self._summation.smallest == 1

    def _is_final(self, progress: Progress, updates: Sum) -> bool:
        """A faulty latecomer gets an edition that adds nothing, and whose record says why."""
        return updates.final or (self._takes_singles(progress) and not self._faulty.isdisjoint(updates.absent))

    def _quorum(self, progress: Progress, cohort: int = 0) -> int:
        return 1 if self._takes_singles(progress) else super()._quorum(progress, cohort)

    def _eligible(self, fleet: Fleet, progress: Progress, give_up: Callable[[], bool]) -> list[int]:
        done = self._kept_stations().union(progress.turned_away)
        needed = self._quorum(progress) + (0 if progress.round else self._config.stations.drop)
        live = fleet.live(needed, lambda station: station not in done, give_up)
        while len(alike := _by_groups(fleet.profiles(), live)) > 1 and len(alike[0]) < needed and not give_up():
            if (more := fleet.live(len(live) + 1, lambda station: station not in done, give_up)) == live:
                break  # A simulation has no more.
            live = more
        return alike[0] if alike else []

    def _cohort_size(self, eligible: int) -> int:
        """A cohort grows rather than leave too few behind for a sum of their own."""
        size = super()._cohort_size(eligible)
        return eligible if eligible - size < self._summation.smallest else size


def _by_groups(profiles: Mapping[int, Profile], stations: Iterable[int]) -> list[list[int]]:
    """Part the stations by their coarse labels, with the most numerous first."""
    alike = defaultdict[Groups, list[int]](list)
    for station in sorted(stations):
        alike[profiles.get(station, Profile()).groups].append(station)
    return sorted(alike.values(), key=len, reverse=True)
