"""The stations as the round engine sees them. The gRPC service and the simulator each provide a fleet."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from fedrs_common.errors import FedrsError
from fedrs_common.wire.chunks import OutOfRangeError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import Refusal, Task, Witness
from fedrs_proto.v1.tensors_pb2 import Chunk


class Dropped(StrEnum):
    WITHHELD = "withheld"
    OFFLINE = "offline"
    LATE = "late"
    REFUSED = "refused"
    BUDGET = "budget"
    SURPLUS = "surplus"
    REVOKED = "revoked"


class Absence(NamedTuple):
    reason: Dropped
    detail: str = ""
    cause: Refusal.Reason.ValueType = Refusal.REASON_UNSPECIFIED

    @staticmethod
    def declined(reason: Refusal.Reason.ValueType, detail: str) -> "Absence":
        reasons = {Refusal.REASON_WITHHELD: Dropped.WITHHELD, Refusal.REASON_BUDGET: Dropped.BUDGET}
        return Absence(reasons.get(reason, Dropped.REFUSED), detail, reason)

    @staticmethod
    def refused(error: FedrsError) -> "Absence":
        cause = Refusal.REASON_DIVERGED if isinstance(error, OutOfRangeError) else Refusal.REASON_INVALID
        return Absence(Dropped.REFUSED, str(error), cause)


@dataclass
class Answers:
    """Each station that was asked is in exactly one of the two."""

    arrived: dict[int, Spool[Chunk]] = field(default_factory=dict)
    absent: dict[int, Absence] = field(default_factory=dict)


class Profile(NamedTuple):
    """The counts are empty where privacy hides them."""

    name: str = ""
    train_images: int = 0
    test_images: int = 0
    class_counts: tuple[int, ...] = ()


class StoppedError(Exception):
    """Raised by a fleet, to end the run at its last committed round."""


def anyone(station: int) -> bool:
    return True


def never() -> bool:
    return False


class Fleet(Protocol):
    """Every method may block."""

    @property
    def revoked(self) -> Collection[int]: ...

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        """Wait to begin: for `returning` to come back within their grace, or with none, for `needed` stations."""

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        """Return the stations that can take a task, in order, once there are enough or `give_up` says so."""

    def ask(self, tasks: Mapping[int, Task], size_limit: int, enough: int | None = None) -> Answers:
        """Hand out tasks, and wait until each is answered or given up on, or until `enough` are answered."""

    def tell(self, station: int, notice: str) -> None: ...

    def witnesses(self) -> Mapping[int, Witness]:
        """How far each station knew the run to have come when it connected."""

    def profiles(self) -> Mapping[int, Profile]:
        """What each station has said of itself."""
