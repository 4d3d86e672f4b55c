"""The figures that a page shows, worked out from what a run has recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fedrs_common import tasks
from fedrs_common.algorithms import BASELINES
from fedrs_common.config import Config
from fedrs_common.credentials.kits import expiry_warning
from fedrs_common.models.registry import PATCH
from fedrs_common.process.logs import by_reason, ids
from fedrs_common.tasks.base import ClassScore, balanced_accuracy
from fedrs_common.wire.ledger import EVERYONE, Entry, Kind
from fedrs_proto.v1.control_pb2 import StationStatus, Status
from fedrs_server.reports import faults
from fedrs_server.reports.charts import Line

_MOST_STATIONS = 2000


class Traffic(NamedTuple):
    kind: str
    sent: int
    raw: int


@dataclass
class StationRow:
    id: int
    name: str = ""
    live: StationStatus | None = None
    counted: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)

    @property
    def all_sent(self) -> int:
        return self.sent.total()

    @property
    def state(self) -> str:
        return self.live.state if self.live else "awaited"


@dataclass(frozen=True)
class RunView:
    config: Config
    summary: Mapping[str, Any]
    records: Sequence[Mapping[str, Any]]
    entries: Sequence[Entry]
    status: Status | None = None
    """Only while a coordinator runs."""

    @property
    def outcome(self) -> str:
        return self.status.outcome if self.status else self.summary["outcome"]

    def line(self, name: str, key: str, by: str = "round") -> Line:
        return Line(name, [(r[by], r[key]) for r in self.records if r.get(key) is not None and by in r])

    def by_bytes(self, name: str) -> Line:
        """Accuracy against all the traffic up to its round, patches included."""
        spent = np.cumsum([sum(record["bytes"].values()) for record in self.records]).tolist()
        return Line(
            name, [(b, r["accuracy"]) for b, r in zip(spent, self.records, strict=True) if r["accuracy"] is not None]
        )

    @cached_property
    def traffic(self) -> list[Traffic]:
        sent, raw = Counter[str](), Counter[str]()
        for entry in self.entries:
            sent[entry.kind] += entry.sent
            raw[entry.kind] += entry.raw
        return [Traffic(kind, sent[kind], raw[kind]) for kind in Kind if sent[kind]]

    @property
    def masked_away(self) -> int:
        """The raw bytes of the pixels that never left the data server."""
        size, ratio = self.config.image_size, self.config.patches.mask_ratio
        visible = sum(kind.raw for kind in self.traffic if kind.kind == Kind.PATCHES)
        return round(visible * ((size // PATCH) ** 2 / self.config.visible_patches - 1)) if ratio else 0

    def _dropouts(self) -> Iterator[tuple[int, int, str]]:
        for record in self.records:
            for attempt in [*record["attempts"], record]:
                yield from ((record["round"], int(station), why) for station, why in attempt["dropped"].items())

    @cached_property
    def reasons(self) -> list[tuple[str, int]]:
        return Counter(reason for _, _, reason in self._dropouts()).most_common()

    @cached_property
    def dropouts(self) -> list[tuple[int, str, str]]:
        """Round, reason and stations, the latest first."""
        grouped = defaultdict[tuple[int, str], set[int]](set)
        for number, station, reason in self._dropouts():
            grouped[number, reason].add(station)
        return [(*key, ids(stations)) for key, stations in sorted(grouped.items(), reverse=True)]

    @cached_property
    def faults(self) -> list[faults.Fault]:
        return faults.of(self.records)

    @cached_property
    def stations(self) -> list[StationRow]:
        count = 0 if self.config.training.algorithm in BASELINES else min(self.config.stations.count, _MOST_STATIONS)
        rows = {station: StationRow(station) for station in range(count)}

        def row(station: int) -> StationRow:
            return rows.get(station) or rows.setdefault(station, StationRow(station))

        for station, name in self.summary["names"].items():
            row(int(station)).name = name
        for live in self.status.stations if self.status else ():
            row(live.id).live, row(live.id).name = live, live.name or row(live.id).name
        for station in (station for record in self.records for station in record["aggregated"]):
            row(station).counted += 1
        for _, station, reason in self._dropouts():
            row(station).dropped[reason] += 1
        for entry in (entry for entry in self.entries if entry.station != EVERYONE):
            row(entry.station).sent[entry.kind] += entry.sent
        return [rows[station] for station in sorted(rows)]

    @property
    def states(self) -> Counter[str]:
        return Counter(station.state for station in self.stations)

    @property
    def class_scores(self) -> list[ClassScore]:
        return self.task.class_scores(self.summary)

    @property
    def task(self) -> tasks.LearningTask:
        return tasks.create(self.summary["classes"], self.config.data.task)

    @property
    def balanced_accuracy(self) -> float | None:
        """Not from the summary's key, which release 1 did not write."""
        return balanced_accuracy(self.class_scores)

    @property
    def warnings(self) -> list[str]:
        if self.status is None:
            left_out = self.summary.get("left_out")
            return [f"Not in the model: {by_reason(left_out)}"] if left_out else []
        expiries = {"the coordinator": self.status.kit_expires}
        expiries |= {f"station {s.id}": s.kit_expires for s in self.status.stations if s.state != "revoked"}
        found = (expiry_warning(whose, datetime.fromtimestamp(at, UTC)) for whose, at in expiries.items() if at)
        return [warning for warning in found if warning]
