"""A web server on loopback that notes whatever reaches it."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        self.server.connections += 1
        super().handle()

    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        if name in server.silent_on:
            server.closing.wait()
            return
        content = server.files.get(name, b"")
        self.send_response(200 if name in server.files else 404)
        self.send_header("Content-Length", len(content))
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)  # The model hub's client needs it.
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server():
    """It gives `files` by their names, never answers for those in `silent_on`, and counts `connections`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.silent_on, server.connections, server.closing = {}, (), 0, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        serving = threading.Thread(target=server.serve_forever, args=(0.01,))
        serving.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            serving.join()
