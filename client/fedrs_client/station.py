"""A station's life: join, prepare its images, and answer tasks until the run ends."""

import logging
import secrets
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from fedrs_client.connection import transfers
from fedrs_client.connection.byte_limits import BudgetSpentError, ByteLimits
from fedrs_client.connection.heartbeat import Heartbeat
from fedrs_client.connection.inbox import Inbox, RunOverError, TaskOverError
from fedrs_client.connection.link import Check, Link
from fedrs_client.store import backbone, images
from fedrs_client.store.model_cache import ModelCache
from fedrs_client.store.state_folder import StateFolder
from fedrs_client.work.worker import DeclinedError, Worker, WorkerSetup
from fedrs_common import releases, storage
from fedrs_common.config import Config
from fedrs_common.credentials.kits import Kit, Policy, Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.models import network
from fedrs_common.process.program import RUN_OVER
from fedrs_common.protocol.plan import Plan
from fedrs_common.training import features
from fedrs_common.wire import chunks
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import coordinator_pb2 as pb
from fedrs_proto.v1.coordinator_pb2_grpc import CoordinatorStub
from fedrs_proto.v1.tensors_pb2 import Chunk

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    kit: Kit
    name: str
    state: StateFolder
    coordinator: str
    data_server: str | None
    data: Path | None
    aliases: object
    weights: str | None
    weights_hint: str | None
    device: torch.device
    limits: ByteLimits
    stay: bool


def serve(options: Options) -> None:
    inbox = Inbox()
    dial = partial(Link, options.coordinator, options.kit, Role.COORDINATOR, options.limits, inbox.fail)
    # Heartbeats have a connection of their own. On a slow link they would queue for minutes behind a transfer.
    with dial() as control, dial() as bulk, Heartbeat(control, inbox, options.name) as heartbeat:
        joined = None
        try:
            while True:
                plan_text = inbox.next_plan(even_if_over=not options.stay)
                joined = _agreed(Plan.from_json(plan_text), joined, stay=options.stay)
                with suppress(RunOverError):
                    _Run(options, bulk, inbox, heartbeat, plan_text).take_part()
                heartbeat.declare(None)
                if inbox.ending is not None:
                    log.info("%s: %s", RUN_OVER, inbox.ending)
                    if not options.stay:
                        return
        except BudgetSpentError as spent:
            log.warning("%s It is leaving.", spent)
        finally:
            options.limits.settle()


def _agreed(plan: Plan, joined: Plan | None, *, stay: bool) -> Plan:
    """What a station has let out is recorded by run, so the coordinator may not move it to another by itself."""
    if joined is None or plan.continues(joined) or (stay and plan.run_id != joined.run_id):
        return plan
    if plan.run_id == joined.run_id:
        raise FedrsError("The coordinator has changed settings that are fixed for a run. Ask its operator why.")
    raise FedrsError(
        "The coordinator has begun another run, and this station was started for one only. "
        "Start it again to take part, or give it --stay to follow every run."
    )


class _Run:
    """A station's part in one run."""

    def __init__(self, options: Options, link: Link, inbox: Inbox, heartbeat: Heartbeat, plan_text: str) -> None:
        self._options = options
        self._link = link
        self._stub = CoordinatorStub(link.channel)
        self._inbox = inbox
        self._heartbeat = heartbeat
        self._plan_text = plan_text
        self._plan = Plan.from_json(plan_text)
        self._note = log.info if self._plan.config.disclosure.cohorts else log.debug
        self._uploaded: dict[int, int] = {}
        """The largest answer so far in each phase, which is the guess at the next one's size."""

    def take_part(self) -> None:
        self._options.limits.join(self._plan.run_id)
        worker = self._prepare(partial(self._inbox.check, self._plan_text))
        while True:
            task = self._inbox.next_task(self._plan_text)
            try:
                self._perform(worker, task, partial(self._inbox.check, self._plan_text, task))
            except TaskOverError as over:
                self._note("Gave up %s: %s", task.key, str(over) or "the coordinator has moved on")

    def _prepare(self, check: Check) -> Worker:
        options, plan, state = self._options, self._plan, self._options.state
        _require_policy(options.kit.policy, plan.config)
        if plan.config.privacy.secure_aggregation and plan.release < releases.BOUND_MASKS:
            self._heartbeat.report("left: upgrade fedrs on the coordinator, whose masks lack a security fix")
            raise InputError("The coordinator's secure aggregation lacks a security fix. Upgrade fedrs there.")
        for other_run in set(state.transfers.glob("*/")) - {state.transfers / plan.run_id}:
            shutil.rmtree(other_run)
        check()
        source, encode, frozen = self._source(check), None, None
        if plan.backbone_sha256 or plan.blueprint.frozen:
            held = backbone.obtain(plan, options.weights, options.weights_hint, state.backbones, self._link, check)
            frozen = network.frozen_part(held, plan.blueprint)
            encode = features.encoder(held, plan.blueprint, options.device) if plan.blueprint.frozen else None

        hides_counts = not plan.config.disclosure.counts

        def progress(done: int) -> None:
            check()
            share = "" if hides_counts else f": {done / source.images:.0%}"  # Its steps would give the count away.
            self._heartbeat.report(f"{'encoding' if encode else 'decoding'} scenes{share}")

        holdings = state.holdings(plan, source, encode, progress)
        worker = Worker(
            WorkerSetup.of(plan, options.device, frozen),
            state.station,
            holdings,
            state.memory(plan),
            state.secure_sum(plan, options.kit),
        )
        readiness = pb.Readiness(run_id=plan.run_id, backbone_sha256=plan.backbone_sha256, dealt=options.data is None)
        counts = len(holdings.train), len(holdings.held_out)
        if hides_counts:
            readiness.witness.CopyFrom(self._witness(worker))
        else:
            readiness.train_images, readiness.test_images = counts
            readiness.class_counts.extend(plan.blueprint.task.class_counts(holdings.train.labels))
        self._heartbeat.declare(readiness)
        log.info("Ready on %s, with %d images to train on and %d held out", options.device, *counts)
        return worker

    def _witness(self, worker: Worker) -> pb.Witness:
        confirmed = worker.secure_sum.confirmed_round if worker.secure_sum else 0
        return pb.Witness(confirmed_round=confirmed, privacy_step=self._options.state.privacy_step(self._plan))

    def _source(self, check: Check) -> images.Source:
        options, config = self._options, self._plan.config
        if options.data is not None:
            return images.own_folder(options.data, config, options.aliases, self._plan.began)
        if config.data.path is None:
            raise InputError("This federation has no data server. Give the station its own images with --data FOLDER.")
        address = options.data_server or config.network.data_server
        with Link(address, options.kit, Role.DATA_SERVER, options.limits, self._inbox.fail) as link:
            return images.dealt(self._plan, link, options.state.share, check, self._heartbeat.report)

    def _perform(self, worker: Worker, task: pb.Task, check: Check) -> None:
        began = time.monotonic()
        if task.privacy_step:
            self._options.state.note_privacy_step(self._plan, task.privacy_step)
        try:
            answer = self._answer(worker, task, check)
            if task.privacy_step or worker.secure_sum:
                self._heartbeat.bear_witness(self._witness(worker))
            transfers.upload(self._link, task, *answer, check)
        except DeclinedError as declined:
            self._note("Declining %s: %s", task.key, str(declined) or "told to withhold it")
            if declined.reason == pb.Refusal.REASON_BUDGET:
                self._heartbeat.declare(None)
            refusal = pb.Refusal(task=task.key, reason=declined.reason, detail=str(declined))
            self._link.persist(lambda: self._stub.Decline(refusal, timeout=transfers.CALL_TIMEOUT_S), check)
        else:
            self._note("Answered %s in %.1f s", task.key, time.monotonic() - began)

    def _answer(self, worker: Worker, task: pb.Task, check: Check) -> tuple[Spool[Chunk], bool]:
        """Return the answer, and whether it is new. It stays on disk, in case the task comes again after a restart."""
        folder = self._options.state.transfers
        name = storage.fingerprint(self._plan.run_id, task.SerializeToString(deterministic=True).hex())
        for kept in folder.glob(f"answer-{task.phase}.{name}.*"):
            with suppress(chunks.PayloadError):
                if transfers.is_whole(answer := Spool(kept, Chunk)):
                    return answer, False
        for outdated in folder.glob(f"answer-{task.phase}.*"):
            outdated.unlink()

        held = ModelCache(worker.setup, self._link, folder / self._plan.run_id)
        if downloads := sum(part.bytes for part in task.parts if not held.has(part)):
            self._afford(downloads + self._uploaded.get(task.phase, downloads if task.phase == pb.PHASE_TRAIN else 0))
        encoded = worker.answer(task, {part.name: held.fetch(part, check) for part in task.parts}, check)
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
        if not self._options.limits.affords(size):
            raise DeclinedError(pb.Refusal.REASON_BUDGET, "it would pass its byte budget, and sits out this run")


def _require_policy(policy: Policy, config: Config) -> None:
    if policy.require_secure_aggregation and not config.privacy.secure_aggregation:
        raise InputError(
            "This station requires secure aggregation, and the run does not use it. Turn it on at the coordinator, "
            "or accept that with --allow-plain-aggregation."
        )
    if config.privacy.secure_aggregation and config.stations.cohort < policy.min_cohort:
        raise InputError(
            f"This station enters no sum of fewer than {policy.min_cohort} stations, and the run's cohorts have "
            f"{config.stations.cohort}. Raise stations.per_round at the coordinator, or lower --min-cohort."
        )
