"""A container's command, environment and mounts, run as a plain process.

Each gets a folder as its root, with only its mounts in it. Absolute paths are moved below that root, and each port to
a free one on loopback. A host name must be that of a service that has the port.
"""

import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fedrs_common import addresses


@dataclass
class Container:
    name: str
    command: list
    environment: dict
    mounts: dict = field(default_factory=dict)
    """From a path in the container to its content: bytes, a Path to copy, or None for an empty folder."""
    probes: list = field(default_factory=list)


class Host:
    def __init__(self, folder, processes, services):
        """`services` is the set of NAME:PORT that can be dialled."""
        self._folder, self._processes, self._services = folder, processes, services
        ports = sorted({service.rpartition(":")[2] for service in services})
        self.addresses = dict(zip(ports, addresses.free_on_loopback(len(ports)), strict=True))

    def root(self, container):
        return self._folder / container.name

    def start(self, container, command=None):
        root = self.root(container)
        if not root.exists():
            for path, content in container.mounts.items():
                _mount(root / path.lstrip("/"), content)
        environment = {name: self._moved(value, container) for name, value in container.environment.items()}
        return self._processes.start(*(command or container.command), cwd=root, **environment)

    def _moved(self, value, container):
        if value.startswith("/"):
            assert any(Path(value).is_relative_to(m) or Path(m).is_relative_to(value) for m in container.mounts), value
            return f"{self.root(container)}{value}"
        if address := re.fullmatch(r"([\w.-]+):(\d+)", value):
            assert address[1] == "0.0.0.0" or value in self._services, value
            return self.addresses[address[2]]
        return value


def _mount(target, content):
    target.parent.mkdir(parents=True, exist_ok=True)
    if content is None:
        target.mkdir(exist_ok=True)
    elif isinstance(content, bytes):
        target.touch(mode=0o640)
        target.write_bytes(content)
    else:
        (shutil.copytree if content.is_dir() else shutil.copy)(content, target)
