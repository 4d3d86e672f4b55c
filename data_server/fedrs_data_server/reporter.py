"""The data server's link to the coordinator: its traffic goes up, and revocations and the run's end come down."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress

import grpc

from fedrs_common.credentials.kits import Kit, Role
from fedrs_common.errors import InputError
from fedrs_common.rpc import channels, proxies
from fedrs_common.rpc.protocol_number import mismatch
from fedrs_common.rpc.serving import within
from fedrs_common.wire.ledger import Entry, Ledger, growth
from fedrs_proto.v1 import control_pb2 as pb
from fedrs_proto.v1.control_pb2_grpc import ControlStub

_REPORT_EVERY_S = 0.5
_WAIT_FOR_NEWS_S = 5.0

_Call = grpc.aio.StreamStreamCall[pb.TrafficReport, pb.RunNews]


class Reporter:
    def __init__(self, ledger: Ledger, address: str, kit: Kit, on_run: Callable[[str], None]) -> None:
        """`on_run` is told the id of each new run before any station is admitted."""
        self.revoked: set[int] = set()
        self._ledger = ledger
        self._address = address
        self._kit = kit
        self._on_run = on_run
        self._run_id = self._instance = ""
        self._of_earlier_runs: list[Entry] = []
        self._reported: list[Entry] = []
        self._connected, self._wanted, self._heard = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def admits(self, station: int) -> bool:
        """Only the coordinator knows who is revoked, so while it is out of reach nobody is admitted."""
        self._wanted.set()
        await within(_WAIT_FOR_NEWS_S, self._connected)
        return self._connected.is_set() and station not in self.revoked

    async def until_the_run_ends(self) -> str:
        delays = channels.backoff()
        settings = channels.client_settings(self._kit, Role.COORDINATOR, proxies.find(self._address))
        while True:
            self._wanted.clear()
            async with grpc.aio.secure_channel(self._address, *settings) as channel:
                try:
                    if reason := await self._follow(ControlStub(channel).Report()):
                        return reason
                except grpc.RpcError as error:
                    if refusal := channels.identity_refusal(error, self._address, self._kit):
                        raise InputError(refusal) from None
            await within(next(delays), self._wanted)

    async def _follow(self, call: _Call) -> str:
        ended, reason = asyncio.Event(), ""
        reporting = asyncio.create_task(self._report(call, ended))
        try:
            async for news in call:
                if news.run_id not in ("", self._run_id):
                    if problem := mismatch("this data server", "the coordinator", news.protocol):
                        raise InputError(f"Cannot serve the run: {problem}")
                    self._run_id, self._instance = news.run_id, secrets.token_hex(8)
                    self._of_earlier_runs = self._reported
                    self._on_run(news.run_id)
                self.revoked.clear()
                self.revoked.update(news.revoked)
                self._connected.set()
                self._heard.set()
                if reason := news.ended:
                    ended.set()
        except grpc.RpcError:
            if not reason:
                raise
        finally:
            self._connected.clear()
            reporting.cancel()
        return reason

    async def _report(self, call: _Call, ended: asyncio.Event) -> None:
        await self._connected.wait()
        sent, last = None, False
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # The reader meets the same end, and deals with it.
            while not last:
                self._heard.clear()
                last, entries = ended.is_set(), self._ledger.entries()
                totals = [pb.Traffic(**entry._asdict()) for entry in growth(self._of_earlier_runs, entries)]
                report = pb.TrafficReport(instance=self._instance, totals=totals, revoked=len(self.revoked))
                if report != sent:
                    await call.write(report)
                    sent, self._reported = report, entries
                await within(0 if last else _REPORT_EVERY_S, self._heard)
            await call.done_writing()
