"""HOST:PORT addresses."""

import errno
import ipaddress
import logging
import random
import socket
from itertools import islice

from fedrs_common.errors import InputError

log = logging.getLogger(__name__)

WILDCARDS = ("0.0.0.0", "::")


def split(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(f"{address!r} is not HOST:PORT with a port from 1 to 65535, such as 127.0.0.1:7600")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listening(listen: str | None, advertised: str) -> str:
    """Choose where a server listens, and check that it can."""
    address, (host, port) = own(listen, advertised), split(advertised)
    if listen is None and address != advertised:
        log.warning("Listening on loopback only. For stations to reach %s, add --listen 0.0.0.0:%d", host, port)
    require_free(address)
    return address


def dialled(listen: str) -> str:
    """Where to reach, from this machine, a server that listens on `listen`."""
    host, port = split(listen)
    return f"127.0.0.1:{port}" if host in WILDCARDS else listen


def own(listen: str | None, advertised: str) -> str:
    """Return the address at which a server listens. Only `listen` opens it beyond loopback."""
    host, port = split(advertised)
    return listen or (advertised if is_loopback(host) else f"127.0.0.1:{port}")


def require_free(address: str) -> None:
    host, port = split(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"Port {port} on {host} is already in use. Stop what listens there, "
                "or choose another port in [network] or with --listen."
            ) from error
        raise InputError(f"Cannot listen on {address}: {error.strerror}. Check --listen.") from error


def is_free(address: str) -> bool:
    try:
        require_free(address)
    except InputError:
        return False
    return True


def free_on_loopback(count: int) -> list[str]:
    """Ports below those that the system gives to outgoing connections, one of which could take ours before we bind."""
    candidates = (f"127.0.0.1:{port}" for port in random.SystemRandom().sample(range(10_000, 32_768), 1000))
    return list(islice(filter(is_free, candidates), count))
