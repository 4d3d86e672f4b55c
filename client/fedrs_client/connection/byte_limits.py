"""What a station may spend on its links: a rate, and a budget for each run."""

import threading
import time
from pathlib import Path
from typing import Any

from fedrs_common import storage
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.wire import pieces

FORMAT = 1
# Kept back from transfers, for declining a task and saying goodbye.
_RESERVE_BYTES = 16 * 1024
_LONGEST_LEASE_BYTES = 1 << 20


class BudgetSpentError(FedrsError):
    pass


class ByteLimits:
    """Bytes are written down before they are spent, a lease at a time, so a crash can only overcount."""

    def __init__(self, file: Path, *, max_rate: int | None, budget: int | None) -> None:
        self.max_rate = max_rate
        self.budget = budget
        self._file = file
        self._lock = threading.Lock()
        saved: dict[str, Any] = (
            storage.read_json(file, FORMAT) if budget and file.exists() else {"run_id": "", "spent": 0}
        )
        self._run_id: str = saved["run_id"]
        self._earlier: int = saved["spent"]
        self._since = self._leased = 0
        self._joined = False
        self._free_at = 0.0
        if budget is not None and self._earlier and not self.affords(0):
            raise InputError(
                f"This station has spent {self._earlier} bytes of its --byte-budget of {budget}, and cannot afford to "
                f"connect. Raise the budget, or if a new run has begun, delete {file}."
            )

    @property
    def unlimited(self) -> bool:
        return self.max_rate is None and self.budget is None

    def join(self, run_id: str) -> None:
        """A new run has a new budget. What it cost to learn the run's id is charged to it."""
        with self._lock:
            if run_id != self._run_id:
                self._run_id, self._earlier, self._since = run_id, 0, 0 if self._joined else self._since
            self._joined = True
            self._save(self._since)

    def affords(self, size: int) -> bool:
        cost = max(size * 1.012, pieces.on_the_wire(size, self.max_rate) if self.max_rate else 0)
        return self.budget is None or self._earlier + self._since + cost + _RESERVE_BYTES <= self.budget

    def seconds_for(self, size: int) -> float:
        """The least time in which the rate lets a transfer of that size through."""
        return pieces.on_the_wire(size, self.max_rate) / self.max_rate if self.max_rate else 0.0

    def spend(self, size: int) -> None:
        """Wait for the rate to allow `size` bytes, or raise if the budget does not."""
        with self._lock:
            if self.budget is not None:
                if self._earlier + self._since + size > self.budget:
                    raise BudgetSpentError(f"This station has spent its --byte-budget of {self.budget} for the run.")
                if self._since + size > self._leased:
                    self._save(self._since + size + min(self.budget // 200, _LONGEST_LEASE_BYTES))
            self._since += size
            now = time.monotonic()
            self._free_at = due = max(self._free_at, now - 0.01) + (size / self.max_rate if self.max_rate else 0)
        time.sleep(max(0.0, due - now))

    def settle(self) -> None:
        with self._lock:
            self._save(self._since)

    def _save(self, leased: int) -> None:
        self._leased = leased
        if self.budget is not None:
            storage.write_json(self._file, FORMAT, {"run_id": self._run_id, "spent": self._earlier + leased})
