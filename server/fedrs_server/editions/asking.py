"""The seam between the edition loop and the way in which statistics are asked for."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fedrs_server.aggregation.summation import Sum
from fedrs_server.fleet import Absence, Fleet
from fedrs_server.run.attendance import record_of
from fedrs_server.store.checkpoints import Checkpoint
from fedrs_server.store.progress import Draw, Progress, Record


@dataclass(frozen=True)
class Asked:
    """What came of asking for one edition, besides the statistics that were kept."""

    edition: int
    record: Record
    """Who was asked, and who dropped out and why, as rounds.jsonl says it."""
    turned_away: list[int] = field(default_factory=list)
    """The stations whose statistics would only be left out again."""

    @staticmethod
    def nobody(edition: int, refused: Mapping[int, Absence] | None = None) -> "Asked":
        """Describe an edition for which no cohort was drawn."""
        return Asked(edition, record_of(Draw(edition, 1, [], [], []), Sum(absent=dict(refused or {}))))


class Asking(Protocol):
    def begin(self, fleet: Fleet, progress: Progress, *, is_over: bool) -> None:
        """Take up what was under way before a restart."""

    def ask_and_keep(self, fleet: Fleet, checkpoint: Checkpoint, give_up: Callable[[], bool]) -> Asked | None:
        """Ask for statistics and keep them, until an edition is due. Return None if `give_up` ends the wait."""

    def has_heard_all(self, fleet: Fleet, progress: Progress) -> bool:
        """Whether there can be no further edition unless something changes. Any thread may ask."""

    def tidy(self) -> None:
        """Delete what a committed edition needs no more."""

    def forget(self, fleet: Fleet, station: int) -> None:
        """Close a withdrawn station's task, and any other that names a model with a part of it."""

    def why_unasked(self, stations: Collection[int]) -> str:
        """What the summary says of these stations, which no record names."""
