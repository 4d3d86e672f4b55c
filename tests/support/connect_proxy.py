"""An HTTP proxy on loopback. It knows one made-up name, which stands for some ports of loopback, and nothing else."""

import base64
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

NAME = "servers.fedrs.test"
PASSWORD = "s3cret@/word"
_AUTHORIZATION = "Basic " + base64.b64encode(f"someone:{PASSWORD}".encode()).decode()


class ConnectProxy(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://someone:{quote(PASSWORD, safe='')}@{self.address}"
        self.asked = []
        self.ports = {}

    def name_for(self, address):
        """Open the way to a server on loopback, and return the address under which this proxy knows it."""
        port = int(address.removeprefix("127.0.0.1:"))
        self.ports[f"{NAME}:{port}"] = port
        return f"{NAME}:{port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.asked.append(self.path)
        if self.headers["Proxy-Authorization"] != _AUTHORIZATION:
            return self.send_error(407)
        try:
            far = socket.create_connection(("127.0.0.1", self.server.ports[self.path]))
        except (KeyError, OSError):
            return self.send_error(502)
        with far:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=_pump, args=(far, self.connection), daemon=True).start()
            return _pump(self.connection, far)

    def log_message(self, *_):
        pass


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
