"""A fleet of simulated stations that are always there, and answer in turn."""

from collections.abc import Callable, Collection, Mapping

from fedrs.simulation.local_stations import LocalStations
from fedrs_common import seeds
from fedrs_common.config import Config
from fedrs_common.wire.ledger import Direction
from fedrs_proto.v1.coordinator_pb2 import Task, Witness
from fedrs_server.fleet import Absence, Answers, Reach, activity, anyone, never
from fedrs_server.store.progress import Profile


class LocalFleet:
    revoked: Collection[int] = ()
    withdrawn: Collection[int] = ()
    hour = None

    def __init__(self, stations: LocalStations, config: Config, report: Callable[[str], None]) -> None:
        self.members = stations.ids
        self._stations = stations
        self._config = config
        self._report = report
        self._tasks: dict[int, Task] = {}
        self._answers = Answers()

    def save(self) -> None:
        self._stations.save()

    def now(self) -> float:
        return 0.0

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        """There is nobody to wait for."""

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        return list(filter(eligible, self.members))

    def post(self, tasks: Mapping[int, Task], size_limit: int) -> None:
        self.cancel(tasks)
        for station, task in tasks.items():
            self._stations.book(station, Direction.DOWN, self._stations.download(station, task))
            self._stations.hold(station, task)
            self._tasks[station] = task
        awaited = sorted({*self._answers.awaited, *tasks}, key=self._turn)
        self._answers.awaited = dict.fromkeys(awaited, Reach.ONLINE)

    def _turn(self, station: int) -> tuple[int, int]:
        """With no clock to race against, the oldest task is answered first, and among equals the seed decides."""
        number = self._tasks[station].round
        return number, seeds.derive(self._config.seed, "arrival", number, station)

    def collect(self, until: Callable[[Answers], bool]) -> Answers:
        answers, cohort = self._answers, self._tasks if self._config.disclosure.cohorts else None
        answers.idle = [station for station in self.members if station not in self._tasks]
        while answers.awaited and not until(answers):
            station = next(iter(answers.awaited))
            self._report(activity(self._tasks[station], cohort))
            answer, size = self._stations.answer(station, self._tasks[station])
            self._stations.book(station, Direction.UP, size)
            del answers.awaited[station]
            if isinstance(answer, Absence):
                answers.absent[station] = answer
            else:
                answers.arrived[station] = answer
        return Answers(dict(answers.arrived), dict(answers.absent), dict(answers.awaited), answers.idle)

    def cancel(self, stations: Collection[int]) -> None:
        for station in list(stations):
            for table in (self._tasks, self._answers.arrived, self._answers.absent, self._answers.awaited):
                table.pop(station, None)

    def tell(self, station: int, notice: str) -> None:
        """It is in the log already."""

    def profiles(self) -> Mapping[int, Profile]:
        return self._stations.profiles()

    def witnesses(self) -> Mapping[int, Witness]:
        """There are none, as the stations' state is in the run folder and so is never ahead of it."""
        return {}
