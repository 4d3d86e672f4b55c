"""A station's life: join, prepare its images, and answer tasks until the run ends."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fedrs_client import preparation
from fedrs_client.answering import Answering
from fedrs_client.connection.byte_limits import BudgetSpentError
from fedrs_client.connection.heartbeat import Heartbeat
from fedrs_client.connection.inbox import Inbox, RunOverError
from fedrs_client.connection.link import Link
from fedrs_client.options import Options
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


class _Run:
    """A station's part in one run."""

    def __init__(self, options: Options, link: Link, inbox: Inbox, heartbeat: Heartbeat, plan_text: str) -> None:
        self._options = options
        self._link = link
        self._inbox = inbox
        self._heartbeat = heartbeat
        self._plan_text = plan_text
        self._plan = Plan.from_json(plan_text)

    def take_part(self) -> None:
        options, plan = self._options, self._plan
        options.limits.join(plan.run_id)
        _require_policy(options.kit.policy, plan.config)
        if plan.config.privacy.secure_aggregation and plan.release < releases.BOUND_MASKS:
            self._heartbeat.report("left: upgrade fedrs on the coordinator, whose masks lack a security fix")
            raise InputError("The coordinator's secure aggregation lacks a security fix. Upgrade fedrs there.")
        check = partial(self._inbox.check, self._plan_text)
        worker = preparation.prepare(plan, options, self._link, self._inbox, check, self._heartbeat.report)
        self._heartbeat.declare(preparation.readiness(worker, options))
        counts = len(worker.holdings.train), len(worker.holdings.held_out)
        log.info("Ready on %s, with %d images to train on and %d held out", options.device, *counts)

        outgoing = _Outgoing(worker, options.state, self._heartbeat)
        answering = Answering(worker, self._link, options.state.transfers, options.limits, outgoing)
        while True:
            task = self._inbox.next_task(self._plan_text)
            if task.privacy_step:
                options.state.note_privacy_step(plan, task.privacy_step)
            answering.perform(task, partial(self._inbox.check, self._plan_text, task))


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
