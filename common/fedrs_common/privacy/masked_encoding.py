"""The seam between the protocol of a masked sum and the integers that it masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedrs_common.privacy.ring import Ring
from fedrs_common.tensors import Layout, Tensors
from fedrs_common.wire.codecs import Encoding


@dataclass(frozen=True)
class Opened:
    total: Tensors = field(default_factory=Tensors)
    scales: list[float] = field(default_factory=list)
    """For the terms of the next sum."""
    clipped: float | None = None
    """The share of the stations' values that were clipped."""
    wrapped: float | None = None
    """The share of the sums that wrapped around the ring."""
    spoilt: bool = False
    """Whether so many wrapped that there is no total."""


class MaskedEncoding(Protocol):
    @property
    def layout(self) -> Layout:
        """Of what travels."""

    def of_station(self, station: int) -> Encoding:
        """It gives the integers to mask."""

    def packed(self, masked: Tensors) -> Tensors:
        """What travels of masked integers."""

    def unpacked(self, sent: Tensors) -> Tensors:
        """Masked integers again, which can be added."""

    def opened(self, unmasked: Tensors, survivors: Sequence[int]) -> Opened: ...


@dataclass(frozen=True)
class WholeWords:
    """A ring whose integers travel as they are, and are the same for every station."""

    ring: Ring

    @property
    def layout(self) -> Layout:
        return self.ring.layout

    def of_station(self, station: int) -> Encoding:
        return self.ring

    def packed(self, masked: Tensors) -> Tensors:
        return masked

    def unpacked(self, sent: Tensors) -> Tensors:
        return sent

    def opened(self, unmasked: Tensors, survivors: Sequence[int]) -> Opened:
        total = self.ring.expand(unmasked)
        return Opened(total, *self.ring.observed(total, len(survivors)))
