"""A TCP proxy on loopback that counts bytes, and can cut, stall and slow its connections."""

import socket
import threading
import time
from contextlib import suppress

from fedrs_common import addresses


class Proxy:
    def __init__(self, target):
        self._target = addresses.split(target)
        assert addresses.is_loopback(self._target[0])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.bytes = {"up": 0, "down": 0}
        self.cut_at = {}
        """For a direction, the count of bytes at which every connection is cut, once."""
        self.bytes_per_second = None
        self.slowed = ("up", "down")
        self.connections = 0
        self.delay_s = 0.0
        self.flowing = threading.Event()
        self.flowing.set()
        self._sockets = []
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.flowing.set()
        self.cut()

    def cut(self):
        with self._lock:
            held, self._sockets = self._sockets, []
        _close(held)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                with self._lock:
                    self._sockets += [near, far]
                    self.connections += 1
                for source, sink, direction in ((near, far, "up"), (far, near, "down")):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, direction), daemon=True).start()

    def _rate(self, direction):
        return self.bytes_per_second if direction in self.slowed else None

    def _portion(self, direction):
        """A slow link delivers packets, and not bursts of 64 KiB."""
        rate = self._rate(direction)
        return max(1400, rate // 200) if rate else 1 << 16

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(self._portion(direction)):
                self.flowing.wait()
                time.sleep(self.delay_s + (len(data) / rate if (rate := self._rate(direction)) else 0))
                sink.sendall(data)
                with self._lock:
                    self.bytes[direction] += len(data)
                if self.bytes[direction] >= self.cut_at.get(direction, float("inf")):
                    self.cut_at.pop(direction, None)
                    self.cut()
        _close([source, sink])


def _close(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
