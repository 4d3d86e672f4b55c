"""What the writers of a map's files need to know of it, whether a model made it or two other maps did."""

from typing import Protocol

from fedrs.predict.colours import Colour

NO_CLASS = -1


class Contents(Protocol):
    dtype: str
    nodata: int
    descriptions: tuple[str, ...]
    is_paletted: bool
    names: list[str]
    colours: list[Colour]

    @property
    def tags(self) -> dict[str, object]: ...
