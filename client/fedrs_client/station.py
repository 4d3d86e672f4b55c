"""A station's life: join, prepare its images, and answer tasks until the run ends, and keep the model."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fedrs_client import preparation
from fedrs_client.answering import Answering
from fedrs_client.connection.byte_limits import BudgetSpentError
from fedrs_client.connection.heartbeat import Heartbeat
from fedrs_client.connection.inbox import Inbox, RunOverError, TaskOverError
from fedrs_client.connection.link import Link
from fedrs_client.intake import HeldBackError, Intake, intake_for
from fedrs_client.migrations import ledgers
from fedrs_client.options import Options
from fedrs_client.policy.budget import Budget
from fedrs_client.policy.ledger import Ledger, Spend, holds_only_keys
from fedrs_client.policy.terms import RefusedPlanError
from fedrs_client.results.model import ModelCopy
from fedrs_client.results.report import Report
from fedrs_client.store.assignment import Assignment
from fedrs_client.work.worker import Worker
from fedrs_common.credentials.kits import Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.process.program import RUN_OVER
from fedrs_common.protocol.plan import Plan
from fedrs_proto.v1 import coordinator_pb2 as pb

log = logging.getLogger(__name__)


def serve(options: Options) -> bool:
    """Return whether it left because the run is over."""
    ledgers.upgrade(options.state.ledger)
    ledger = Ledger(options.state.ledger, options.kit, options.coordinator, own_images=options.data is not None)
    assignment = Assignment(options.state.assignment)
    inbox = Inbox(*assignment.load(), keep=assignment.save)
    dial = partial(Link, options.coordinator, options.kit, Role.COORDINATOR, options.limits, inbox.fail)
    # Heartbeats have a connection of their own. On a slow link they would queue for minutes behind a transfer.
    with dial() as control, dial() as bulk, Heartbeat(control, inbox, options.name) as heartbeat:
        try:
            _follow(_Station(options, bulk, inbox, heartbeat, ledger))
        except BudgetSpentError as spent:
            log.warning("%s It is leaving.", spent)
            return False
        finally:
            options.limits.settle()
    return True


@dataclass
class _Station:
    """What lasts from one plan to the next."""

    options: Options
    link: Link
    inbox: Inbox
    heartbeat: Heartbeat
    ledger: Ledger
    taken: tuple[str, pb.Edition] | None = None
    """The last edition that this process has dealt with, after the id of its run."""


def _follow(station: _Station) -> None:
    """Take part under each plan that the coordinator shows, until it sends the station home."""
    inbox, stay, joined = station.inbox, station.options.stay, None
    while True:
        plan_text = inbox.next_plan(even_if_over=not stay)
        plan = _agreed(Plan.from_json(plan_text), joined, stay=stay)
        # A plan from the state folder binds the station to nothing: its operator may have restarted it for a new run.
        if not inbox.has_heard(plan_text):
            log.info("Going on with run %s until the coordinator is reached", plan.run_id)
        try:
            _Run(station, plan_text).take_part()
        except InputError as error:
            if inbox.has_heard(plan_text):
                # Any other error may name the station's files, or tell of its samples.
                reason = str(error) if isinstance(error, RefusedPlanError) else "It cannot go on, and its log says why."
                station.heartbeat.report_leaving(reason)
                raise
            log.warning("This station cannot go on with run %s, and waits for the coordinator: %s", plan.run_id, error)
            inbox.await_contact()
            continue
        if not inbox.has_heard(plan_text):
            continue
        joined = plan
        if (ending := inbox.ending) is not None:
            if station.taken is None or station.taken[0] != plan.run_id:
                log.warning("This station gets no model: the run ended as %r before one had reached it", ending)
            log.info("%s: %s", RUN_OVER, ending)
            if not stay:
                return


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

    def __init__(self, station: _Station, plan_text: str) -> None:
        self._station = station
        self._options = options = station.options
        self._inbox = station.inbox
        self._heartbeat = station.heartbeat
        self._plan_text = plan_text
        self._plan = plan = Plan.from_json(plan_text)
        self._check = partial(station.inbox.check, plan_text)
        self._frozen_backbone = partial(preparation.frozen_backbone, plan, options, station.link, self._check)
        self._copy = ModelCopy(plan, options.state, station.link, options.limits, self._frozen_backbone, self._check)
        self._held: pb.Edition | None = None
        """The edition that the state folder has got under this plan."""
        self._budget: Budget | None = None

    def take_part(self) -> None:
        options = self._options
        self._join()
        intake = intake_for(self._plan, options, partial(self._heartbeat.report_holdup, self._plan_text))
        try:
            while (worker := self._prepare_if_due(intake)) is None:
                self._take_edition()
                self._check(pause=intake.wait_s or 0.0)
        except RunOverError:
            if self._held is not None:
                log.warning("There is no report of the model, as this station's images could not be had")
            return
        weights = options.weights or options.weights_hint
        labelling = self._plan.config if options.data is None else options.own.labelling(self._plan.config)
        try:
            with suppress(RunOverError):
                while True:
                    report = Report(
                        worker, options.state, options.name, options.device, options.train_alone, weights, labelling
                    )
                    worker = self._work(worker, report, intake)
        finally:
            self._heartbeat.declare(self._plan_text, None)
        if self._held is not None:
            report.complete(self._held)

    def _join(self) -> None:
        options, plan = self._options, self._plan
        options.limits.join(plan.run_id)
        self._station.link.adapt_to(plan.config)
        options.terms.require(plan.config)
        self._budget = options.state.budget(plan, options.terms, self._station.ledger.releases)

    def _prepare_if_due(self, intake: Intake) -> Worker | None:
        """Return a worker with the images as they are now, if it is time to read them and they are taken in."""
        if intake.is_due():
            backbone, check, report = self._frozen_backbone, self._while_preparing, self._heartbeat.report
            with suppress(HeldBackError):
                return preparation.prepare(
                    self._plan, self._options, self._inbox, backbone, check, report, intake, self._budget
                )
        return None

    def _while_preparing(self, pause: float = 0.0) -> None:
        """The model needs no images, so it does not wait for them: the data server may be gone for good.

        With the model, the station finishes preparing even if the run is over, for its report. Only a pause, which
        means that a server does not answer, then ends that.
        """
        self._take_edition()
        if self._held is None or pause:
            self._check(pause=pause)

    def _work(self, worker: Worker, report: Report, intake: Intake) -> Worker:
        """Answer tasks until the station's images change. Return the worker that has the new ones."""
        options, ledger = self._options, self._station.ledger
        if self._held is not None:
            report.write(self._held)
        self._check()
        readiness = preparation.readiness(worker, options)
        _with_spend(worker, partial(ledger.declaration, self._plan, readiness))
        self._heartbeat.declare(self._plan_text, readiness)
        counts = len(worker.examples.train), len(worker.examples.held_out)
        log.info("Ready on %s, with %d images to train on and %d held out", options.device, *counts)
        if self._plan.config.is_standing and worker.secure_sum and worker.secure_sum.confirmed_round:
            log.warning("This station has entered its one masked sum. Images added since count only in a new run")

        outgoing = _Outgoing(self._station, worker, self._plan_text)
        answering = Answering(worker, self._station.link, options.state.transfers, options.limits, outgoing)
        while True:
            if (task := self._inbox.next_task(self._plan_text, intake.wait_s)) is not None:
                if task.privacy_step:
                    options.state.note_privacy_step(self._plan, task.privacy_step)
                if task.holdings in ("", readiness.holdings):  # Or else the coordinator is about to ask for the new.
                    answering.perform(task, partial(self._check, task))
                self._inbox.done()
            elif (edition := self._take_edition()) is not None:
                report.write(edition)
            elif (successor := self._prepare_if_due(intake)) is not None:
                return successor

    def _take_edition(self) -> pb.Edition | None:
        """Deal with the edition on offer, if there is one. Return it if it is new and now in the state folder."""
        edition, station = self._inbox.take_edition(self._plan_text), self._station
        if edition is None:
            return None
        try:
            is_new = station.taken != (self._plan.run_id, edition) and self._copy.take(edition)
        except TaskOverError:
            return None  # A newer one has replaced it, or the coordinator has restarted. Another offer follows.
        station.taken = self._plan.run_id, edition
        self._heartbeat.acknowledge(edition)
        if not is_new:
            return None
        self._held = edition
        return edition


@dataclass(frozen=True)
class _Outgoing:
    station: _Station
    worker: Worker
    plan_text: str

    def answer(self, task: pb.Task, answer_id: str, size: int) -> None:
        self._await_coordinator(task)
        note = partial(self.station.ledger.answer, self.worker.setup.plan, task, answer_id, size)
        if holds_only_keys(task):
            note()
        else:
            _with_spend(self.worker, note)
        if task.privacy_step or self.worker.secure_sum:
            self.station.heartbeat.bear_witness(preparation.witness(self.worker, self.station.options.state))

    def refusal(self, task: pb.Task, refusal: pb.Refusal) -> None:
        self._await_coordinator(task)
        self.station.ledger.refusal(self.worker.setup.plan, task, refusal)
        if refusal.reason == pb.Refusal.REASON_BUDGET:
            self.station.heartbeat.declare(self.plan_text, None)

    def _await_coordinator(self, task: pb.Task) -> None:
        """Work under a plan from the state folder stays here until the coordinator shows that it has the same."""
        inbox = self.station.inbox
        if not inbox.has_heard(self.plan_text):
            log.info("An answer is ready for the next contact")
            inbox.await_contact()
            inbox.check(self.plan_text, task)


def _with_spend(worker: Worker, note: Callable[[Spend | None], None]) -> None:
    """Write a line of the ledger, with what the samples have paid for it if the run has noise."""
    if worker.releases is None:
        note(None)
    else:
        worker.releases.budget.tell(note)
