"""Which HTTP proxy, if any, the environment puts on the way to a server.

gRPC would decide that by itself, but in silence, for loopback too, and not for a station's meter.
"""

import base64
import functools
import ipaddress
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from fedrs_common import addresses

log = logging.getLogger(__name__)

# The variables, their order and the default port are gRPC's own.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_EXCEPTION_VARIABLES = ("no_grpc_proxy", "no_proxy")
_DEFAULT_PORT = 443


@dataclass(frozen=True)
class Proxy:
    variable: str
    address: str
    headers: Mapping[str, str] = field(repr=False)
    """For the CONNECT request. They hold the credentials."""

    def __str__(self) -> str:
        return f"the proxy {self.address} (from {self.variable})"


def find(address: str) -> Proxy | None:
    """The proxy for a server's address. The log names it once."""
    host, _ = addresses.split(address)
    variable = _first_set(_PROXY_VARIABLES)
    if variable is None or not os.environ[variable] or _is_this_machine(host) or _is_excepted(host):
        return None
    try:
        proxy = _parsed(variable, os.environ[variable])
    except ValueError:
        # The value is not shown, as there is no telling which part of it is a password.
        problem = f"{variable} is not of the form http://[USER:PASSWORD@]HOST:PORT"
        _say_once(logging.WARNING, f"{problem}, so {address} is dialled without a proxy")
        return None
    _say_once(logging.INFO, f"Dialling {address} through {proxy}. To dial it directly, add {host} to no_proxy")
    return proxy


def route(address: str) -> str:
    """The address and its proxy, for a message."""
    proxy = find(address)
    return f"{address} through {proxy}" if proxy else address


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next((variable for variable in variables if variable in os.environ), None)


def _is_this_machine(host: str) -> bool:
    name = host.lower().removesuffix(".").removeprefix("::ffff:")
    return addresses.is_loopback(name) or name in addresses.WILDCARDS or name.endswith(".localhost")


def _is_excepted(host: str) -> bool:
    variable = _first_set(_EXCEPTION_VARIABLES)
    entries = [entry.strip() for entry in os.environ[variable].split(",")] if variable else []
    return any(_covers(entry, host) for entry in entries if entry)


def _covers(entry: str, host: str) -> bool:
    # gRPC reads the list again, and takes any ending for a match. A narrower rule here would name an unused proxy.
    if host.lower().endswith(entry.lower().removeprefix("*")):
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False


def _parsed(variable: str, url: str) -> Proxy:
    parts = urlsplit(url)
    # A slash in a password ends the host early, and what stands before it would be taken for the proxy.
    if parts.scheme != "http" or not parts.hostname or url.count("@") != parts.netloc.count("@"):
        raise ValueError("not the URL of an HTTP proxy")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    credentials = unquote(parts.netloc.rpartition("@")[0])
    headers = {"Proxy-Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}"} if credentials else {}
    return Proxy(variable, f"{host}:{parts.port or _DEFAULT_PORT}", headers)


@functools.cache
def _say_once(level: int, message: str) -> None:
    log.log(level, "%s", message)
