"""The fleet of a real coordinator: it joins the engine's thread to the connections on the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any, TypeVar

from fedrs_common.config import Config
from fedrs_common.process.logs import ids
from fedrs_common.rpc.serving import within
from fedrs_proto.v1.coordinator_pb2 import Instruction, Readiness, Task, Witness
from fedrs_server.fleet import Answers, Profile, StoppedError, anyone, never
from fedrs_server.service.presence import Request, Roster, Seat

log = logging.getLogger(__name__)

Result = TypeVar("Result")
Outbox = asyncio.Queue[Instruction | None]
"""What is to be sent down one station's stream. None closes the stream."""

_TICK_S = 0.2
_REMINDER_S = 30.0
_PREPARING_S = 120.0
_FAREWELL_S = 10.0


class Switchboard:
    """The methods of `Fleet` are for the engine's thread. All else runs on the event loop."""

    def __init__(self, config: Config, revoked: Collection[int]) -> None:
        self.revoked = revoked
        self.roster = Roster(config.network.heartbeat_s, config.stations.grace_s)
        self.request: Request | None = None
        self.waiting = ""
        self.ending: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.data_server_dismissed = False
        self._settings = config.stations
        self._secret_cohorts = config.private
        self._classes = len(config.classes)
        self._loop = asyncio.get_running_loop()
        self._outboxes: dict[int, Outbox] = {}
        self._declared: dict[int, tuple[str, Readiness]] = {}
        self._changed = asyncio.Event()
        self._interruption: Exception | None = None

    @property
    def members(self) -> set[int]:
        """The stations that may yet take part, as far as the coordinator knows."""
        return {*range(self._settings.count), *self.roster.seats}.difference(self.revoked)

    def connect(self, station: int, instance: str) -> tuple[Seat, Outbox] | None:
        seat = self.roster.admit(station, instance, time.monotonic())
        if seat is None:
            return None
        self._send(station, None)
        outbox = self._outboxes[station] = Outbox()
        if self.ending.done():
            outbox.put_nowait(Instruction(finish=self.ending.result()))
        return seat, outbox

    def ready(self, station: int, seat: Seat, readiness: Readiness) -> None:
        if station in self.revoked:
            return
        seat.readiness, seat.activity = readiness, ""
        self._declared[station] = seat.name, readiness
        log.info("Station %d is ready", station)
        if self.request and self.request.awaits(station):
            self._send(station, Instruction(task=self.request.tasks[station]))
        self.wake()

    def disconnect(self, station: int, seat: Seat, outbox: Outbox) -> None:
        seat.connected = False
        if self._outboxes.get(station) is outbox:
            del self._outboxes[station]
            if not self.ending.done():
                log.info("Station %d is offline", station)
        self.wake()

    def expel(self, station: int) -> None:
        """Close a revoked station's stream. The gate refuses its next call."""
        if seat := self.roster.seats.get(station):
            seat.readiness, seat.activity, seat.connected = None, "", False
        if self.request:
            self.request.exclude(station)
        self._send(station, None)
        self.wake()

    def wake(self) -> None:
        self._changed.set()

    def interrupt(self, error: Exception) -> None:
        """Make the engine's current or next wait raise `error`."""
        self._interruption = self._interruption or error
        self.wake()

    async def dismiss(self, reason: str) -> None:
        """Tell everyone that the run is over, and give them a moment to hear it."""
        self.ending.set_result(reason)
        for station in self._outboxes:
            self._send(station, Instruction(finish=reason))
        dealt = any(readiness.dealt for _, readiness in self._declared.values())
        deadline = time.monotonic() + _FAREWELL_S
        while (now := time.monotonic()) < deadline and (
            any(self.roster.online(s, now) and not seat.dismissed for s, seat in self.roster.seats.items())
            or (dealt and not self.data_server_dismissed)
        ):
            await self._pause()

    def _send(self, station: int, instruction: Instruction | None) -> None:
        if station in self._outboxes:
            self._outboxes[station].put_nowait(instruction)

    async def _pause(self) -> None:
        self._changed.clear()
        await within(_TICK_S, self._changed)

    async def _until(self, obstacle: Callable[[float], str | None], *, announce: bool) -> None:
        """Wait until `obstacle` returns None. Until then it says what is awaited, for the log and for `status`."""
        said, said_at = "", time.monotonic() - announce * _REMINDER_S
        try:
            while self._interruption is None:
                now = time.monotonic()
                if (waiting := obstacle(now)) is None:
                    return
                self.waiting = waiting
                if now - said_at >= _REMINDER_S or (announce and waiting != said and now - said_at >= 1):
                    log.info("%s", waiting[0].upper() + waiting[1:])
                    said, said_at = waiting, now
                await self._pause()
            raise self._interruption
        finally:
            self.waiting = ""

    def _call(self, work: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def assemble(self, needed: int, returning: Collection[int]) -> None:
        if returning:
            self._call(self._welcome_back(returning))
        else:
            self._enough(lambda: min(needed, len(self.members)), anyone, never)

    async def _welcome_back(self, returning: Collection[int]) -> None:
        def obstacle(now: float) -> str | None:
            live = {*self.roster.live(now), *self.revoked}
            missing = [s for s in returning if s not in live and not self.roster.gone(s, now) and now < deadline]
            return f"waiting for stations {ids(missing)} to come back" if missing else None

        # One that is back but never ready, such as one that sits out for its budget, must not hold the run up.
        deadline = time.monotonic() + max(self._settings.grace_s, _PREPARING_S)
        for station in returning:
            self.roster.expect(station, time.monotonic())
        await self._until(obstacle, announce=True)

    def live(
        self, needed: int, eligible: Callable[[int], bool] = anyone, give_up: Callable[[], bool] = never
    ) -> list[int]:
        return self._enough(lambda: needed, eligible, give_up)

    def _enough(
        self, needed: Callable[[], int], eligible: Callable[[int], bool], give_up: Callable[[], bool]
    ) -> list[int]:
        found: list[int] = []

        def obstacle(now: float) -> str | None:
            found[:] = filter(eligible, self.roster.live(now))
            if len(found) >= needed() or give_up():
                return None
            missing = set(filter(eligible, self.members)).difference(found)
            if not missing:
                return f"waiting for a station to be added: {needed()} are needed, and only {len(found)} are left"
            return f"waiting for stations: {len(found)} of the {needed()} needed are ready (not ready: {ids(missing)})"

        self._call(self._until(obstacle, announce=True))
        return found

    def ask(self, tasks: Mapping[int, Task], size_limit: int, enough: int | None = None) -> Answers:
        return self._call(self._ask(Request(tasks, size_limit, time.monotonic() + self._settings.deadline_s, enough)))

    async def _ask(self, request: Request) -> Answers:
        def obstacle(now: float) -> str | None:
            if request.close(self.roster, now):
                return None
            return "waiting for the cohort" if self._secret_cohorts else f"waiting for stations {ids(request.awaited)}"

        self.request = request
        for station, task in request.tasks.items():
            self.roster.expect(station, time.monotonic())
            if station in self.revoked:
                request.exclude(station)
            elif self.roster.seats[station].readiness is not None:
                self._send(station, Instruction(task=task))
        try:
            await self._until(obstacle, announce=False)
        finally:
            self.request = None
        for station in request.answers.absent:
            self._send(station, Instruction(cancel=request.tasks[station].key))
        return request.answers

    def tell(self, station: int, notice: str) -> None:
        self._loop.call_soon_threadsafe(self._send, station, Instruction(notice=notice))

    def witnesses(self) -> Mapping[int, Witness]:
        return {s: said.witness for s, (_, said) in self._declared.copy().items() if s not in self.revoked}

    def profiles(self) -> Mapping[int, Profile]:
        return {
            station: Profile(name, said.train_images, said.test_images, tuple(said.class_counts[: self._classes]))
            for station, (name, said) in self._declared.copy().items()
            if name or said.train_images
        }

    def stop(self, outcome: str) -> None:
        self.interrupt(StoppedError(outcome))
