"""The coordinator's read-only HTTP server: the dashboard at /, and Prometheus's /metrics."""

import asyncio
import errno
import ipaddress
import logging
import math
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError

from fedrs_common import addresses
from fedrs_common.errors import InputError
from fedrs_common.rpc.serving import within

if TYPE_CHECKING:
    from fedrs_server.reports.view import RunView

log = logging.getLogger(__name__)
# A malformed request is the client's business, and is answered with status 400.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_USUAL = ("127.0.0.1", 7680)
_CLUSTER_NAMES = (".svc", ".cluster.local")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; connect-src 'self'"
_FRESH_S = 0.5
_OPEN_TAB_S = 10.0
_LAST_LOOK_S = 5.0
_MOST_TABS = 256
_MOST_CONNECTIONS = 32
_CONNECTION_S = 30.0
_LONGEST_HEADER = 65536  # A browser sends the cookies of every other server on localhost.


class Dashboard:
    """A run's HTTP server, which takes its port at once, so that a busy one is reported before the model is loaded."""

    def __init__(self, address: str | None) -> None:
        self._host, port = addresses.split(address) if address else _USUAL
        try:
            self._socket = _listener(self._host, port)
        except OSError as error:
            if address or error.errno != errno.EADDRINUSE:
                raise InputError(f"Cannot serve the dashboard: {error.strerror}. Change --dashboard.") from error
            self._socket = _listener(self._host, 0)
        address = address or f"{self._host}:{self._socket.getsockname()[1]}"
        self.url = f"http://{addresses.dialled(address)}/"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    @asynccontextmanager
    async def showing(self, view: "Callable[[], Awaitable[RunView]]", coordinator_address: str) -> AsyncIterator[None]:
        names = {self._host.lower(), addresses.split(coordinator_address)[0].lower()}
        pages = _Pages(view, names)
        runner = web.ServerRunner(_BoundedServer(pages), shutdown_timeout=2.0)
        await runner.setup()
        try:
            await web.SockSite(runner, self._socket).start()
            log.info("The dashboard is at %s", self.url)
            yield
            await pages.show_the_end()
        finally:
            await runner.cleanup()


class _Pages:
    def __init__(self, fresh_view: "Callable[[], Awaitable[RunView]]", names: Collection[str]) -> None:
        self._fresh_view = fresh_view
        self._names = names
        self._view: RunView
        self._viewed_at = -math.inf
        self._one_at_a_time = asyncio.Lock()
        self._tabs: dict[str, float] = {}
        """When each tab that has yet to see the end of the run last refreshed itself."""
        self._looked = asyncio.Event()

    async def show_the_end(self) -> None:
        """Wait a moment for the open tabs, which could not otherwise tell the end of a run from a crash."""
        self._viewed_at, began = -math.inf, time.monotonic()
        while (left := began + _LAST_LOOK_S - time.monotonic()) > 0:
            if not any(began - at < _OPEN_TAB_S for at in self._tabs.values()):
                return
            self._looked.clear()
            await within(left, self._looked)

    def _note(self, tab: str, view: "RunView") -> None:
        self._tabs.pop(tab, None)
        if not view.is_final:
            self._tabs = dict(list(self._tabs.items())[1 - _MOST_TABS :]) | {tab: time.monotonic()}
        self._looked.set()

    async def answer(self, request: web.BaseRequest) -> web.Response:
        from fedrs_server.reports import metrics, render

        if request.method != "GET":
            raise web.HTTPNotImplemented
        if not _is_ours(request.headers.get("Host", "localhost"), self._names):
            raise web.HTTPForbidden(text="Open it by its IP address, as localhost, or as network.coordinator")
        nonce = secrets.token_urlsafe(12)
        if request.path == "/":
            kind, body = "text/html", await self._drawn(lambda view: render.run(view, nonce).encode())
            if tab := request.query.get("tab"):
                self._note(tab, self._view)
        elif request.path == "/metrics":
            kind, body = "text/plain; version=0.0.4", await self._drawn(metrics.text)
        else:
            raise web.HTTPNotFound
        headers = {
            "Content-Type": f"{kind}; charset=utf-8",
            "Content-Security-Policy": f"{_POLICY}; script-src 'nonce-{nonce}'",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        response = web.Response(body=body, headers=headers)
        response.enable_compression()
        response.force_close()  # An open tab must not hold one of the few connections between its refreshes.
        return response

    async def _drawn(self, draw: "Callable[[RunView], bytes]") -> bytes:
        """However many ask, they take one of the loop's threads, and disturb the rounds at most twice a second."""
        async with self._one_at_a_time:
            if time.monotonic() - self._viewed_at >= _FRESH_S:
                self._view = await self._fresh_view()
                self._viewed_at = time.monotonic()
            return await asyncio.to_thread(draw, self._view)


class _BoundedServer(web.Server):
    """aiohttp bounds neither the connections nor a slow client's time, and the stations need the same descriptors."""

    def __init__(self, pages: _Pages) -> None:
        super().__init__(pages.answer, logger=log, access_log=None, max_field_size=_LONGEST_HEADER)
        self._deadlines: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self._deadlines) < _MOST_CONNECTIONS:
            self._deadlines[handler] = asyncio.get_running_loop().call_later(_CONNECTION_S, transport.abort)
        else:
            transport.abort()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        if deadline := self._deadlines.pop(handler, None):
            deadline.cancel()


def _listener(host: str, port: int) -> socket.socket:
    if ":" in host:
        return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=socket.has_dualstack_ipv6())
    return socket.create_server((host, port))


def _is_ours(header: str, names: Collection[str]) -> bool:
    """A web page could read the dashboard by pointing a public name of its own at it, so no such name is answered."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
        return "." not in host or host in names or host.endswith(_CLUSTER_NAMES) or bool(ipaddress.ip_address(host))
    except ValueError:
        return False
