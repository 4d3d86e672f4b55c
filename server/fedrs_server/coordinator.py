"""A coordinator's life: serve, run the rounds, write the results and send the stations home."""

import asyncio
import logging
from contextlib import nullcontext
from functools import partial

import grpc

from fedrs_common.credentials.kits import Kit
from fedrs_common.process import heap
from fedrs_common.rpc.gate import Gate
from fedrs_common.rpc.serving import on_shutdown_signal, serving
from fedrs_proto.v1 import control_pb2_grpc, coordinator_pb2_grpc
from fedrs_server.ending import Ending, Wishes
from fedrs_server.fleet import Fleet, StoppedError
from fedrs_server.reports import summary
from fedrs_server.reports.dashboard import Dashboard
from fedrs_server.reports.view import RunView
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.rounds.setup import Setup
from fedrs_server.service import control_service, station_service
from fedrs_server.service.contact_log import ContactLog
from fedrs_server.service.editions import Editions
from fedrs_server.service.enrolment import Enrolment
from fedrs_server.service.farewell import Farewell
from fedrs_server.service.grpc_fleet import GrpcFleet
from fedrs_server.service.stations import Stations
from fedrs_server.service.status import Observer
from fedrs_server.service.uploads import Uploads
from fedrs_server.service.withdrawals import Withdrawals
from fedrs_server.store.deliveries import Deliveries
from fedrs_server.store.progress import Outcome, Record
from fedrs_server.store.station_list import StationList
from fedrs_server.store.traffic import Traffic

log = logging.getLogger(__name__)

_SERVICES = ("fedrs.v1.Coordinator", "fedrs.v1.Control")
_SAVE_TRAFFIC_EVERY_S = 5.0


async def coordinate(
    setup: Setup,
    engine: Engine,
    kit: Kit,
    address: str,
    revocations: StationList,
    dashboard: Dashboard | None,
    *,
    stay: bool,
) -> None:
    config, plan, wishes = setup.config, setup.plan, Wishes(stay)
    heap.reuse_tensors(sum(array.nbytes for array in engine.checkpoint.model.values()))
    withdrawn, uploads = StationList(setup.folder.withdrawn), Uploads(setup.folder.spool, config.disclosure)
    stations = Stations(config, revocations.stations, withdrawn.stations)
    enrolment = Enrolment(setup.folder.enrolment, stations, config.stations.away_s)
    withdrawals = Withdrawals(config, setup.folder, withdrawn, stations, enrolment, lambda: engine.progress)
    fleet = GrpcFleet(stations, uploads, config.stations.grace_s)
    editions = Editions(setup, stations, partial(summary.write_model, setup))
    farewell = Farewell(stations, editions, config.stations)
    contacts = ContactLog(setup.folder.contacts, stations)
    observer = Observer(
        plan=plan,
        progress=lambda: engine.progress,
        is_over=lambda: engine.outcome(fleet) is not None,
        stations=stations,
        contacts=contacts,
        uploads=uploads,
        farewell=farewell,
        traffic=setup.traffic,
        kit=kit,
        dashboard=dashboard.url if dashboard else "",
    )
    ending: Ending | None = None
    for_stations = station_service.StationService(plan, stations, setup.versions, setup.frozen, uploads)
    for_admin = control_service.ControlService(observer, revocations, withdrawals, wishes.leave)

    def register(server: grpc.aio.Server) -> None:
        coordinator_pb2_grpc.add_CoordinatorServicer_to_server(for_stations, server)
        control_pb2_grpc.add_ControlServicer_to_server(for_admin, server)

    def interrupt() -> None:
        stations.stop(Outcome.INTERRUPTED)
        wishes.signalled = True
        wishes.leave.set()

    async def view() -> RunView:
        is_final = ending is not None and ending.is_concluded
        records = await asyncio.to_thread(
            setup.folder.records
        )  # First, or a dropout could be in both, and count twice.
        entries = setup.traffic.entries()
        known = summary.so_far(setup, engine.progress, entries) | (ending.facts if ending else {})
        has_report = ending.written if ending else withdrawals.published
        report = str(setup.folder.report.resolve()) if has_report else ""
        return RunView(config, known, records, entries, observer.status(), report, is_final)

    on_shutdown_signal(interrupt)
    gate = Gate(station_service.RULES | control_service.RULES, setup.traffic.own, revocations.stations)
    async with (
        serving(address, kit, gate, _SERVICES, register),
        dashboard.showing(view, config.network.coordinator) if dashboard else nullcontext(),
    ):
        log.info("Coordinating run %s on %s", plan.run_id, address)
        saver = asyncio.create_task(_keep_saving(setup.traffic, enrolment, contacts, editions.deliveries))
        try:
            outcome, failure = await asyncio.to_thread(_run, setup, engine, fleet, editions, withdrawals)
            ending = Ending(setup, engine, fleet, stations, editions, farewell, wishes, outcome, str(failure or ""))
            await ending.conclude()
        finally:
            saver.cancel()
        await enrolment.save()
        await contacts.save()
        if stay:  # Even after a failure, which a supervisor's restart would only repeat.
            if failure:
                log.error("%s", failure)
            await ending.stay()
    if failure:
        raise failure


def _run(
    setup: Setup, engine: Engine, fleet: Fleet, editions: Editions, withdrawals: Withdrawals
) -> tuple[Outcome, RunFailedError | None]:
    """On the engine's thread."""
    is_standing = setup.config.last_round is None

    def publish() -> None:
        summary.conclude(setup, engine, fleet, Outcome.STANDING, editions.publish(engine.checkpoint))
        withdrawals.published = engine.progress.round

    def announce(record: Record) -> None:
        if is_standing:
            publish()
        log.info("%s", summary.describe_round(record, setup.config.last_round))

    progress = engine.progress
    if is_standing and progress.round and not progress.open_record and not progress.new_classes:
        publish()  # For the stations that were away when it came out.
    try:
        return engine.run(fleet, announce), None
    except StoppedError as stop:
        return stop.outcome, None
    except RunFailedError as error:
        return error.outcome, error


async def _keep_saving(traffic: Traffic, enrolment: Enrolment, contacts: ContactLog, deliveries: Deliveries) -> None:
    while True:
        await asyncio.sleep(_SAVE_TRAFFIC_EVERY_S)
        try:
            await asyncio.to_thread(traffic.save)
            await enrolment.save()
            await contacts.save()
            deliveries.save()
        except OSError as error:
            log.warning("Cannot save the ledger, or who is away: %s", error)
