"""The stations that are revoked from a federation. The list outlasts every run, and only grows."""

from pathlib import Path

from fedrs_common import storage
from fedrs_common.errors import InputError

FORMAT = 1


class Revocations:
    def __init__(self, file: Path) -> None:
        self._file = file
        listed = storage.read_json(file, FORMAT).get("stations") if file.exists() else []
        if not isinstance(listed, list) or not all(isinstance(station, int) and station >= 0 for station in listed):
            raise InputError(f'{file} must list station ids under "stations". Correct it, or restore it from a copy.')
        self.stations: set[int] = set(listed)

    def add(self, station: int) -> None:
        """It is on disk before it takes effect."""
        storage.write_json(self._file, FORMAT, {"stations": sorted(self.stations | {station})})
        self.stations.add(station)
