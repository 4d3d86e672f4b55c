"""Telling a large loss of images or labels, as from a copy that is half done, from a few that were weeded out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_SHARE_OF_ALL, _SHARE_OF_A_PART = 0.2, 0.5
_FEW = 3
"""So many may always go, or else a small folder could not lose one bad image."""


@dataclass(frozen=True)
class Counts:
    """How much a station has, by names that fit into a sentence. Unreadable images are not counted."""

    wholes: dict[str, int] = field(default_factory=dict)
    parts: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(train: int, held_out: int, by_class: Mapping[str, int], *, per_pixel: bool = False) -> "Counts":
        labels = "labelled pixels" if per_pixel else "labels"
        parts = {f"{labels} of {name!r}": count for name, count in by_class.items()}
        return Counts(
            wholes={"images": train + held_out, labels: sum(by_class.values())},
            parts=parts | {"training images": train, "held-out images": held_out},
        )

    def large_loss(self, now: "Counts") -> str | None:
        """Say how much is left of the first thing of which too much has gone."""
        for had, has, share in ((self.wholes, now.wholes, _SHARE_OF_ALL), (self.parts, now.parts, _SHARE_OF_A_PART)):
            for name, count in had.items():
                if count - has.get(name, 0) > max(share * count, _FEW):
                    return f"{has.get(name, 0):,} of its {count:,} {name} are left"
        return None

    def peak(self, now: "Counts") -> "Counts":
        """Return the larger of each count, so that a loss in many small steps adds up."""
        return Counts(wholes=_larger(self.wholes, now.wholes), parts=_larger(self.parts, now.parts))


def _larger(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in one | other}
