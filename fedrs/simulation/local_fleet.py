"""A fleet of simulated stations that are always there, and answer in turn."""

from collections.abc import Callable, Collection, Mapping

from fedrs.simulation.local_stations import LocalStations
from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_proto.v1.coordinator_pb2 import Task, Witness
from fedrs_server.fleet import Absence, Answers, Reach, activity, anyone, never
from fedrs_server.store.progress import Profile


class LocalFleet:
    revoked: Collection[int] = ()

    def __init__(self, stations: LocalStations, config: Config, report: Callable[[str], None]) -> None:
        self.members = stations.ids
        self._stations = stations
        self._config = config
        self._report = report
        self._tasks: dict[int, Task] = {}
        self._answers = Answers()

    def now(self) -> float:
        return 0.0

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        """There is nobody to wait for."""

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        return list(filter(eligible, self.members))

    def post(self, tasks: Mapping[int, Task], size_limit: int) -> None:
        # With no clock to race against, the seed decides who is first.
        for station in sorted(tasks, key=lambda s: seeds.derive(self._config.seed, "arrival", tasks[s].round, s)):
            self._stations.download(station, tasks[station])
            self._tasks[station], self._answers.awaited[station] = tasks[station], Reach.ONLINE

    def collect(self, until: Callable[[Answers], bool]) -> Answers:
        answers, cohort = self._answers, self._tasks if self._config.disclosure.cohorts else None
        while answers.awaited and not until(answers):
            station = next(iter(answers.awaited))
            self._report(activity(self._tasks[station], cohort))
            answer = self._stations.answer(station, self._tasks[station])
            del answers.awaited[station]
            if isinstance(answer, Absence):
                answers.absent[station] = answer
            else:
                answers.arrived[station] = answer
        return Answers(dict(answers.arrived), dict(answers.absent), dict(answers.awaited))

    def cancel(self, stations: Collection[int]) -> None:
        for station in list(stations):
            for table in (self._tasks, self._answers.arrived, self._answers.absent, self._answers.awaited):
                table.pop(station, None)

    def tell(self, station: int, notice: str) -> None:
        """It is in the log already."""

    def profiles(self) -> Mapping[int, Profile]:
        return self._stations.profiles()

    def witnesses(self) -> Mapping[int, Witness]:
        """Their state is in the run folder, so it is never ahead of it."""
        return {}
