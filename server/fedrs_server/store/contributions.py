"""The statistics from which a head is solved: whose they are in the facts, and their tensors in files beside."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedrs_common import storage, tensor_file
from fedrs_common.facts import Facts
from fedrs_common.tensors import Tensors

FORMAT = 1


@dataclass(frozen=True)
class Contribution:
    stations: list[int]
    classes: list[str]
    """The run's classes when it was sent."""
    file: str
    digest: str = ""
    """The name that its station gave to its training images, in a standing federation."""
    is_sum: bool = False
    """Whether only a total is known of its stations, so that none of them can be judged or taken out."""


class Contributions:
    """A station is in one at most. One counts once it is in the facts, and any other file is left from a crash."""

    def __init__(self, facts: Facts, folder: Path) -> None:
        self._facts = facts
        self._table = facts.table("contributions", Contribution)
        self._folder = folder
        self._kept = self._table.all()
        self.delete_unused_files()

    def all(self) -> Sequence[Contribution]:
        """Return them in the order of their stations, so that their sum does not depend on who was first."""
        return [contribution for _, contribution in sorted(self._kept.items())]

    def of(self, station: int) -> Contribution | None:
        return self._kept.get(station)

    def read(self, contribution: Contribution) -> Tensors:
        return tensor_file.read(self._folder / contribution.file, FORMAT)[0]

    def write(self, statistics: Tensors) -> str:
        """Put statistics into a new file, and return its name for a contribution."""
        name = f"{secrets.token_hex(8)}.safetensors"
        tensor_file.write(self._folder / name, FORMAT, statistics, {})
        return name

    def change(self, *, add: Collection[Contribution] = (), remove: Collection[Contribution] = ()) -> None:
        """One that is added replaces its station's last. Call `delete_unused_files` once that is committed."""
        gone, new = {each.stations[0] for each in remove}, {each.stations[0]: each for each in add}
        with self._facts.together():
            for station in gone:
                self._table.delete(station)
            for station, contribution in new.items():
                self._table.put(contribution, station)
        # It is replaced and never changed, as other threads read it.
        self._kept = {station: each for station, each in self._kept.items() if station not in gone} | new

    def delete_unused_files(self) -> None:
        used = {contribution.file for contribution in self._kept.values()}
        if unused := [file for file in storage.files_named(self._folder, "") if file.name not in used]:
            for file in unused:
                file.unlink()
            storage.sync(self._folder)
