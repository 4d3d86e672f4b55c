"""What a page says of each station."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedrs_common.wire.ledger import EVERYONE, Entry
from fedrs_proto.v1.control_pb2 import StationStatus
from fedrs_server.run.attendance import Dropout

ONLINE = ("preparing", "idle", "working", "ready")
STATES = ("awaited", *ONLINE, "away", "offline", "revoked", "withdrawn")


@dataclass
class StationRow:
    id: int
    name: str = ""
    live: StationStatus = field(default_factory=lambda: StationStatus(state="awaited"))
    counted: int = 0
    capped: int = 0
    staleness: list[int] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)

    @property
    def all_sent(self) -> int:
        return self.sent.total()

    @property
    def state(self) -> str:
        """A station that has left because the run is over is no cause for alarm."""
        return "dismissed" if self.live.sent_home else self.live.state


def station_rows(
    expected: Iterable[int],
    names: Mapping[str, str],
    statuses: Iterable[StationStatus],
    records: Sequence[Mapping[str, Any]],
    dropouts: Iterable[Dropout],
    entries: Iterable[Entry],
) -> list[StationRow]:
    rows = {station: StationRow(station) for station in expected}

    def row(station: int | str) -> StationRow:
        return rows.get(int(station)) or rows.setdefault(int(station), StationRow(int(station)))

    for key, name in names.items():
        row(key).name = name
    for live in statuses:
        row(live.id).live = live
        row(live.id).name = live.name or row(live.id).name
    for record in records:
        for station in record["aggregated"]:
            row(station).counted += 1
        for station in record.get("capped", ()):
            row(station).capped += 1
        for key, steps in record.get("staleness", {}).items():
            row(key).staleness.append(steps)
    for dropout in dropouts:
        row(dropout.station).dropped[dropout.reason] += 1
    for entry in (entry for entry in entries if entry.station != EVERYONE):
        row(entry.station).sent[entry.kind] += entry.sent
    return [rows[station] for station in sorted(rows)]
