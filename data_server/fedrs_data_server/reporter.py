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
    def __init__(self, ledger: Ledger, address: str, kit: Kit) -> None:
        self._ledger = ledger
        self._address = address
        self._kit = kit
        self._run_id = self._instance = ""
        self._of_earlier_runs: list[Entry] = []
        self._reported: list[Entry] = []

    async def until_the_run_ends(self) -> str:
        delays, settings = channels.backoff(), channels.client_settings(self._kit, Role.COORDINATOR)
        while True:
            async with grpc.aio.secure_channel(self._address, *settings) as channel:
                named, ended, reason = asyncio.Event(), asyncio.Event(), ""
                try:
                    async for news in ControlStub(channel).Report(self._reports(named, ended)):
                        if news.run_id:
                            self._turn_to(news.run_id)
                            named.set()
                        if reason := news.ended:
                            ended.set()
                except grpc.RpcError as error:
                    if refusal := channels.identity_refusal(error, self._address, self._kit):
                        raise InputError(refusal) from None
                if reason:
                    return reason
            await asyncio.sleep(next(delays))

    def _turn_to(self, run_id: str) -> None:
        if run_id != self._run_id:
            self._run_id, self._instance, self._of_earlier_runs = run_id, secrets.token_hex(8), self._reported

    async def _reports(self, named: asyncio.Event, ended: asyncio.Event) -> AsyncIterator[pb.TrafficReport]:
        await named.wait()
        sent: list[Entry] = []
        while True:
            last, entries = ended.is_set(), self._ledger.entries()
            if (totals := growth(self._of_earlier_runs, entries)) != sent:
                yield pb.TrafficReport(instance=self._instance, totals=[pb.Traffic(**e._asdict()) for e in totals])
                sent, self._reported = totals, entries
            if last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _REPORT_EVERY_S)
