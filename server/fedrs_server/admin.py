"""Talking to a running coordinator with the admin kit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fedrs_common.credentials.kits import Kit, Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.process.logs import printable
from fedrs_common.rpc import channels, proxies
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1.control_pb2_grpc import ControlStub

TIMEOUT_S = 15.0


@contextmanager
def control(address: str, kit: Kit) -> Iterator[ControlStub]:
    with channels.dial(address, kit, Role.COORDINATOR) as channel:
        try:
            yield ControlStub(channel)
        except grpc.RpcError as error:
            if refusal := channels.identity_refusal(error, address, kit):
                raise InputError(refusal) from None
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise FedrsError(f"The coordinator refused. {error.details()}") from None
            raise FedrsError(
                f"No coordinator answers at {proxies.route(address)}. "
                "Start one with `fedrs-server start`, or give --coordinator."
            ) from None


def headline(status: pb.Status) -> str:
    accuracy = f", accuracy {status.accuracy:.1%}" if status.HasField("accuracy") else ""
    dashboard = f"\nDashboard: {status.dashboard}" if status.dashboard else ""
    return f"{status.rounds_done} of {status.rounds} rounds done{accuracy}; {status.activity}{dashboard}"


def as_json(status: pb.Status) -> str:
    """Protobuf's own JSON would leave out zeros, and quote 64-bit numbers."""

    def plain(message: pb.Status | pb.StationStatus) -> dict[str, Any]:
        fields = (field for field in message.DESCRIPTOR.fields if field.name != "stations")
        return {
            f.name: None if f.has_presence and not message.HasField(f.name) else getattr(message, f.name)  # type: ignore[arg-type]
            for f in fields
        }

    return json.dumps({**plain(status), "stations": list(map(plain, status.stations))}, indent=2)


def station_table(status: pb.Status) -> Table:
    table = Table("station", "state", "last heard", "up", "down", "patches", "", box=None)
    for station in status.stations:
        traffic = map(decimal, (station.bytes_up, station.bytes_down, station.bytes_patches))
        heard = f"{station.silent_seconds:.0f} s ago"
        table.add_row(
            Text(printable(f"{station.id} {station.name}".strip())),
            station.state,
            heard,
            *traffic,
            Text(printable(station.activity)),
        )
    return table
