"""The dashboard's connections. What it shows is tested with a real run, in end_to_end/test_monitoring.py."""

import asyncio
import logging
import socket
from contextlib import ExitStack

import pytest

from fedrs_common import addresses
from fedrs_server.reports import dashboard, metrics


@pytest.fixture
def visit(monkeypatch):
    """A function that serves a dashboard while `visitor` uses its address. The metrics count the views taken."""
    monkeypatch.setattr(metrics, "text", lambda view: b"view %d" % view)
    (address,) = addresses.free_on_loopback(1)
    views = iter(range(1000))

    async def view():
        return next(views)

    async def serve(visitor):
        with dashboard.Dashboard(address) as site:
            async with site.showing(view, "Hub.example.org:7600"):
                await asyncio.to_thread(visitor, addresses.split(address))

    return lambda visitor: asyncio.run(serve(visitor))


def connect(address):
    return socket.create_connection(address, timeout=20)


def get(address, headers="Host: localhost"):
    with connect(address) as connection, connection.makefile("rb") as response:
        connection.sendall(f"GET /metrics HTTP/1.0\r\n{headers}\r\n\r\n".encode())
        return response.read().decode()


def test_an_answer_has_the_security_headers_and_a_view_is_shared(visit, monkeypatch):
    monkeypatch.setattr(dashboard, "_FRESH_S", 1000)

    def visitor(address):
        for headers in ("Host: hub.example.org:7680", f"Host: [::1]:7680\r\nCookie: a={'b' * 20_000}"):
            answer = get(address, headers)
            assert answer.endswith("\r\n\r\nview 0")
            assert "Content-Security-Policy: default-src 'none';" in answer
            assert "X-Content-Type-Options: nosniff" in answer
            assert "Cache-Control: no-store" in answer

    visit(visitor)


def test_a_connection_past_the_limit_is_closed_and_the_others_are_served(visit):
    def visitor(address):
        with ExitStack() as stack:
            *_, last, extra = [stack.enter_context(connect(address)) for _ in range(33)]
            assert extra.recv(1) == b""
            last.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            with last.makefile("rb") as response:
                assert response.read().endswith(b"view 0")
            assert "200 OK" in get(address)

    visit(visitor)


def test_a_client_that_stalls_is_dropped_and_a_malformed_request_is_not_logged(visit, monkeypatch, caplog):
    def visitor(address):
        assert "400 Bad Request" in get(address, "no header at all")
        monkeypatch.setattr(dashboard, "_CONNECTION_S", 0.2)
        with connect(address) as stalled:
            stalled.sendall(b"GET / HT")
            assert stalled.recv(1) == b""

    visit(visitor)
    assert [record for record in caplog.records if record.levelno > logging.INFO] == []
