"""One task from start to end: its downloads, its answer and its upload."""

import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from fedrs_client.connection import transfers
from fedrs_client.connection.byte_limits import ByteLimits
from fedrs_client.connection.inbox import TaskOverError
from fedrs_client.connection.link import Check, Link
from fedrs_client.store.model_cache import ModelCache
from fedrs_client.work.worker import DeclinedError, Worker
from fedrs_common import storage
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from fedrs_proto.v1.tensors_pb2 import Chunk

log = logging.getLogger(__name__)


class Outgoing(Protocol):
    """Is told of everything before it leaves the station."""

    def answer(self, task: pb.Task, answer_id: str, size: int) -> None:
        """Again with the same id, if its upload is taken up again."""

    def refusal(self, task: pb.Task, refusal: pb.Refusal) -> None: ...


class Answering:
    def __init__(self, worker: Worker, link: Link, folder: Path, limits: ByteLimits, outgoing: Outgoing) -> None:
        self._worker = worker
        self._plan = worker.setup.plan
        self._link = link
        self._folder = folder
        self._limits = limits
        self._outgoing = outgoing
        self._note = log.info if self._plan.config.disclosure.cohorts else log.debug
        self._uploaded: dict[int, int] = {}
        """The largest answer so far in each phase, which is the guess at the next one's size."""

    def perform(self, task: pb.Task, check: Check) -> None:
        began = time.monotonic()
        try:
            self._answer_or_decline(task, check, began)
        except TaskOverError as over:
            self._note("Gave up %s: %s", task.key, str(over) or "the coordinator has moved on")

    def _answer_or_decline(self, task: pb.Task, check: Check, began: float) -> None:
        try:
            answer, is_new = self._answer(task, check)
        except DeclinedError as declined:
            self._note("Declining %s: %s", task.key, str(declined) or "told to withhold it")
            refusal = pb.Refusal(task=task.key, reason=declined.reason, detail=str(declined))
            self._outgoing.refusal(task, refusal)
            stub = CoordinatorStub(self._link.channel)
            self._link.persist(lambda: stub.Decline(refusal, timeout=transfers.CALL_TIMEOUT_S), check)
        else:
            self._outgoing.answer(task, answer.path.suffix[1:], answer.size)
            transfers.upload(self._link, task, answer, is_new, check)
            self._note("Answered %s in %.1f s", task.key, time.monotonic() - began)

    def _answer(self, task: pb.Task, check: Check) -> tuple[Spool[Chunk], bool]:
        """Return the answer, and whether it is new. It stays on disk, in case the task comes again after a restart."""
        folder = self._folder
        name = storage.fingerprint(self._plan.run_id, task.SerializeToString(deterministic=True).hex())
        for kept in folder.glob(f"answer-{task.phase}.{name}.*"):
            with suppress(chunks.PayloadError):
                if transfers.is_whole(answer := Spool(kept, Chunk)):
                    return answer, False
        for outdated in folder.glob(f"answer-{task.phase}.*"):
            outdated.unlink()

        held = ModelCache(self._worker.setup, self._link, folder / self._plan.run_id)
        if downloads := sum(part.bytes for part in task.parts if not held.has(part)):
            self._afford(downloads + self._uploaded.get(task.phase, downloads if task.phase == pb.PHASE_TRAIN else 0))
        encoded = self._worker.answer(task, {part.name: held.fetch(part, check) for part in task.parts}, check)
        answer = Spool(folder / f"answer-{task.phase}.{name}.{secrets.token_hex(8)}", Chunk)
        answer.extend(encoded)
        self._uploaded[task.phase] = max(answer.size, self._uploaded.get(task.phase, 0))
        try:
            self._afford(answer.size)
        except DeclinedError:
            answer.delete()
            raise
        return answer, True

    def _afford(self, size: int) -> None:
        if not self._limits.affords(size):
            raise DeclinedError(pb.Refusal.REASON_BUDGET, "it would pass its byte budget, and sits out this run")
