"""The statistics that a standing federation keeps: each station's latest, or those of a group under masks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from fedrs_common import storage, tensor_file
from fedrs_common.tensors import Tensors

FORMAT = 1


@dataclass(frozen=True)
class Contribution:
    stations: list[int]
    holdings: str
    """What the station called the images that it is of."""
    classes: list[str]
    """The run's, when it was sent."""

    @property
    def name(self) -> str:
        return str(self.stations[0])


def file_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


class Contributions:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        found = (tensor_file.read(file, FORMAT)[1].parsed(Contribution) for file in folder.glob("*.safetensors"))
        self._held = {contribution.name: contribution for contribution in found}

    def _file(self, contribution: Contribution) -> Path:
        return file_of(self._folder, contribution.name)

    def all(self) -> Sequence[Contribution]:
        """In the order of their stations, so that their sum does not depend on who was first."""
        return sorted(self._held.values(), key=lambda contribution: contribution.stations)

    def of(self, station: int) -> Contribution | None:
        return self._held.get(str(station))

    def put(self, contribution: Contribution, update: Tensors) -> None:
        tensor_file.write(self._file(contribution), FORMAT, update, asdict(contribution))
        self._held[contribution.name] = contribution

    def read(self, contribution: Contribution) -> Tensors:
        return tensor_file.read(self._file(contribution), FORMAT)[0]

    def delete(self, contribution: Contribution) -> None:
        self._file(contribution).unlink()
        storage.sync(self._folder)
        del self._held[contribution.name]
