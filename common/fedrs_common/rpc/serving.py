"""A gRPC server as both programs run it: mutual TLS, the gate, health checks and reflection."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from fedrs_common.credentials.kits import Kit
from fedrs_common.errors import InputError
from fedrs_common.rpc import channels
from fedrs_common.rpc.gate import Gate

log = logging.getLogger(__name__)


@asynccontextmanager
async def serving(
    address: str, kit: Kit, gate: Gate, services: Sequence[str], register: Callable[[grpc.aio.Server], None]
) -> AsyncIterator[None]:
    server = grpc.aio.server(interceptors=[gate], options=channels.SERVER_OPTIONS)
    register(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service in services:
        await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        server.add_secure_port(address, channels.server_credentials(kit))
    except RuntimeError as error:
        raise InputError(f"Cannot listen on {address}. Is the port in use? Choose another with --listen.") from error
    others = asyncio.all_tasks()
    await server.start()
    valid_s = (kit.certificate.not_valid_after_utc - datetime.now(UTC)).total_seconds()
    asyncio.get_running_loop().call_later(valid_s + 1, lambda: log.error("%s", kit.expiry_message()))
    try:
        yield
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(grace=0.2)
        # gRPC logs a traceback for each handler that has not yet unwound when the loop closes.
        if handlers := asyncio.all_tasks() - others:
            await asyncio.wait(handlers, timeout=2)


def on_shutdown_signal(callback: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, callback)


async def within(seconds: float, event: asyncio.Event) -> None:
    """Wait for the event, but no longer than that."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
