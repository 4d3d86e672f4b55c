"""The seam between asking a cohort for a sum and how that sum is obtained."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedrs_common.tensors import Tensors
from fedrs_proto.v1.coordinator_pb2 import Refusal, Task
from fedrs_server.aggregation.answers import Settled
from fedrs_server.fleet import Absence, Fleet
from fedrs_server.store.checkpoints import Checkpoint


@dataclass(frozen=True)
class Request:
    common: Task
    """What the stations' tasks have in common."""
    tasks: Mapping[int, Task]
    enough: int | None = None
    """How many answers close it early."""
    scales: Sequence[float] = ()
    """The sizes of the changes in the last round's sum. Without any, a sum in a narrow ring is gauged first."""
    settled: Settled | None = None
    """What a solved head has already, if the answers are statistics for it. Their stations can enter no other sum."""
    patient: bool = True
    """Whether it waits for stations that are away."""
    start: Checkpoint | None = None
    """The checkpoint that a sum of updates will move."""


@dataclass(frozen=True)
class Sum:
    total: Tensors = field(default_factory=Tensors)
    counted: list[int] = field(default_factory=list)
    absent: dict[int, Absence] = field(default_factory=dict)
    final: bool = False
    """Whether it may not be tried again, even though nobody was counted."""
    scales: list[float] = field(default_factory=list)
    """The sizes of its changes, for the request of the next round's sum."""
    clipped: float | None = None
    """The share of the values that a secure sum had to clip."""
    wrapped: float | None = None
    """The share of the sums that wrapped around a narrow ring."""
    spoilt: bool = False
    """Whether it was discarded because too many wrapped."""
    capped: list[int] = field(default_factory=list)
    """The stations whose weight the rule has cut."""
    accuracies: dict[int, float] = field(default_factory=dict)
    """In a plain sum of scores, the accuracy of each station that has images to score on."""

    @property
    def refusals(self) -> dict[int, str]:
        return {station: why.detail for station, why in self.absent.items() if why.is_fault}

    def refused_for(self, cause: Refusal.Reason.ValueType) -> list[int]:
        return [station for station, why in self.absent.items() if why.cause == cause]


class Summation(Protocol):
    @property
    def smallest(self) -> int:
        """The fewest answers of which there can be a sum at all."""

    def quorum(self, cohort: int) -> int:
        """The fewest updates that make a round, in a cohort of this size."""

    def sum(self, fleet: Fleet, request: Request) -> Sum: ...

    def sealed_round(self) -> int:
        """The last round whose updates stations were asked to bind themselves to, or 0."""
