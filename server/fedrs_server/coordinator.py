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
from fedrs_server.fleet import StoppedError
from fedrs_server.reports.dashboard import Dashboard
from fedrs_server.rounds.engine import Engine
from fedrs_server.rounds.failures import RunFailedError
from fedrs_server.service import control_service, station_service
from fedrs_server.service.grpc_fleet import Switchboard
from fedrs_server.service.status import Observer
from fedrs_server.store.revocations import Revocations
from fedrs_server.store.run_folder import RunFolder

log = logging.getLogger(__name__)

_SERVICES = ("fedrs.v1.Coordinator", "fedrs.v1.Control")
_SAVE_TRAFFIC_EVERY_S = 5.0
# After a signal the stations are told nothing, so that they wait for the coordinator to be started again.
_INTERRUPTED = "interrupted"


async def coordinate(
    engine: Engine,
    folder: RunFolder,
    kit: Kit,
    address: str,
    revocations: Revocations,
    site: Dashboard | None,
    *,
    stay: bool,
) -> None:
    engine.revoked = revocations.stations
    board, leave = Switchboard(engine.stage.config, revocations.stations), asyncio.Event()
    observer = Observer(engine, board, kit, site.url if site else "")
    stations = station_service.StationService(engine, board, folder.spool)
    control = control_service.ControlService(observer, revocations, leave)

    def register(server: grpc.aio.Server) -> None:
        coordinator_pb2_grpc.add_CoordinatorServicer_to_server(stations, server)
        control_pb2_grpc.add_ControlServicer_to_server(control, server)

    def interrupt() -> None:
        board.stop(_INTERRUPTED)
        leave.set()

    on_shutdown_signal(interrupt)
    gate = Gate(station_service.RULES | control_service.RULES, engine.accounts.own, revocations.stations)
    async with (
        serving(address, kit, gate, _SERVICES, register),
        site.showing(observer, folder) if site else nullcontext(),
    ):
        log.info("Coordinating run %s on %s", engine.stage.plan.run_id, address)
        saver = asyncio.create_task(_keep_saving_traffic(engine))
        try:
            failure = await _run(engine, board, folder)
        finally:
            saver.cancel()
        if stay:  # Even after a failure, which a supervisor's restart would only repeat.
            if failure:
                log.error("%s", failure)
            await leave.wait()
    if failure:
        raise failure


async def _run(engine: Engine, board: Switchboard, folder: RunFolder) -> RunFailedError | None:
    failure = None
    try:
        await asyncio.to_thread(engine.run, board)
        outcome = engine.outcome
    except StoppedError as stop:
        outcome = str(stop)
    except RunFailedError as error:
        outcome, failure = error.outcome, error
    if outcome != _INTERRUPTED:
        await board.dismiss(outcome)
        folder.dismiss_stations()
    if summary := await asyncio.to_thread(engine.conclude, outcome):
        if summary["left_out"]:
            log.warning("Not in the model: %s", by_reason(summary["left_out"]))
        log.info("The run is over after round %d: %s. The model is %s", summary["rounds"], outcome, folder.model)
    elif failure is None:
        log.warning("The run was %s before its first round, so there is no model", outcome)
    return failure


async def _keep_saving_traffic(engine: Engine) -> None:
    while True:
        await asyncio.sleep(_SAVE_TRAFFIC_EVERY_S)
        try:
            await asyncio.to_thread(engine.accounts.save)
        except OSError as error:
            log.warning("Cannot save the ledger: %s", error)
