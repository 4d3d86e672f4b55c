"""A fleet of simulated stations that keep to a contact plan, on a clock that jumps from one event to the next."""

import bisect
import logging
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from fedrs.simulation.contact_plan import Contacts
from fedrs.simulation.local_stations import LocalStations, Size
from fedrs_common.config import Config
from fedrs_common.facts import Facts
from fedrs_common.wire.ledger import Direction
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_TRAIN, Task, Witness
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence, Answers, Dropped, Reach, StoppedError, activity, anyone, never
from fedrs_server.service.presence import reach_after
from fedrs_server.store.progress import Outcome, Profile

log = logging.getLogger(__name__)

_JUST_AFTER_S = 1e-6


@dataclass
class _Trip:
    """A task's way to its station and back."""

    task: Task
    posted: float
    download: Size
    ready: float
    """When the station has its answer."""
    answer: Spool[Chunk] | Absence | None = None
    upload: Size = field(default_factory=Size)
    back: float = math.inf
    booked: tuple[Size, Size] = (Size(), Size())
    """Down and up."""


@dataclass(frozen=True)
class _Saved:
    now: float = 0.0
    trips: dict[int, tuple[str, float, Size, tuple[Size, Size]]] = field(default_factory=dict)
    """The key of each open task, when it was posted, its download, and what the ledger has of it."""


class ContactFleet:
    revoked: Collection[int] = ()
    withdrawn: Collection[int] = ()

    def __init__(
        self,
        stations: LocalStations,
        config: Config,
        plan: Mapping[int, Contacts],
        facts: Facts,
        report: Callable[[str], None],
    ) -> None:
        self.members = stations.ids
        self._stations = stations
        self._config = config
        self._settings = config.stations
        self._plan = plan
        self._table = facts.table("clock", _Saved)
        self._report = report
        self._saved = self._table.get() or _Saved()
        self._now = self._saved.now
        self._trips: dict[int, _Trip] = {}
        self._heard_from: set[int] = set()
        windows = [window for contacts in plan.values() for window in contacts.windows]
        silences = (0.0, self._settings.grace_s + _JUST_AFTER_S, self._settings.away_s + _JUST_AFTER_S)
        self._end = max(window.end_s for window in windows)
        self._moments = sorted({w.start_s for w in windows} | {w.end_s + s for w in windows for s in silences})

    @property
    def hour(self) -> float:
        return round(self._now / 3600, 6)

    def now(self) -> float:
        return self._now

    def save(self) -> None:
        """So that a resumed run goes on at this moment, with its transfers as far as they were."""
        self._stations.save()
        if not self._config.disclosure.cohorts:
            self._table.put(_Saved(self._now))
            return
        trips = {station: (t.task.key, t.posted, t.download, t.booked) for station, t in self._trips.items()}
        self._table.put(_Saved(self._now, trips))

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        if not returning:
            self.live(needed)

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        while len(found := list(filter(eligible, filter(self._is_live, self.members)))) < needed and not give_up():
            self._advance()
        return found

    def _is_live(self, station: int) -> bool:
        silence = self._plan[station].silence(self._now)
        return silence is None or silence < self._settings.away_s

    def _reach(self, station: int) -> Reach:
        silence = self._plan[station].silence(self._now)
        return Reach.ONLINE if silence is None else reach_after(silence, self._settings.grace_s, self._settings.away_s)

    def post(self, tasks: Mapping[int, Task], size_limit: int) -> None:
        for station, task in tasks.items():
            self.cancel([station])
            saved = self._saved.trips.pop(station, None)
            if saved is None or saved[0] != task.key:
                saved = task.key, self._now, self._stations.download(station, task), (Size(), Size())
            _, posted, download, booked = saved
            trains = task.phase == PHASE_TRAIN and task.secure.WhichOneof("step") in (None, "envelopes")
            ready = self._plan[station].after_moving(download.sent, posted) + trains * self._settings.train_s
            self._trips[station] = _Trip(task, posted, download, ready, booked=booked)
            self._warn_if_hopeless(station, ready, download.sent)

    def collect(self, until: Callable[[Answers], bool]) -> Answers:
        while not until(answers := self._answers()):
            self._advance()
        return answers

    def _answers(self) -> Answers:
        for station, trip in self._trips.items():
            if trip.answer is None and trip.ready <= min(self._now, self._deadline(trip)):
                self._work(station, trip)
        online = [station for station in self.members if self._reach(station) is Reach.ONLINE]
        answers = Answers(idle=[station for station in online if station not in self._trips])
        for station, trip in sorted(self._trips.items(), key=lambda item: (item[1].back, item[0])):
            deadline = self._deadline(trip)
            if trip.answer is not None and trip.back <= min(self._now, deadline):
                self._heard_from.add(station)
                if isinstance(trip.answer, Absence):
                    answers.absent[station] = trip.answer
                else:
                    answers.arrived[station] = trip.answer
            elif deadline <= self._now:
                was_online = self._plan[station].silence(deadline) is None
                answers.absent[station] = Absence(Dropped.LATE if was_online else Dropped.OFFLINE)
            else:
                answers.awaited[station] = self._reach(station)
        return answers

    def _deadline(self, trip: _Trip) -> float:
        return math.inf if self._settings.tasks_wait else trip.posted + self._settings.deadline_s

    def _work(self, station: int, trip: _Trip) -> None:
        self._report(f"hour {self._now / 3600:.1f}, {activity(trip.task, None)}")
        trip.answer, trip.upload = self._stations.answer(station, trip.task)
        trip.back = self._plan[station].after_moving(trip.upload.sent, trip.ready)
        self._warn_if_hopeless(station, trip.back, trip.download.sent + trip.upload.sent)

    def _warn_if_hopeless(self, station: int, done: float, size: int) -> None:
        """Every station's last task is cut short by the plan's end. It is news only of a station's first."""
        if done == math.inf and station not in self._heard_from and not self._saved.now:
            contacts = self._plan[station]
            log.warning(
                "Station %d can never finish a task: it has to move %d bytes or more, and from hour %.1f its contacts "
                "(%s of %s) carry %d",
                *(station, size, self._trips[station].posted / 3600, contacts.lines, self._settings.contacts),
                contacts.room(self._trips[station].posted),
            )
            self._heard_from.add(station)

    def _advance(self) -> None:
        place = bisect.bisect_right(self._moments, self._now)
        moments = self._moments[place : place + 1]
        moments += [moment for trip in self._trips.values() for moment in (trip.ready, trip.back, self._deadline(trip))]
        following = min((moment for moment in moments if moment > self._now), default=math.inf)
        if following > self._end:
            for station, trip in self._trips.items():
                self._book(station, trip)
            self.save()
            raise StoppedError(Outcome.OUT_OF_CONTACTS)
        self._now = following

    def cancel(self, stations: Collection[int]) -> None:
        for station in [station for station in stations if station in self._trips]:
            trip = self._trips.pop(station)
            self._book(station, trip)
            if trip.booked[0] == trip.download:
                self._stations.hold(station, trip.task)

    def _book(self, station: int, trip: _Trip) -> None:
        """Give the ledger as much of each transfer as has moved."""
        contacts = self._plan[station]
        down = trip.download.cut(math.inf if trip.ready <= self._now else contacts.room(trip.posted, self._now))
        up = trip.upload.cut(math.inf if trip.back <= self._now else contacts.room(trip.ready, self._now))
        for direction, moved, booked in zip((Direction.DOWN, Direction.UP), (down, up), trip.booked, strict=True):
            self._stations.book(station, direction, Size(moved.sent - booked.sent, moved.raw - booked.raw))
        trip.booked = down, up

    def tell(self, station: int, notice: str) -> None:
        """It is in the log already."""

    def profiles(self) -> Mapping[int, Profile]:
        return self._stations.profiles()

    def witnesses(self) -> Mapping[int, Witness]:
        return {}
