"""A federation's folder as the Kubernetes objects that deploy/kubernetes mounts."""

import base64
import logging
from pathlib import Path
from typing import Any

from fedrs_common import config as configs
from fedrs_common.credentials import federation, kits
from fedrs_common.credentials.kits import Party, Role
from fedrs_common.errors import InputError

log = logging.getLogger(__name__)

_FILES = ("ca.pem", "cert.pem", "key.pem", "kit.json")
_SECRET_BYTES = 1 << 20


def of_federation(config_file: Path) -> dict[str, Any]:
    """The admin's kit and the authority's key are left out: no pod needs them."""
    config, home = configs.load(config_file), config_file.parent

    def files(party: Party) -> dict[str, bytes]:
        folder = kits.find(party, None, home).folder
        return {name: (folder / name).read_bytes() for name in _FILES}

    # The pods of a StatefulSet share one template, and so one Secret. Each mounts only the keys that bear its name.
    stations: dict[str, bytes] = {}
    for party in (Party(Role.STATION, station) for station in range(config.stations.count)):
        try:
            own = files(party)
        except InputError as error:  # It may keep its own key at another site. The rest must still be renewable.
            log.warning("Leaving out %s. %s", party, error)
            continue
        stations |= {name if name == "ca.pem" else f"{party}.{name}": data for name, data in own.items()}
    if config.data.test_path:
        log.warning("The config has a data.test_path, so the overlay needs components/test-images.")
    if sum(map(len, stations.values())) > _SECRET_BYTES:
        raise InputError(f"The kits of {config.stations.count} stations pass the 1 MiB of a Secret. Use fewer.")
    secrets = {f"kit-{role}": files(Party(role)) for role in (Role.COORDINATOR, Role.DATA_SERVER)}
    items = [_object("ConfigMap", "federation", {federation.CONFIG_FILE: configs.to_toml(config)})]
    for name, content in {**secrets, "kit-stations": stations}.items():
        items.append(_object("Secret", name, {key: base64.b64encode(data).decode() for key, data in content.items()}))
    return {"apiVersion": "v1", "kind": "List", "items": items}


def _object(kind: str, name: str, data: dict[str, str]) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data}
