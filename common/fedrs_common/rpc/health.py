"""A probe for a server's own machine. Its port needs a client certificate, which an orchestrator's probes lack."""

from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from fedrs_common import addresses
from fedrs_common.config.sections import Network
from fedrs_common.credentials import kits
from fedrs_common.credentials.federation import Home
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.errors import FedrsError
from fedrs_common.rpc import channels

_TIMEOUT_S = 8.0


def check(role: Role, config_file: Path | None, listen: str | None, kit_folder: Path | None) -> None:
    """Ask the server that was started with these options, using its own kit."""
    home, key = Home.at(config_file), role.replace("-", "_")
    kit = kits.find(Party(role), kit_folder, home.folder)
    address = addresses.dialled(addresses.own(listen, home.text("network", key) or getattr(Network(), key)))
    with channels.dial_this_machine(address, kit, role) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)  # Its published type stubs lack the methods.
        try:
            answer = stub.Check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT_S)
        except grpc.RpcError as error:
            raise FedrsError(f"The {kit.party} does not answer at {address}: {error.code().name}") from None
    if answer.status != health_pb2.HealthCheckResponse.SERVING:
        raise FedrsError(f"The {kit.party} at {address} is shutting down.")
