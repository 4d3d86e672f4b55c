"""The coordinator's read-only HTTP server: the dashboard at /, and Prometheus's /metrics."""

import asyncio
import errno
import ipaddress
import logging
import secrets
import socket
import socketserver
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from contextlib import asynccontextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fedrs_common import addresses
from fedrs_common.errors import InputError

if TYPE_CHECKING:
    from fedrs_server.reports.view import RunView

log = logging.getLogger(__name__)

_USUAL = ("127.0.0.1", 7680)
_CLUSTER_NAMES = (".svc", ".cluster.local")
_FRESH_S = 0.5
_MOST_CONNECTIONS = 32


class Dashboard(socketserver.ThreadingTCPServer):
    """It takes its port when it is made, so a busy one is reported before the model is loaded."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: str | None) -> None:
        host, port = addresses.split(address) if address else _USUAL
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.names = {host.lower()}
        self.view: Callable[[], RunView]
        self._connections = threading.BoundedSemaphore(_MOST_CONNECTIONS)
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            if address or error.errno != errno.EADDRINUSE:
                raise InputError(f"Cannot serve on {host}:{port}: {error.strerror}. Change --dashboard.") from error
            super().__init__((host, 0), _Handler)
        self.url = f"http://{addresses.dialled(address or f'{host}:{self.server_address[1]}')}/"

    @asynccontextmanager
    async def showing(self, fresh: "Callable[[], Coroutine[Any, Any, RunView]]", address: str) -> AsyncIterator[None]:
        loop, lock, latest = asyncio.get_running_loop(), threading.Lock(), dict[float, "RunView"]()

        def view() -> "RunView":
            """However many ask, the rounds are disturbed at most twice a second."""
            with lock:
                if time.monotonic() - max(latest, default=-_FRESH_S) >= _FRESH_S:
                    latest.clear()
                    latest[time.monotonic()] = asyncio.run_coroutine_threadsafe(fresh(), loop).result(timeout=30)
                return latest[max(latest)]

        self.view = view
        self.names.add(addresses.split(address)[0].lower())
        threading.Thread(target=self.serve_forever, args=(0.1,), name="dashboard", daemon=True).start()
        log.info("The dashboard is at %s", self.url)
        try:
            yield
        finally:
            await asyncio.to_thread(self.shutdown)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._connections.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except (ConnectionError, TimeoutError):
            pass  # The browser has gone, or the coordinator is going.
        finally:
            self._connections.release()


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 10

    def do_GET(self) -> None:
        from fedrs_server.reports import metrics, render

        path, nonce = self.path.partition("?")[0], secrets.token_urlsafe(12)
        if not _is_ours(self.headers.get("Host", "localhost"), self.server.names):
            self.send_error(HTTPStatus.FORBIDDEN, "Open it by its IP address, as localhost, or as network.coordinator")
        elif path == "/":
            self._send(render.run(self.server.view(), nonce).encode(), "text/html", nonce)
        elif path == "/metrics":
            self._send(metrics.text(self.server.view()), "text/plain; version=0.0.4", nonce)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, body: bytes, kind: str, nonce: str) -> None:
        policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; connect-src 'self'"
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", f"{policy}; script-src 'nonce-{nonce}'")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each refresh would bury the run's own."""


def _is_ours(header: str, names: Collection[str]) -> bool:
    """A web page could read the dashboard by pointing a public name of its own at it, so no such name is answered."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
        return "." not in host or host in names or host.endswith(_CLUSTER_NAMES) or bool(ipaddress.ip_address(host))
    except ValueError:
        return False
