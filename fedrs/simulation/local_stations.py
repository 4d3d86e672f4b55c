"""The real stations' work, done in this process. The ledger gets their payloads, but no control traffic."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from fedrs_client.store.model_cache import seeded_model
from fedrs_client.work.worker import DeclinedError, Worker
from fedrs_common.protocol.layouts import MODEL
from fedrs_common.tensors import Tensors
from fedrs_common.wire import chunks, versions
from fedrs_common.wire.ledger import Direction, Kind
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1.coordinator_pb2 import Part, Task
from fedrs_proto.v1.tensors_pb2 import Chunk
from fedrs_server.fleet import Absence
from fedrs_server.run.setup import Setup
from fedrs_server.service.uploads import Uploads
from fedrs_server.store.progress import Profile


class Size(NamedTuple):
    sent: int = 0
    raw: int = 0

    @staticmethod
    def of(payload: Sequence[Chunk]) -> "Size":
        return Size(chunks.sent_size(payload), sum(map(chunks.raw_size, payload)))

    def cut(self, most: float) -> "Size":
        return self if most >= self.sent else Size(int(most), int(self.raw * most / self.sent))


class LocalStations:
    def __init__(self, setup: Setup, workers: Sequence[Worker]) -> None:
        self.ids = [worker.station for worker in workers]
        self._setup = setup
        self._workers = workers
        self._uploads = Uploads(setup.folder.spool, setup.config.disclosure)
        self._decoded: dict[str, tuple[str, Tensors]] = {}
        self._saved = setup.folder.facts.table("held", dict[str, str])
        seeded = versions.name_of(seeded_model(workers[0].setup))
        self._held = {f"{station}/{MODEL}": seeded for station in self.ids}
        self._held |= self._saved.get() or {}

    def save(self) -> None:
        """Note the version that each station holds, so that a resumed run counts the same bytes."""
        if self._setup.config.disclosure.cohorts:
            self._saved.put(self._held)

    def download(self, station: int, task: Task) -> Size:
        """What the station has to fetch for a task."""
        held = {part.name: self._held.get(f"{station}/{part.name}", "") for part in task.parts}
        lacking = (part for part in task.parts if held[part.name] != part.version)
        return Size.of([chunk for part in lacking for chunk in self._setup.versions.fetch(part, held[part.name]) or []])

    def hold(self, station: int, task: Task) -> None:
        self._held |= {f"{station}/{part.name}": part.version for part in task.parts}

    def answer(self, station: int, task: Task) -> tuple[Spool[Chunk] | Absence, Size]:
        parts = {part.name: self._received(part) for part in task.parts}
        try:
            answer = list(self._workers[station].answer(task, parts, lambda: None))
        except DeclinedError as declined:
            return Absence.declined(declined.reason, str(declined)), Size()
        spool = self._uploads.spool(station, task, "0")
        spool.delete()
        spool.extend(answer)
        return spool, Size.of(answer)

    def _received(self, part: Part) -> Tensors:
        """Decoded once for a whole cohort."""
        if part.name not in self._decoded or self._decoded[part.name][0] != part.version:
            self._decoded[part.name] = part.version, self._setup.versions.as_received(part)
        return self._decoded[part.name][1]

    def book(self, station: int, direction: Direction, size: Size) -> None:
        if size.sent:
            kind = Kind.MODEL if direction is Direction.DOWN else Kind.UPDATE
            self._setup.traffic.own.add(station, direction, kind, *size)

    def profiles(self) -> Mapping[int, Profile]:
        return self._profiles

    @cached_property
    def _profiles(self) -> Mapping[int, Profile]:
        config = self._setup.config
        if not (config.disclosure.counts or config.noised or config.data.coarse_labels):
            return {}
        return {worker.station: Profile.of("", worker.declaration(), len(config.classes)) for worker in self._workers}
