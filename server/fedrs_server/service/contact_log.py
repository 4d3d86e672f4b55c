"""When each station was last heard. It is saved, so that a restart forgets none that is down."""

import asyncio
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from fedrs_common import storage
from fedrs_proto.v1.coordinator_pb2 import Presence
from fedrs_server.service.stations import Stations

FORMAT = 1


@dataclass
class LastContact:
    name: str = ""
    kit_expires: int = 0
    heard: float = 0.0
    """In seconds since 1970."""
    number: int = 0
    """How many times the station has connected in this run."""


@dataclass(frozen=True)
class _Content:
    stations: dict[int, LastContact]


class ContactLog:
    """For the event loop's thread. It is only shown: who is waited for is the roster's business."""

    def __init__(self, file: Path, stations: Stations) -> None:
        self.last = storage.read_json(file, FORMAT).parsed(_Content).stations if file.exists() else {}
        self._file = file
        self._roster = stations.roster
        self._saved = asdict(_Content(self.last))
        self._saving = asyncio.Lock()
        stations.listeners.append(self)

    def connected(self, station: int) -> None:
        contact, earlier = self._roster.contacts[station], self.last.get(station, LastContact())
        self.last[station] = LastContact(contact.name, contact.kit_expires, time.time(), earlier.number + 1)

    def heard(self, station: int, message: Presence) -> None:
        self.last[station].heard = time.time()

    async def save(self) -> None:
        async with self._saving:
            if (content := asdict(_Content(self.last))) != self._saved:
                await asyncio.to_thread(storage.write_json, self._file, FORMAT, content)
                self._saved = content
