"""What a config field says of itself besides its type: whether it may change while a run is under way."""

from enum import Enum, auto


class MayChange(Enum):
    """Between two starts of one run. A field with none of these may not."""

    FREELY = auto()
    """It shapes no station's answer, so stations need not even agree on it."""
    BY_ADDING = auto()
    BY_MOVING = auto()
    """A path, once the old one is gone."""
