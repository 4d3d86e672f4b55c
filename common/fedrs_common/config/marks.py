"""What a config field says of itself besides its type: whether it may change, and which release it needs."""

from dataclasses import dataclass
from enum import Enum, auto


class MayChange(Enum):
    """Between two starts of one run. A field with none of these may not."""

    FREELY = auto()
    """It shapes no station's answer, so stations need not even agree on it."""
    BY_ADDING = auto()
    BY_MOVING = auto()
    """A path, once the old one is gone."""


@dataclass(frozen=True)
class Since:
    """The first release whose stations know the key. It matters only if the key is not at its default."""

    release: int
