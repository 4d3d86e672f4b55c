"""Who is owed the model, and who has it. It is saved, so that a restart goes on waiting for the others only."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fedrs_common.facts import Facts


@dataclass(frozen=True)
class _Saved:
    sha256: str = ""
    participants: list[int] = field(default_factory=list)
    served: list[int] = field(default_factory=list)


class Deliveries:
    def __init__(self, facts: Facts) -> None:
        self._table = facts.table("deliveries", _Saved)
        saved = self._table.get() or _Saved()
        self._before_this_start = self._sha256 = saved.sha256
        self._participants = set(saved.participants)
        self.served = set(saved.served)
        """The stations that need no more of the newest model: they hold it, or cannot afford it."""

    def open(self, sha256: str, participants: Iterable[int]) -> None:
        self._participants.update(participants)
        if sha256 != self._sha256:
            self._sha256, self.served = sha256, set()

    @property
    def is_repeat(self) -> bool:
        """Whether an earlier start of the coordinator offered this same edition."""
        return self._sha256 == self._before_this_start

    @property
    def owed(self) -> set[int]:
        return self._participants - self.served

    def save(self) -> None:
        self._table.put(_Saved(self._sha256, sorted(self._participants), sorted(self.served)))
