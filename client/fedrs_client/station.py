"""A station's life: join, prepare its images, and answer tasks until the run ends, and keep the model."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fedrs_client import preparation
from fedrs_client.answering import Answering
from fedrs_client.connection.byte_limits import BudgetSpentError
from fedrs_client.connection.heartbeat import Heartbeat
from fedrs_client.connection.inbox import Inbox, RunOverError, TaskOverError
from fedrs_client.connection.link import Link
from fedrs_client.options import Options
from fedrs_client.results.model import ModelCopy
from fedrs_client.store.state_folder import StateFolder
from fedrs_client.work.worker import Worker
from fedrs_common import releases
from fedrs_common.config import Config
from fedrs_common.credentials.kits import Policy, Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.process.program import RUN_OVER
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1 import coordinator_pb2 as pb

log = logging.getLogger(__name__)


def serve(options: Options) -> bool:
    """Return whether it left because the run is over."""
    inbox = Inbox()
    dial = partial(Link, options.coordinator, options.kit, Role.COORDINATOR, options.limits, inbox.fail)
    # Heartbeats have a connection of their own. On a slow link they would queue for minutes behind a transfer.
    with dial() as control, dial() as bulk, Heartbeat(control, inbox, options.name) as heartbeat:
        joined, kept = None, _Kept()
        try:
            while True:
                plan_text = inbox.next_plan(even_if_over=not options.stay)
                joined = _agreed(Plan.from_json(plan_text), joined, stay=options.stay)
                _Run(options, bulk, inbox, heartbeat, plan_text, kept).take_part()
                if (ending := inbox.ending) is not None:
                    if kept.run_id != joined.run_id:
                        log.warning("This station gets no model: %s", _why_no_model(joined, ending))
                    log.info("%s: %s", RUN_OVER, ending)
                    if not options.stay:
                        return True
        except BudgetSpentError as spent:
            log.warning("%s It is leaving.", spent)
            return False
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


def _why_no_model(plan: Plan, ending: str) -> str:
    if plan.release < releases.EDITIONS:
        return "the coordinator's release of fedrs sends none. Ask its operator for it"
    return f"the run ended as {ending!r} before one had reached it"


@dataclass
class _Kept:
    """The last edition that this process has dealt with."""

    run_id: str = ""
    edition: pb.Edition | None = None


class _Run:
    """A station's part in one run."""

    def __init__(
        self, options: Options, link: Link, inbox: Inbox, heartbeat: Heartbeat, plan_text: str, kept: _Kept
    ) -> None:
        self._options = options
        self._link = link
        self._inbox = inbox
        self._heartbeat = heartbeat
        self._plan_text = plan_text
        self._plan = plan = Plan.from_json(plan_text)
        self._kept = kept
        self._check = partial(inbox.check, plan_text)
        self._frozen_backbone = partial(preparation.frozen_backbone, plan, options, link, self._check)
        self._copy = ModelCopy(plan, options.state, link, options.limits, self._frozen_backbone, self._check)

    def take_part(self) -> None:
        try:
            with suppress(RunOverError):
                self._work(self._prepare())
        finally:
            self._heartbeat.declare(None)

    def _prepare(self) -> Worker:
        options, plan, heartbeat = self._options, self._plan, self._heartbeat
        options.limits.join(plan.run_id)
        _require_policy(options.kit.policy, plan.config)
        if plan.config.privacy.secure_aggregation and plan.release < releases.BOUND_MASKS:
            heartbeat.report("left: upgrade fedrs on the coordinator, whose masks lack a security fix")
            raise InputError("The coordinator's secure aggregation lacks a security fix. Upgrade fedrs there.")
        backbone, check = self._frozen_backbone, self._while_preparing
        return preparation.prepare(plan, options, self._inbox, backbone, check, heartbeat.report)

    def _while_preparing(self, pause: float = 0.0) -> None:
        """The model needs no images, so it does not wait for them: the data server may be gone for good."""
        self._take_edition()
        self._check(pause=pause)

    def _work(self, worker: Worker) -> None:
        options = self._options
        self._heartbeat.declare(preparation.readiness(worker, options))
        counts = len(worker.holdings.train), len(worker.holdings.held_out)
        log.info("Ready on %s, with %d images to train on and %d held out", options.device, *counts)

        outgoing = _Outgoing(worker, options.state, self._heartbeat)
        answering = Answering(worker, self._link, options.state.transfers, options.limits, outgoing)
        while True:
            task = self._inbox.next_task(self._plan_text)
            if task is None:
                self._take_edition()
                continue
            if task.privacy_step:
                options.state.note_privacy_step(self._plan, task.privacy_step)
            answering.perform(task, partial(self._check, task))

    def _take_edition(self) -> None:
        edition, kept = self._inbox.take_edition(self._plan_text), self._kept
        if edition is None:
            return
        if (kept.run_id, kept.edition) != (self._plan.run_id, edition):
            try:
                self._copy.take(edition)
            except TaskOverError:
                return  # A newer one has replaced it, or the coordinator has restarted. Another offer follows.
            kept.run_id, kept.edition = self._plan.run_id, edition
        self._heartbeat.acknowledge(edition)


@dataclass(frozen=True)
class _Outgoing:
    worker: Worker
    state: StateFolder
    heartbeat: Heartbeat

    def answer(self, task: pb.Task, answer_id: str, size: int) -> None:
        if task.privacy_step or self.worker.secure_sum:
            self.heartbeat.bear_witness(preparation.witness(self.worker, self.state))

    def refusal(self, task: pb.Task, refusal: pb.Refusal) -> None:
        if refusal.reason == pb.Refusal.REASON_BUDGET:
            self.heartbeat.declare(None)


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
