"""The seam between the protocol of secure aggregation and the integers that it masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedrs_common.privacy.ring import Ring
from fedrs_common.tensors import Layout, Tensors
from fedrs_common.wire.codecs import Encoding


@dataclass(frozen=True)
class OpenedSum:
    """What the coordinator learns from a secure sum once its masks are off."""

    total: Tensors = field(default_factory=Tensors)
    scales: list[float] = field(default_factory=list)
    """The expected size of each tensor of changes, for the terms of the next sum."""
    clipped: float | None = None
    """The share of the stations' values that were clipped."""
    wrapped: float | None = None
    """The share of the sums that wrapped around the ring."""
    spoilt: bool = False
    """Whether so many wrapped that there is no total."""


class MaskedEncoding(Protocol):
    @property
    def layout(self) -> Layout:
        """The layout of the tensors that travel."""

    def of_station(self, station: int) -> Encoding:
        """Return the encoding that gives a station's integers, to which it adds its masks."""

    def packed(self, masked: Tensors) -> Tensors:
        """Return masked integers in the form in which they travel."""

    def unpacked(self, sent: Tensors) -> Tensors:
        """Undo `packed`, which gives masked integers that can be added."""

    def opened(self, unmasked: Tensors, survivors: Sequence[int]) -> OpenedSum: ...


@dataclass(frozen=True)
class WholeWordEncoding:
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

    def opened(self, unmasked: Tensors, survivors: Sequence[int]) -> OpenedSum:
        total = self.ring.expand(unmasked)
        return OpenedSum(total, *self.ring.observed(total, len(survivors)))
