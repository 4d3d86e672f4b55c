"""The run's whole ledger: what the coordinator counted, and what the data server reported."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from fedrs_common import storage
from fedrs_common.wire.ledger import Entry, Ledger, growth

FORMAT = 1


@dataclass(frozen=True)
class _Saved:
    own: list[Entry]
    reported: dict[str, list[Entry]]


class Traffic:
    """Saved apart from the checkpoints, because the bytes of a round that is lost were still spent."""

    def __init__(self, file: Path, *, pooled: bool) -> None:
        self._file = file
        self._saving = threading.Lock()
        saved = storage.read_json(file, FORMAT).parsed(_Saved) if file.exists() else _Saved([], {})
        self.own = Ledger(saved.own, pooled=pooled)
        self._reported = saved.reported
        self._saved_reports = self._reported

    def catch_up(self, booked: Iterable[Entry]) -> None:
        """After a crash, the last checkpoint may have counted more of the coordinator's traffic than the file."""
        for entry in growth(self.entries(), booked):
            self.own.add(*entry)

    def save_reports(self) -> None:
        """A checkpoint cannot stand in for these, as it does not say which life of the data server counted what."""
        if self._reported != self._saved_reports:
            self.save()

    def report(self, instance: str, totals: Iterable[Entry]) -> None:
        self._reported = {**self._reported, instance: list(totals)}

    def entries(self) -> list[Entry]:
        return Ledger(chain(self.own.entries(), *self._reported.values())).entries()

    def save(self) -> None:
        with self._saving:
            reported = self._reported
            storage.write_json(self._file, FORMAT, {"own": self.own.entries(), "reported": reported})
            self._saved_reports = reported
