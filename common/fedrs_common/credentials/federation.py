"""A federation's folder: its config, its authority and a kit for each party."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedrs_common import addresses, outputs, storage
from fedrs_common.config import Config, read, to_toml
from fedrs_common.config.layers import Layer
from fedrs_common.config.sections import EPSILON
from fedrs_common.credentials.authority import Authority
from fedrs_common.credentials.kits import KITS_FOLDER, Kit, Party, Policy, Role
from fedrs_common.errors import InputError

CONFIG_FILE = "federation.toml"
AUTHORITY_FOLDER = "authority"
REVOKED_FILE = "revoked.json"


@dataclass(frozen=True)
class Home:
    """Where a station or an admin works: in the federation's folder, or anywhere with only a kit."""

    folder: Path
    settings: Layer
    """The config file as written, or nothing. The coordinator validates it, and its plan is what counts."""

    @staticmethod
    def at(config_file: Path | None) -> "Home":
        file = config_file or Path(CONFIG_FILE)
        return Home(file.parent, read(file) if config_file or file.exists() else {})

    def value(self, section: str, key: str) -> object:
        content = self.settings.get(section)
        return content.get(key) if isinstance(content, dict) else None

    def text(self, section: str, key: str) -> str | None:
        value = self.value(section, key)
        return value if isinstance(value, str) else None

    def coordinator(self, kit: Kit) -> str:
        address = self.text("network", "coordinator") or kit.coordinator
        try:
            addresses.split(address)
        except ValueError as error:
            raise InputError(f"network.coordinator: {error}.") from None
        return address


def issue(
    authority: Authority, config: Config, party: Party, folder: Path, hosts: Sequence[str] = (), **terms: Any
) -> Kit:
    """A kit with the config's addresses and policy. `terms` are those of `Authority.issue`."""
    network = config.network
    own = {Role.COORDINATOR: network.coordinator, Role.DATA_SERVER: network.data_server}.get(party.role)
    names = [addresses.split(own)[0], *hosts] if own else []
    kit = authority.issue(party, folder, network.coordinator, names, **terms)
    return replace(kit, policy=Policy(config.privacy.secure_aggregation, config.privacy.min_cohort))


def create(home: Path, config: Config) -> None:
    """Fill `home` with a new federation. The config file comes last, so it marks a finished one."""
    outputs.require_folder(home, "folder")
    for name in (CONFIG_FILE, KITS_FOLDER, AUTHORITY_FOLDER):
        if (home / name).exists():
            raise InputError(f"{home / name} already exists, and is left as it is. Choose another folder.")
    parties = [Party(role) for role in (Role.COORDINATOR, Role.DATA_SERVER, Role.ADMIN)]
    parties += [Party(Role.STATION, station) for station in range(config.stations.count)]
    authority = Authority.create()
    issued = [issue(authority, config, party, home / KITS_FOLDER / str(party)) for party in parties]
    authority.save(home / AUTHORITY_FOLDER)
    for kit in issued:
        kit.save()
    if config.noised and config.data.path is None and (config.privacy.epsilon, config.privacy.delta) == (EPSILON, None):
        config = config.changed("privacy", epsilon=None)  # It is the default, and would stand in the way of `exact`.
    storage.write_text(home / CONFIG_FILE, to_toml(config, home))
