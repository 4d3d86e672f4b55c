"""The data server's link to the coordinator: its traffic goes up, and word of the run's end comes down."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

import grpc

from fedrs_common.errors import InputError
from fedrs_common.kits import Kit, Role
from fedrs_common.wire import channels
from fedrs_common.wire.ledger import Entry, Ledger, growth
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1.control_pb2_grpc import ControlStub

_REPORT_EVERY_S = 0.5


class Reporter:
    """Reports for one run. What the ledger held before it was made belongs to an earlier run."""

    def __init__(self, ledger: Ledger, address: str, kit: Kit) -> None:
        self._ledger = ledger
        self._before = ledger.entries()
        self._instance = secrets.token_hex(8)
        self._address = address
        self._kit = kit

    async def until_the_run_ends(self) -> str:
        delays = channels.backoff()
        while True:
            async with grpc.aio.secure_channel(
                self._address, *channels.client_settings(self._kit, Role.COORDINATOR)
            ) as channel:
                ended, reason = asyncio.Event(), None
                try:
                    async for end in ControlStub(channel).Report(self._reports(ended)):
                        reason = end.reason
                        ended.set()
                except grpc.RpcError as error:
                    if refusal := channels.identity_refusal(error, self._address, self._kit):
                        raise InputError(refusal) from None
                if reason is not None:
                    return reason
            await asyncio.sleep(next(delays))

    async def _reports(self, ended: asyncio.Event) -> AsyncIterator[pb.TrafficReport]:
        reported: list[Entry] = []
        while True:
            last, totals = ended.is_set(), growth(self._before, self._ledger.entries())
            if totals != reported:
                yield pb.TrafficReport(instance=self._instance, totals=[pb.Traffic(**e._asdict()) for e in totals])
                reported = totals
            if last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _REPORT_EVERY_S)
