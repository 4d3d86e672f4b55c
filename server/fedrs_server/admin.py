"""Talking to a running coordinator with the admin kit."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import Message
from rich.table import Column, Table
from rich.text import Text

from fedrs_common.credentials.kits import Kit, Role
from fedrs_common.errors import FedrsError, InputError
from fedrs_common.process.logs import printable
from fedrs_common.rpc import channels, proxies
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1.control_pb2_grpc import ControlStub
from fedrs_server.reports import wording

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
    return json.dumps(_plain(status), indent=2)


def _plain(value: Any) -> Any:
    """Protobuf's own JSON would leave out zeros, and quote 64-bit numbers."""
    if isinstance(value, Message):
        unset = {f.name for f in value.DESCRIPTOR.fields if f.has_presence and not value.HasField(f.name)}
        return {f.name: None if f.name in unset else _plain(getattr(value, f.name)) for f in value.DESCRIPTOR.fields}
    return value if isinstance(value, str | int | float) else list(map(_plain, value))


def station_table(status: pb.Status) -> Table:
    headings = ("station", "state", "last heard", "round", "up", "down", "patches", "")
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, collapse_padding=True)
    for station in status.stations:
        traffic = map(wording.size, (station.bytes_up, station.bytes_down, station.bytes_patches))
        is_unanswered = station.HasField("task") and station.task.state != "answered"
        task = f"{wording.asked(station.task)}: {wording.task_progress(station.task)}" if is_unanswered else ""
        doing = (task, station.activity, "lacks the model" if station.lacks_model else "")
        table.add_row(
            Text(printable(f"{station.id} {station.name}".strip())),
            station.state,
            wording.last_contact(station),
            str(station.last_counted or ""),
            *traffic,
            Text(printable("; ".join(filter(None, doing)))),
        )
    return table
