"""The statistics from which a head is solved: whose they are in the facts, and their tensors in files beside."""

import secrets
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedrs_common import storage, tensor_file
from fedrs_common.coarse import Groups
from fedrs_common.facts import Facts, Table
from fedrs_common.tensors import Tensors
from fedrs_server.store.progress import Profile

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
    declared: Profile | None = None
    """What its station said of those images."""
    undone: list[str] = field(default_factory=list)
    """The digests of later contributions that were rolled back to this one, and are not asked for again."""
    groups: Groups = ()
    """The classes that its stations' labels do not tell apart."""


_Changes = Mapping[int, Contribution | None]
"""By each contribution's first station. None deletes one."""


class Contributions:
    """A station is in one at most. One counts once it is in the facts, and any other file is left from a crash.

    The event loop may call `roll_back`. Every other change, and the deleting of files, is for the edition loop.
    """

    def __init__(self, facts: Facts, folder: Path) -> None:
        self._facts = facts
        self._table = facts.table("contributions", Contribution)
        self._earlier_table = facts.table("earlier contributions", Contribution)
        self._folder = folder
        self._lock = threading.Lock()
        # These are replaced and never changed, as other threads read them.
        self._latest, self._earlier = self._table.all(), self._earlier_table.all()
        self.rolling_back: set[int] = set()
        """The stations that have been rolled back, until the edition loop has published that."""
        self.delete_unused_files()

    def all(self) -> Sequence[Contribution]:
        """Return them in the order of their stations, so that their sum does not depend on who was first."""
        return [contribution for _, contribution in sorted(self._latest.items())]

    def of(self, station: int) -> Contribution | None:
        return self._latest.get(station)

    def is_undone(self, station: int, digest: str | None) -> bool:
        """Whether the statistics of those images were rolled back."""
        return (contribution := self.of(station)) is not None and digest in contribution.undone

    def read(self, contribution: Contribution) -> Tensors:
        return tensor_file.read(self._folder / contribution.file, FORMAT)[0]

    def write(self, statistics: Tensors) -> str:
        """Put statistics into a new file, and return its name for a contribution."""
        name = f"{secrets.token_hex(8)}.safetensors"
        tensor_file.write(self._folder / name, FORMAT, statistics, {})
        return name

    def renew(self, contribution: Contribution) -> None:
        """Make it a station's latest. The one that it replaces is kept for a rollback, and the one before is not."""
        (station,) = contribution.stations
        with self._lock:
            self._commit({station: contribution}, earlier={station: self.of(station)})

    def roll_back(self, station: int) -> bool:
        """Put a station's contribution before its last in that one's place. Return False if there is none."""
        with self._lock:
            if (earlier := self._earlier.get(station)) is None:
                return False
            restored = replace(earlier, undone=[*earlier.undone, self._latest[station].digest])
            self._commit({station: restored}, earlier={station: None})
            self.rolling_back.add(station)
        return True

    def change(self, *, add: Collection[Contribution] = (), remove: Collection[Contribution] = ()) -> None:
        """Nothing stays of one that is replaced or removed. Call `delete_unused_files` once that is committed."""
        gone: _Changes = {each.stations[0]: None for each in remove}
        with self._lock:
            self._commit({**gone, **{each.stations[0]: each for each in add}}, earlier=gone)

    def _commit(self, latest: _Changes, earlier: _Changes) -> None:
        with self._facts.together():
            after = _changed(self._table, self._latest, latest), _changed(self._earlier_table, self._earlier, earlier)
        self._latest, self._earlier = after

    def delete_unused_files(self) -> None:
        with self._lock:
            used = {each.file for each in (*self._latest.values(), *self._earlier.values())}
        if unused := [file for file in storage.files_named(self._folder, "") if file.name not in used]:
            for file in unused:
                file.unlink()
            storage.sync(self._folder)


def _changed(
    table: Table[Contribution], before: Mapping[int, Contribution], changes: _Changes
) -> dict[int, Contribution]:
    """Write the changes into a table, and return what it then holds."""
    for station, contribution in changes.items():
        if contribution is None:
            table.delete(station)
        else:
            table.put(contribution, station)
    return {station: each for station, each in {**before, **changes}.items() if each is not None}
