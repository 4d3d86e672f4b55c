"""The run's whole ledger: what the coordinator counted, and what the data server reported."""

import threading
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from fedrs_common import storage
from fedrs_common.wire.ledger import Entry, Ledger

FORMAT = 1


class Accounts:
    """Saved apart from the checkpoints, because the bytes of a round that is lost were still spent."""

    def __init__(self, file: Path, *, pooled: bool) -> None:
        self._file = file
        self._saving = threading.Lock()
        saved = storage.read_json(file, FORMAT) if file.exists() else {"own": [], "reported": {}}
        self.own = Ledger((Entry(*entry) for entry in saved["own"]), pooled=pooled)
        self._reported = {name: [Entry(*entry) for entry in totals] for name, totals in saved["reported"].items()}

    def report(self, instance: str, totals: Iterable[Entry]) -> None:
        self._reported = {**self._reported, instance: list(totals)}

    def entries(self) -> list[Entry]:
        return Ledger(chain(self.own.entries(), *self._reported.values())).entries()

    def save(self) -> None:
        with self._saving:
            storage.write_json(self._file, FORMAT, {"own": self.own.entries(), "reported": self._reported})
