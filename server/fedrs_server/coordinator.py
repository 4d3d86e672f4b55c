"""A coordinator's life: serve, run the rounds, write the results and send the stations home."""

import asyncio
import logging
from contextlib import nullcontext

import grpc

from fedrs_common.credentials.kits import Kit
from fedrs_common.process.logs import by_reason
from fedrs_common.rpc.gate import Gate
from fedrs_common.rpc.serving import on_shutdown_signal, serving
from fedrs_proto.v1 import control_pb2_grpc, coordinator_pb2_grpc
from fedrs_server.fleet import Fleet, StoppedError
from fedrs_server.reports import summary
from fedrs_server.reports.dashboard import Dashboard
from fedrs_server.reports.view import RunView
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.rounds.setup import Setup
from fedrs_server.service import control_service, station_service
from fedrs_server.service.enrolment import Enrolment
from fedrs_server.service.farewell import Farewell
from fedrs_server.service.grpc_fleet import GrpcFleet
from fedrs_server.service.stations import Stations
from fedrs_server.service.status import Observer
from fedrs_server.service.uploads import Uploads
from fedrs_server.service.withdrawals import Withdrawals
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
    config, plan, leave = setup.config, setup.plan, asyncio.Event()
    withdrawn, uploads = StationList(setup.folder.withdrawn), Uploads(setup.folder.spool, config.disclosure)
    stations = Stations(config, revocations.stations, withdrawn.stations)
    enrolment = Enrolment(setup.folder.enrolment, stations, config.stations.away_s)
    withdrawals = Withdrawals(config, setup.folder, withdrawn, stations, enrolment, lambda: engine.progress)
    fleet = GrpcFleet(stations, uploads, config.stations.grace_s)
    observer = Observer(plan, lambda: engine.progress, stations, setup.traffic, kit, dashboard.url if dashboard else "")
    for_stations = station_service.StationService(plan, stations, setup.versions, setup.frozen, uploads)
    for_admin = control_service.ControlService(
        observer, revocations, withdrawals, lambda: engine.outcome(fleet) is not None, leave
    )

    def register(server: grpc.aio.Server) -> None:
        coordinator_pb2_grpc.add_CoordinatorServicer_to_server(for_stations, server)
        control_pb2_grpc.add_ControlServicer_to_server(for_admin, server)

    def interrupt() -> None:
        stations.stop(Outcome.INTERRUPTED)
        leave.set()

    async def view() -> RunView:
        status, progress, entries = observer.status(), engine.progress, setup.traffic.entries()
        records = await asyncio.to_thread(setup.folder.records)
        return RunView(config, summary.so_far(setup, progress, entries), records, entries, status)

    on_shutdown_signal(interrupt)
    gate = Gate(station_service.RULES | control_service.RULES, setup.traffic.own, revocations.stations)
    async with (
        serving(address, kit, gate, _SERVICES, register),
        dashboard.showing(view, config.network.coordinator) if dashboard else nullcontext(),
    ):
        log.info("Coordinating run %s on %s", plan.run_id, address)
        saver = asyncio.create_task(_keep_saving(setup.traffic, enrolment))
        try:
            failure = await _run(setup, engine, fleet, Farewell(stations))
        finally:
            saver.cancel()
        await enrolment.save()
        if stay:  # Even after a failure, which a supervisor's restart would only repeat.
            if failure:
                log.error("%s", failure)
            await leave.wait()
    if failure:
        raise failure


async def _run(setup: Setup, engine: Engine, fleet: Fleet, farewell: Farewell) -> RunFailedError | None:
    def announce(record: Record) -> None:
        log.info("%s", summary.describe_round(record, setup.config.last_round))

    failure = None
    try:
        outcome = await asyncio.to_thread(engine.run, fleet, announce)
    except StoppedError as stop:
        outcome = stop.outcome
    except RunFailedError as error:
        outcome, failure = error.outcome, error
    # After a signal the stations are told nothing, so that they wait for the coordinator to be started again.
    if outcome is not Outcome.INTERRUPTED:
        await farewell.bid(outcome)
        setup.folder.dismiss_stations()
    if written := await asyncio.to_thread(summary.conclude, setup, engine, fleet, outcome):
        if written["left_out"]:
            log.warning("Not in the model: %s", by_reason(written["left_out"]))
        log.info("The run is over after round %d: %s. The model is %s", written["rounds"], outcome, setup.folder.model)
    elif failure is None:
        log.warning("The run was %s before its first round, so there is no model", outcome)
    return failure


async def _keep_saving(traffic: Traffic, enrolment: Enrolment) -> None:
    while True:
        await asyncio.sleep(_SAVE_TRAFFIC_EVERY_S)
        try:
            await asyncio.to_thread(traffic.save)
            await enrolment.save()
        except OSError as error:
            log.warning("Cannot save the ledger, or who is away: %s", error)
