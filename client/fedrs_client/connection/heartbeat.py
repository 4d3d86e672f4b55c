"""The stream that a station keeps open to its coordinator. It has a thread, so training cannot silence it."""

import logging
import queue
import secrets
import threading
import time
from collections.abc import Iterator

import grpc

from fedrs_client.connection.inbox import Inbox
from fedrs_client.connection.link import Link
from fedrs_common.config.sections import Network
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.protocol.plan import Plan
from fedrs_common.rpc import channels
from fedrs_common.rpc.protocol_number import PROTOCOL, mismatch
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub

log = logging.getLogger(__name__)

_ACTIVITY_EVERY_S = 1.0
_CLOSING_S, _CLOSING_WITH_A_REASON_S = 1.0, 10.0
"""How long the coordinator is given to read the stream's last messages."""
_Outbox = queue.SimpleQueue[pb.Presence | None]


class Heartbeat:
    def __init__(self, link: Link, inbox: Inbox, name: str) -> None:
        self._link = link
        self._inbox = inbox
        hello = pb.Hello(instance=secrets.token_hex(8), name=name.encode(errors="replace").decode(), protocol=PROTOCOL)
        self._hello = pb.Presence(hello=hello)
        self._heartbeat_s = Network().heartbeat_s
        self._outbox = _Outbox()
        self._lock = threading.Lock()
        self._readiness: pb.Readiness | None = None
        self._ready_for = ""
        self._plan_text: str | None = None
        """That of the coordinator on this stream, once it has said."""
        self._edition = ""
        self._holdup: dict[str, str] = {}
        """By the plan under which it was said, as it may have counts."""
        self._activity_at = 0.0
        self._closing_s = _CLOSING_S
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_attending, name="heartbeat", daemon=True)

    def __enter__(self) -> "Heartbeat":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._outbox.put(None)
        self._thread.join(timeout=self._closing_s)

    def declare(self, plan_text: str, readiness: pb.Readiness | None) -> None:
        with self._lock:
            self._ready_for, self._readiness = plan_text, readiness
            self._send_readiness()

    def _send_readiness(self) -> None:
        """Under another plan the station has to prepare again, and that plan may promise not to see its counts."""
        if self._readiness is not None and self._ready_for == self._plan_text:
            self._outbox.put(pb.Presence(readiness=self._readiness))

    def acknowledge(self, edition: pb.Edition) -> None:
        """Say that the station needs no more of it, now and at the start of each later stream."""
        with self._lock:
            self._edition = edition.sha256
            self._outbox.put(pb.Presence(edition=edition.sha256))

    def bear_witness(self, witness: pb.Witness) -> None:
        """For the next stream, which may be to a coordinator that has been restored from a copy."""
        with self._lock:
            if self._readiness is not None:
                self._readiness.witness.CopyFrom(witness)

    def report(self, activity: str) -> None:
        if time.monotonic() - self._activity_at >= _ACTIVITY_EVERY_S:
            self._activity_at = time.monotonic()
            self._outbox.put(pb.Presence(activity=activity))

    def report_leaving(self, reason: str) -> None:
        """Say why the station is about to exit. Unlike an activity, this is never skipped."""
        self._closing_s = _CLOSING_WITH_A_REASON_S
        self._outbox.put(pb.Presence(leaving=reason))

    def report_holdup(self, plan_text: str, holdup: str) -> None:
        """Say why the station's folder is not taken in, now and on each later stream. An empty text clears it."""
        with self._lock:
            is_news, self._holdup = holdup != self._holdup.get(plan_text, ""), {plan_text: holdup}
            if is_news and plan_text == self._plan_text:
                self._outbox.put(pb.Presence(holdup=holdup))

    def _keep_attending(self) -> None:
        delays, turned_away_at, said = channels.backoff(), None, ""
        while not self._closed.is_set():
            try:
                for instruction in self._instructions():
                    # A connection outlives its kit, but no masked sum takes keys that an expired kit has signed.
                    if instruction.task.secure.HasField("terms"):
                        self._link.kit.require_unexpired()
                    self._deliver(instruction)
                    delays, turned_away_at, said = channels.backoff(), None, ""
            except grpc.RpcError as error:
                if refusal := self._link.refusal(error):
                    return self._inbox.fail(refusal)
                if error.code() == grpc.StatusCode.ALREADY_EXISTS:
                    # The other process may be this station's own last life, whose silence is not yet noticed.
                    turned_away_at = turned_away_at or time.monotonic()
                    if time.monotonic() - turned_away_at > _patience(error):
                        return self._inbox.fail(InputError(f"Refused: {error.details()} Stop it, or use another id."))
                elif not self._closed.is_set():
                    silence = f"No coordinator answers at {self._link.route}. Trying until one does."
                    curable_cause = self._link.curable_cause(error)
                    trouble = f"{curable_cause} Trying until it answers." if curable_cause else silence
                    if trouble != said and (curable_cause or self._inbox.ending is None):
                        log.warning("%s", trouble)
                        said = trouble
            except FedrsError as error:
                return self._inbox.fail(error)
            except ValueError:
                if not self._closed.is_set():  # Closing the channel under a call that is starting raises this.
                    raise
            self._closed.wait(next(delays))
        return None

    def _instructions(self) -> Iterator[pb.Instruction]:
        with self._lock:
            outbox = self._outbox = _Outbox()
            outbox.put(self._hello)
            outbox.put(pb.Presence(edition=self._edition))
            self._plan_text = None
        try:
            yield from CoordinatorStub(self._link.channel).Attend(self._presence(outbox))
        finally:
            outbox.put(None)

    def _presence(self, outbox: _Outbox) -> Iterator[pb.Presence]:
        while True:
            try:
                message = outbox.get(timeout=self._heartbeat_s)
            except queue.Empty:
                message = pb.Presence()
            if message is None:
                return
            yield message

    def _deliver(self, instruction: pb.Instruction) -> None:
        match instruction.WhichOneof("kind"):
            case "welcome":
                if problem := mismatch("this station", "the coordinator", instruction.welcome.protocol):
                    raise InputError(f"Cannot take part: {problem}")
                log.info("Connected to the coordinator at %s", self._link.address)
                plan = Plan.from_json(instruction.welcome.plan)
                self._heartbeat_s = plan.config.network.heartbeat_s
                with self._lock:
                    self._plan_text = instruction.welcome.plan
                    self._send_readiness()
                    if holdup := self._holdup.get(self._plan_text):
                        self._outbox.put(pb.Presence(holdup=holdup))
                self._outbox.put(pb.Presence())  # Wakes the sender, which is waiting out the old interval.
                self._inbox.welcome(instruction.welcome.plan)
            case "task":
                self._inbox.assign(instruction.task)
            case "cancel":
                self._inbox.cancel(instruction.cancel)
            case "notice":
                log.warning("%s", instruction.notice)
            case "edition":
                self._inbox.offer(instruction.edition)
            case "finish":
                self._outbox.put(pb.Presence(dismissed=True))
                self._inbox.finish(instruction.finish)


def _patience(error: grpc.RpcError) -> float:
    """How long the coordinator takes to notice that a station has gone silent, and a little more."""
    return 1.5 * next((float(item.value) for item in error.trailing_metadata() if item.key == "patience-s"), 15.0)
