"""Dealing the images for each run, by the rule of the release that the run began under."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass

from fedrs_common.config import Config
from fedrs_common.imagery import partition, shares
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_common.rpc.serving import within

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deal:
    began: int
    shares: Sequence[Share]
    fingerprints: Sequence[str]


class Dealer:
    def __init__(self, config: Config, items: Sequence[Item]) -> None:
        self._config = config
        self._items = items
        self._runs = asyncio.Queue[int]()
        self._deal: Deal | None = None
        self._dealt = asyncio.Event()

    def begin_run(self, began: int) -> None:
        self._deal = None
        self._dealt.clear()
        self._runs.put_nowait(began)

    async def deal(self, patience_s: float) -> Deal | None:
        """The current run's, or None if it is not ready in that time."""
        await within(patience_s, self._dealt)
        return self._deal

    async def work(self) -> None:
        """Deal until cancelled. A thread does it, since it may decode every image."""
        stopped = threading.Event()
        try:
            while True:
                deal = await asyncio.to_thread(self._dealing, await self._runs.get(), stopped)
                if self._runs.empty():
                    self._deal = deal
                    self._dealt.set()
                    log.info("Dealt the images, of which %d are held out", sum(len(s.held_out) for s in deal.shares))
        finally:
            stopped.set()

    def _dealing(self, began: int, stopped: threading.Event) -> Deal:
        def go_on(activity: str) -> None:
            if stopped.is_set():
                raise CancelledError

        dealt = partition.deal_items(self._items, self._config, began, go_on)
        return Deal(began, dealt, [shares.fingerprint(share, self._config.begun_under(began)) for share in dealt])
