"""Talking to a running coordinator with the admin kit."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from fedrs_common.errors import FedrsError, InputError
from fedrs_common.kits import Kit, Role
from fedrs_common.logs import printable
from fedrs_common.wire import channels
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
            raise FedrsError(
                f"No coordinator answers at {address}. Start one with `fedrs-server start`, or give --coordinator."
            ) from None


def headline(status: pb.Status) -> str:
    accuracy = f", accuracy {status.accuracy:.1%}" if status.HasField("accuracy") else ""
    return f"{status.rounds_done} of {status.rounds} rounds done{accuracy}; {status.activity}"


def station_table(status: pb.Status) -> Table:
    table = Table("station", "state", "last heard", "up", "down", "patches", "", box=None)
    for station in status.stations:
        traffic = map(decimal, (station.bytes_up, station.bytes_down, station.bytes_patches))
        heard = f"{station.silent_seconds:.0f} s ago"
        table.add_row(str(station.id), station.state, heard, *traffic, Text(printable(station.activity)))
    return table
