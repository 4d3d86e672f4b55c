"""The stations as the rounds see them. The gRPC service and the simulator each provide a fleet."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple, Protocol

from fedrs_common.errors import FedrsError, ImpossibleError
from fedrs_common.process.logs import ids
from fedrs_common.wire.chunks import OutOfRangeError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import PHASE_EVALUATE, Refusal, Task, Witness
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.store.progress import Outcome, Profile


class Dropped(StrEnum):
    WITHHELD = "withheld"
    OFFLINE = "offline"
    LATE = "late"
    REFUSED = "refused"
    BUDGET = "budget"
    SURPLUS = "surplus"
    REVOKED = "revoked"
    STALE = "stale"
    WITHDRAWN = "withdrawn"
    SCREENED = "screened"


FAULTS = (Dropped.REFUSED, Dropped.SCREENED)


class Absence(NamedTuple):
    """Why a station that was asked has no answer in the sum."""

    reason: Dropped
    detail: str = ""
    cause: Refusal.Reason.ValueType = Refusal.REASON_UNSPECIFIED

    @staticmethod
    def declined(cause: Refusal.Reason.ValueType, detail: str) -> "Absence":
        reasons = {
            Refusal.REASON_WITHHELD: Dropped.WITHHELD,
            Refusal.REASON_BUDGET: Dropped.BUDGET,
            Refusal.REASON_TOO_SLOW: Dropped.LATE,
        }
        return Absence(reasons.get(cause, Dropped.REFUSED), detail, cause)

    @staticmethod
    def refused(error: FedrsError) -> "Absence":
        causes = {OutOfRangeError: Refusal.REASON_DIVERGED, ImpossibleError: Refusal.REASON_IMPOSSIBLE}
        return Absence(Dropped.REFUSED, str(error), causes.get(type(error), Refusal.REASON_INVALID))

    @staticmethod
    def screened(why: str) -> "Absence":
        """`why` is shown to the station and in the report, such as "its change is 9 times the usual length"."""
        return Absence(Dropped.SCREENED, why)

    @property
    def is_fault(self) -> bool:
        """Whether it was for what the station sent, or would have sent."""
        return self.reason in FAULTS

    @property
    def would_recur(self) -> bool:
        """Whether the same images would give the same again."""
        return self.reason == Dropped.SCREENED or self.cause == Refusal.REASON_IMPOSSIBLE


class Reach(Enum):
    ONLINE = auto()
    SILENT = auto()
    """The station has been silent for less than its grace."""
    AWAY = auto()
    """For longer, and less than `stations.away_s`."""
    GONE = auto()
    """Silent for longer than a task waits for it."""


@dataclass
class Answers:
    """What has come of the open tasks. Each of their stations is in exactly one of the first three."""

    arrived: dict[int, Spool[Chunk]] = field(default_factory=dict)
    """The answers that are whole, in the order of arrival."""
    absent: dict[int, Absence] = field(default_factory=dict)
    awaited: dict[int, Reach] = field(default_factory=dict)
    idle: list[int] = field(default_factory=list)
    """The other stations that are online and ready."""

    def of(self, stations: Collection[int]) -> "Answers":
        return Answers(
            {station: answer for station, answer in self.arrived.items() if station in stations},
            {station: why for station, why in self.absent.items() if station in stations},
            {station: reach for station, reach in self.awaited.items() if station in stations},
        )


class StoppedError(Exception):
    """Raised by any wait of a fleet, to end the run at its last committed round."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome


def anyone(station: int) -> bool:
    return True


def never() -> bool:
    return False


class Fleet(Protocol):
    """A station has one open task at most. The conditions that are passed in may be called from any thread."""

    @property
    def members(self) -> Collection[int]:
        """The stations that may yet take part, as far as is known."""

    @property
    def revoked(self) -> Collection[int]: ...

    @property
    def withdrawn(self) -> Collection[int]: ...

    @property
    def hour(self) -> float | None:
        """The time on a contact plan's clock, if there is one."""

    def now(self) -> float:
        """In seconds, on the fleet's own clock."""

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        """Wait to begin: for `returning` to come back within their grace, or with none, for `needed` stations."""

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        """Return the stations that can be given a task, in order, once there are enough or `give_up` says so.

        With `stations.away_s`, some of them may be away.
        """

    def post(self, tasks: Mapping[int, Task], size_limit: int) -> None:
        """Open tasks, and return at once. An answer of more than `size_limit` bytes is refused."""

    def collect(self, until: Callable[[Answers], bool]) -> Answers:
        """Wait until the answers are as `until` wants them. The tasks stay open."""

    def cancel(self, stations: Collection[int]) -> None:
        """Close their tasks. Those that are still at work are told to stop."""

    def tell(self, station: int, notice: str) -> None: ...

    def profiles(self) -> Mapping[int, Profile]:
        """What each station has said of itself."""

    def witnesses(self) -> Mapping[int, Witness]:
        """How far each station knew the run to have come when it connected."""


def ask(
    fleet: Fleet, tasks: Mapping[int, Task], size_limit: int, enough: int | None = None, *, patient: bool = True
) -> Answers:
    """Give a cohort its tasks, and wait for the first `enough` answers, or until no more will come.

    Only if it is `patient` does it wait for stations that are away.
    """
    hopeless = {Reach.GONE} if patient else {Reach.GONE, Reach.AWAY}

    def over(everyones: Answers) -> bool:
        answers = everyones.of(tasks)
        full = enough is not None and len(answers.arrived) >= enough
        return full or hopeless.issuperset(answers.awaited.values())

    fleet.post(tasks, size_limit)
    answers = fleet.collect(over).of(tasks)
    fleet.cancel(tasks)
    in_order = list(answers.arrived.items())
    first = dict(in_order[:enough])
    absent = answers.absent | {station: Absence(Dropped.SURPLUS) for station, _ in in_order[len(first) :]}
    for station, reach in answers.awaited.items():
        absent[station] = Absence(Dropped.SURPLUS if reach is Reach.ONLINE else Dropped.OFFLINE)
    return Answers(first, absent)


def idle(fleet: Fleet) -> list[int]:
    return fleet.collect(lambda answers: True).idle


def activity(task: Task, cohort: Collection[int] | None) -> str:
    """What a fleet is doing, for people to read. The cohort is None where it is a secret."""
    if task.phase == PHASE_EVALUATE:
        return f"round {task.round}: evaluating"
    return f"round {task.round}: training" + ("" if cohort is None else f" on stations {ids(cohort)}")
