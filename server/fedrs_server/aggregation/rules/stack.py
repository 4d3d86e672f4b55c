"""A round's updates side by side in one file, so that a rule can compare them a slice at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np

from fedrs_common.protocol.weighing import Weighing
from fedrs_common.tensors import Array, Layout, Tensors, layout_of, summed, zeros

SLICE_VALUES = 2**21
"""The values in a slice, of all stations together, so that more stations take no more memory."""


class Slice(NamedTuple):
    group: str
    """What the names of one change's tensors begin with, such as "change/delta/", or else "buffer/"."""
    name: str
    start: int
    values: Array
    """A row for each station."""


class Stack:
    """Each station's own changes, no longer multiplied by its weight, and its buffers."""

    def __init__(self, file: IO[bytes], weighing: Weighing, updates: Iterable[tuple[int, Tensors]]) -> None:
        self.stations: list[int] = []
        """The stations that have a row. One that its algorithm gives no weight has sent no change to compare."""
        self._file = file
        self._layout: Layout = {}
        self._groups: dict[str, str] = {}
        self._multiples: dict[str, float] = {}
        self._others = Tensors()
        for station, update in updates:
            self._add(station, update, weighing.multiples(update))
            del update  # Or else it would be held while the next is decoded.

    def _add(self, station: int, update: Tensors, multiples: dict[str, float]) -> None:
        self._groups = {name: group for group in multiples for name in update if name.startswith(group)}
        self._layout = layout_of({name: update[name] for name in self._groups})
        self._multiples = {group: times + self._multiples.get(group, 0.0) for group, times in multiples.items()}
        self._others = summed([{name: update[name] for name in update if name not in self._groups}, self._others])
        if min(multiples.values()) > 0:
            self.stations.append(station)
            for name, group in self._groups.items():
                with np.errstate(all="ignore"):
                    own = np.ascontiguousarray(update[name] / multiples[group], np.float32)
                self._file.write(np.nan_to_num(own, copy=False).data)

    def slices(self) -> Iterator[Slice]:
        """The file is read and not mapped, as mapped pages would stay in memory."""
        rows = len(self.stations)
        row_size, offset = sum(spec.size for spec in self._layout.values()), 0
        for name, spec in self._layout.items() if rows else ():
            for start in range(0, spec.size, width := max(1, SLICE_VALUES // rows)):
                values = np.empty((rows, min(width, spec.size - start)), np.float32)
                for number, row in enumerate(values):
                    self._file.seek((number * row_size + offset + start) * values.itemsize)
                    row[:] = np.frombuffer(self._file.read(row.nbytes), np.float32)
                yield Slice(self._groups[name], name, start, values)
            offset += spec.size

    def total(self, centre: Callable[[Array], Array]) -> Tensors:
        """What the updates would add up to, had each station sent the one row that `centre` makes of a slice's."""
        if not self.stations:
            return Tensors()
        total = zeros(self._layout)
        with np.errstate(over="ignore"):  # Whoever uses the total checks that it is finite.
            for group, name, start, values in self.slices():
                total[name].reshape(-1)[start : start + values.shape[1]] = centre(values) * self._multiples[group]
        return Tensors({**total, **self._others})


def trimmed_mean(values: Array, cut: int) -> Array:
    """Return the mean of each column, without its `cut` lowest and its `cut` highest."""
    columns = np.ascontiguousarray(values.T)  # Sorting is many times faster along memory.
    columns.sort()
    return np.asarray(columns[:, cut : len(values) - cut].mean(axis=1, dtype=np.float64))
