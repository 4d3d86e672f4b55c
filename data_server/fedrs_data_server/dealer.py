"""Dealing the images among the stations, while the server already answers."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path

from fedrs_common.config import Config
from fedrs_common.imagery import partition, shares
from fedrs_common.imagery.partition import Share
from fedrs_common.imagery.trained import FILE, Trained
from fedrs_common.rpc.serving import within

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deal:
    shares: Sequence[Share]
    fingerprints: Sequence[str]


class Dealer:
    """It deals anew for each run, as files may have been mended or replaced since the last."""

    def __init__(self, config: Config, state: Path) -> None:
        self._config = config
        self._record = state / FILE
        self._run_id = ""
        self._deal: Deal | None = None
        self._wanted, self._dealt = asyncio.Event(), asyncio.Event()

    def begin_run(self, run_id: str) -> None:
        self._run_id, self._deal = run_id, None
        self._dealt.clear()
        self._wanted.set()

    async def deal(self, patience_s: float) -> Deal | None:
        """Return the current run's deal, or None if it is not ready in that time."""
        await within(patience_s, self._dealt)
        return self._deal

    async def work(self) -> None:
        """Deal until cancelled. A thread does it, since it may decode every image."""
        stopped = threading.Event()
        try:
            while await self._wanted.wait():
                self._wanted.clear()
                deal = await asyncio.to_thread(self._dealing, self._run_id, stopped)
                if not self._wanted.is_set():
                    self._deal = deal
                    self._dealt.set()
                    log.info("Dealt the images, of which %d are held out", sum(len(s.held_out) for s in deal.shares))
        finally:
            stopped.set()

    def _dealing(self, run_id: str, stopped: threading.Event) -> Deal:
        def go_on(activity: str) -> None:
            if stopped.is_set():
                raise CancelledError

        earlier = self._config.model.start_from
        trained = Trained.of_run(self._record, run_id, Path(earlier) if earlier else None)
        dealt = partition.deal(self._config, trained, go_on)
        try:
            trained.write(self._record)
        except OSError as error:
            log.warning(
                "The data server cannot note what it has dealt for training (%s). If its images or labels change "
                "during the run, some of that may come to be scored. Give it a folder with --state",
                error,
            )
        return Deal(dealt, [shares.fingerprint(share, self._config) for share in dealt])
