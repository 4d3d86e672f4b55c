"""A data server's life: deal, serve, report, and leave when the run ends."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from fedrs_common.config import Config
from fedrs_common.credentials.kits import Kit
from fedrs_common.imagery import partition
from fedrs_common.process.program import RUN_OVER
from fedrs_common.rpc.gate import Gate
from fedrs_common.rpc.serving import on_shutdown_signal, serving
from fedrs_common.wire.ledger import Ledger
from fedrs_data_server.dealer import Dealer
from fedrs_data_server.reporter import Reporter
from fedrs_data_server.service import RULES, ShareService
from fedrs_proto.v1.data_pb2_grpc import add_DataServerServicer_to_server

log = logging.getLogger(__name__)


async def serve(config: Config, kit: Kit, address: str, coordinator: str, state: Path, *, stay: bool) -> bool:
    """Return whether it left because the run is over."""
    partition.check(config)
    ledger, dealer = Ledger(), Dealer(config, state)
    reporter = Reporter(ledger, coordinator, kit, dealer.begin_run)
    service = ShareService(config, dealer, reporter.admits)
    async with serving(
        address,
        kit,
        Gate(RULES, ledger, reporter.revoked),
        ["fedrs.v1.DataServer"],
        lambda server: add_DataServerServicer_to_server(service, server),
    ):
        log.info("Serving %s to %d stations on %s", config.data.path, config.stations.count, address)
        following = asyncio.create_task(_follow_runs(reporter, config.network.heartbeat_s, stay))
        dealing = asyncio.create_task(dealer.work())
        on_shutdown_signal(following.cancel)
        ended, others = await asyncio.wait([following, dealing], return_when=asyncio.FIRST_COMPLETED)
        for task in others:
            task.cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.gather(*ended)
    return following in ended and not following.cancelled()


async def _follow_runs(reporter: Reporter, pause_s: float, stay: bool) -> None:
    log.info("%s: %s", RUN_OVER, await reporter.until_the_run_ends())
    while stay:
        await asyncio.sleep(pause_s)  # A coordinator that stays too would answer at once, again and again.
        await reporter.until_the_run_ends()
