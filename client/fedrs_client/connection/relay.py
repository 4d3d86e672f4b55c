"""A relay between gRPC and the network, in which a station's every byte is paced and counted.

gRPC has no hook below its messages, and handshakes, pings and retries cost bytes too. The relay sees only TLS.
"""

import http.client
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from fedrs_client.connection.byte_limits import BudgetSpentError, ByteLimits
from fedrs_common import addresses
from fedrs_common.rpc import proxies
from fedrs_common.rpc.channels import CONNECT_TIMEOUT_S
from fedrs_common.wire import overhead

_LARGEST_PIECE = 64 * 1024
# Two connections, each way, and what is left of one that was cut.
_SHARERS = 5


class Relay:
    def __init__(self, address: str, limits: ByteLimits, on_spent: Callable[[Exception], None]) -> None:
        self._address = address
        self._proxy = proxies.find(address)
        self._limits = limits
        self._on_spent = on_spent
        # A twentieth of a second's worth, so that heartbeats get their turn beside a transfer.
        self._piece = max(64, min(_LARGEST_PIECE, (limits.max_rate or 1 << 30) // 20))
        self._folder = tempfile.TemporaryDirectory(prefix="fedrs-")
        path = Path(self._folder.name, "link")
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        self.target = f"unix:{path}"
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def handshake_s(self) -> float:
        """How long a handshake may take, with only its share of the rate."""
        size, rate = overhead.CONNECTION_UP + overhead.CONNECTION_DOWN, self._limits.max_rate
        return CONNECT_TIMEOUT_S + (_SHARERS * size / rate if rate else 0)

    def close(self) -> None:
        _close(self._listener)
        self._folder.cleanup()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _connect(self) -> socket.socket:
        if self._proxy is None:
            return socket.create_connection(addresses.split(self._address), CONNECT_TIMEOUT_S)
        tunnel = http.client.HTTPConnection(self._proxy.address, timeout=CONNECT_TIMEOUT_S)
        host, _, port = self._address.rpartition(":")  # An IPv6 address keeps its brackets.
        tunnel.set_tunnel(host, int(port), {"Host": self._address, **self._proxy.headers})
        tunnel.connect()
        return cast(socket.socket, tunnel.sock)

    def _relay(self, near: socket.socket) -> None:
        try:
            far = self._connect()
        except (OSError, http.client.HTTPException):
            return near.close()
        far.settimeout(None)
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._limits.max_rate:  # Else the kernel would take in megabytes at full speed, and hold them for us.
            far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, min(max(self._limits.max_rate, 4096), 1 << 30))
        threading.Thread(target=self._pump, args=(far, near), daemon=True).start()
        return self._pump(near, far)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        try:
            while data := source.recv(self._piece):
                self._limits.spend(len(data))
                sink.sendall(data)
        except BudgetSpentError as error:
            self._on_spent(error)
        except OSError:
            pass  # gRPC sees the connection close, and the caller retries.
        _close(source, sink)


def _close(*sockets: socket.socket) -> None:
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
