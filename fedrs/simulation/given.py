"""What a simulation is given from Python beside its config, and whether a run folder began with the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedrs_common import storage
from fedrs_common.errors import InputError
from fedrs_common.imagery.labels.items import Item
from fedrs_common.imagery.partition import Share
from fedrs_server.store import checkpoints
from fedrs_server.store.run_folder import RunFolder

FORMAT = 1
_CHANGES = {
    "algorithm": "the algorithm's code",
    "model": "the backbone's code or first weights (call torch.manual_seed before making it)",
    "stations": "the stations' datasets",
    "test": "the test dataset",
}


@dataclass(frozen=True)
class Given:
    shares: Sequence[Share] = ()
    test: Sequence[Item] = ()
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """A hash of each object, by the argument that it was passed as. A config has only their names."""

    def require_same(self, folder: RunFolder) -> None:
        if not checkpoints.files(folder.state):
            return
        earlier = storage.read_json(_file(folder), FORMAT) if _file(folder).exists() else {}
        if changed := [what for key, what in _CHANGES.items() if earlier.get(key) != self.fingerprints.get(key)]:
            raise InputError(
                f"{folder.path} holds a different run, as these differ: {'; '.join(changed)}. "
                "Choose another folder, or pass the same objects to resume it."
            )

    def note(self, folder: RunFolder) -> None:
        if self.fingerprints:
            storage.write_json(_file(folder), FORMAT, self.fingerprints)
        else:
            _file(folder).unlink(missing_ok=True)


def _file(folder: RunFolder) -> Path:
    return folder.state / "objects.json"
