"""Asking the data server for a station's share of its scenes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import grpc

from fedrs_client.connection import transfers
from fedrs_client.connection.link import Check, Link
from fedrs_common import nesting
from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery import shares
from fedrs_common.protocol.plan import Plan
from fedrs_common.rpc.channels import MAX_MESSAGE_BYTES
from fedrs_common.rpc.protocol_number import mismatch
from fedrs_common.wire.chunks import PayloadError
from fedrs_common.wire.spool import Spool
from fedrs_proto.v1 import data_pb2 as pb
from fedrs_proto.v1.data_pb2_grpc import DataServerStub

_GLANCE_S = 10.0
# Each call lists them, and a poor link makes many calls.
_GAPS_AT_A_TIME, _GAPS_ON_A_POOR_LINK = 10_000, 100


class Store(Protocol):
    """Where the scenes of a share are kept as they arrive."""

    indices: set[int]

    def extend(self, scenes: Iterable[pb.Scene]) -> None: ...


def glance(link: Link) -> pb.Share | None:
    """None if the data server is away. One that is still dealing is waited for."""
    try:
        return DataServerStub(link.channel).DescribeShare(pb.ShareRequest(), wait_for_ready=True, timeout=_GLANCE_S)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.ABORTED:
            raise
        return None


def describe(plan: Plan, link: Link) -> pb.Share:
    """Return the station's share, if the data server deals as the plan says."""
    share = DataServerStub(link.channel).DescribeShare(pb.ShareRequest(), timeout=transfers.CALL_TIMEOUT_S)
    if problem := mismatch("this station", "the data server", share.protocol):
        raise InputError(f"Cannot fetch the share: {problem}")
    try:
        settings = dict(nesting.parse_json(share.settings))
    except (ValueError, TypeError) as error:
        raise InputError(f"The data server's settings cannot be read: {error}.") from error
    _require_agreement(settings, plan)
    if not share.fingerprint.isalnum():
        raise InputError("The data server names its share with something other than letters and digits.")
    return share


def download(
    plan: Plan, link: Link, share: pb.Share, store: Store, folder: Path, check: Check, report: Callable[[str], None]
) -> None:
    """Add to `store` the scenes that it lacks. One that has arrived in part waits in `folder`."""
    link.adapt_to(plan.config)
    partial = Spool(folder / "scene.partial", pb.Scene)

    def fetch(first: int, only: Sequence[int] = ()) -> Iterator[pb.Scene]:
        request = pb.ScenesRequest(fingerprint=share.fingerprint, start=first, only=only)
        for scene in _scenes(link, request, partial, check):
            report(f"receiving scenes: {len(store.indices) / share.scenes:.0%}")
            yield scene

    reached = max(store.indices, default=-1) + 1
    gaps = [index for index in range(reached) if index not in store.indices]
    at_a_time = _GAPS_ON_A_POOR_LINK if link.is_poor else _GAPS_AT_A_TIME
    for start in range(0, len(gaps), at_a_time):
        store.extend(fetch(gaps[start], gaps[start : start + at_a_time]))
    if reached < share.scenes:
        store.extend(fetch(reached))
    partial.delete()


def _scenes(link: Link, request: pb.ScenesRequest, partial: Spool[pb.Scene], check: Check) -> Iterator[pb.Scene]:
    """Put scenes together from their pieces. Each call asks for those after the last that was whole."""
    for _ in transfers.receive(link, "DataServer/DownloadScenes", request, partial, check):
        if partial.unfinished > MAX_MESSAGE_BYTES:
            raise PayloadError(f"The data server sends a scene of more than {MAX_MESSAGE_BYTES} bytes.")
        for scene in partial.take():
            request.start = scene.index + 1
            yield scene


def _require_agreement(theirs: dict[str, Any], plan: Plan) -> None:
    ours = shares.deal_settings(plan.config)
    if differing := [
        f"{key} is {quoted(theirs.get(key))}, not {quoted(ours[key])}" for key in ours if theirs.get(key) != ours[key]
    ]:
        raise InputError(
            f"The data server's settings differ from the coordinator's: {'; '.join(differing)}. "
            "Start both from the same config."
        )
