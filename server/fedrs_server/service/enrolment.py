"""Remembering the stations that are away across a restart, so that the run need not wait to see each again."""

import asyncio
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from fedrs_common import storage
from fedrs_proto.v1.coordinator_pb2 import Readiness
from fedrs_server.service.presence import Contact
from fedrs_server.service.stations import Stations

FORMAT = 1


@dataclass(frozen=True)
class _Enrolled:
    name: str
    silent_s: float
    """The time that the coordinator is down does not add to it, as no station can be heard then."""
    readiness: str


@dataclass(frozen=True)
class _Content:
    stations: dict[int, _Enrolled]


class Enrolment:
    """For the event loop's thread. Where no station may be away, it keeps nothing."""

    def __init__(self, file: Path, stations: Stations, away_s: float) -> None:
        self._file = file
        self._stations = stations
        self._is_kept = away_s > 0
        self._saving = asyncio.Lock()
        if not self._is_kept:
            file.unlink(missing_ok=True)
        elif file.exists():
            self._restore(storage.read_json(file, FORMAT).parsed(_Content))

    def _restore(self, content: _Content) -> None:
        stations, now = self._stations, time.monotonic()
        for station in content.stations.keys() - {*stations.revoked, *stations.withdrawn}:
            saved = content.stations[station]
            stations.roster.contacts[station] = Contact(now - saved.silent_s, name=saved.name)
            stations.enrol(station, Readiness.FromString(bytes.fromhex(saved.readiness)))

    async def save(self) -> None:
        if self._is_kept:
            async with self._saving:
                content = _Content({station: self._row(station) for station in sorted(self._stations.roster.enrolled)})
                await asyncio.to_thread(storage.write_json, self._file, FORMAT, asdict(content))

    def _row(self, station: int) -> _Enrolled:
        contact, said = self._stations.roster.contacts[station], self._stations.declared[station].readiness
        return _Enrolled(contact.name, time.monotonic() - contact.heard, said.SerializeToString().hex())
