"""The model of a run, or where stations keep a part of it to themselves, that of each station."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedrs_common.errors import InputError
from fedrs_common.tensors import Tensors, sha256
from fedrs_common.training import model_file, personal_file
from fedrs_common.training.model_file import Saved
from fedrs_server.store.run_folder import RunFolder


@dataclass(frozen=True)
class SavedModels:
    file: Path
    shared: Saved
    personal: Sequence[Tensors] = ()
    """By station, after a simulation."""

    @classmethod
    def at(cls, path: Path) -> Self:
        file = model_file.at(path)
        if not file.is_file():
            raise InputError(f"There is no model at {file}. Name a run folder, or its model.safetensors.")
        shared, beside = model_file.read(file), RunFolder(file.parent).personal
        has_personal = shared.untrained and beside.exists()
        return cls(file, shared, personal_file.read(beside, sha256(shared.tensors)) if has_personal else ())

    def of(self, station: int | None) -> Saved:
        """If nothing is personal, every station has the same."""
        if not self.shared.untrained:
            return self.shared
        if station is None:
            raise InputError(
                "This model lacks the tensors that each station has for itself, and cannot predict without them. "
                "Name a station: with --station ID, or in Python load_model(RUN, station=ID) or result.model_of(ID). "
                "One whose update was never counted has none."
            )
        own = self._simulated(station) if self.personal else self._deployed(station)
        if own.untrained:
            raise InputError(f"No update of station {station} was counted, so it has no model. Name another station.")
        return own

    def _simulated(self, station: int) -> Saved:
        if station not in range(len(self.personal)):
            raise InputError(f"The run's stations are 0 to {len(self.personal) - 1}, and not {station}. Name one.")
        own = self.personal[station]
        return (
            self.shared._replace(tensors=Tensors({**self.shared.tensors, **own}), untrained=[]) if own else self.shared
        )

    def _deployed(self, station: int) -> Saved:
        file = model_file.at(RunFolder(self.file.parent).station_state(station))
        if not file.is_file():
            raise InputError(f"Station {station}'s model is not beside {self.file}. Name its own state folder.")
        return model_file.read(file)
