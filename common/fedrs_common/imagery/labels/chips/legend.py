"""Which class each value or colour of a mask stands for."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple, Self

from fedrs_common.errors import InputError, quoted
from fedrs_common.imagery.labels.chips.base import NO_LABEL, Code

_SUGGESTED, _NAMED = 50, 8
_HIGHEST = (2**8 - 1, 2**15 - 1, 2**16 - 1, 2**31 - 1)
_RAREST_SHARE = 1e-4


class Legend(NamedTuple):
    names: tuple[str, ...]
    codes: tuple[Code, ...]

    @classmethod
    def of(cls, entries: Mapping[str, Code]) -> Self:
        codes = tuple(code.upper() if isinstance(code, str) else code for code in entries.values())
        first: dict[Code, str] = {}
        for name, code in zip(entries, codes, strict=True):
            if first.setdefault(code, name) != name:
                raise InputError(
                    f"data.legend gives {code} to both {quoted(first[code])} and {quoted(name)}. Keep one."
                )
        return cls(tuple(entries), codes)

    def label_of(self, *spellings: Code) -> int:
        """A palette's entry is both an index and a colour, and so is a grey."""
        return next((self.codes.index(code) for code in spellings if code in self.codes), NO_LABEL)


class NoLegendError(InputError):
    def __init__(self, source: object, pixels: Counter[Code]) -> None:
        frequent = [code for code, count in pixels.most_common(_SUGGESTED) if _is_worth_a_name(code, count, pixels)]
        values = _without_fills(sorted(code for code in frequent if isinstance(code, int)))
        colours = [code for code in frequent if isinstance(code, str)]
        codes: list[Code] = [*values, *colours]
        self.legend = {f"class_{str(code).lstrip('#').replace('-', 'minus_')}": code for code in codes}
        entries = ", ".join(f"{name} = {code!r}".replace("'", '"') for name, code in self.legend.items())
        super().__init__(
            f"{source} needs data.legend, to say which class each value or colour is. Put this under [data], give the "
            f"classes their names, and remove those that mean no label: legend = {{ {entries} }}"
        )


def _without_fills(values: list[int]) -> list[int]:
    """Beside two classes or more, a negative value means no label. So does the highest of a type, far above them."""
    rest = [value for value in values if value >= 0 and value not in _HIGHEST]
    if len(rest) < 2:
        rest = [value for value in values if value >= 0]
        return rest if len(rest) > 1 else values
    return rest + [value for value in values if value in _HIGHEST and 4 * rest[-1] >= value]


def _is_worth_a_name(code: Code, count: int, pixels: Counter[Code]) -> bool:
    """Smoothed edges leave stray colours."""
    return isinstance(code, int) or count >= _RAREST_SHARE * pixels.total()


def lacking(pixels: Counter[Code]) -> str:
    listed = ", ".join(f"{code} ({count:,})" for code, count in pixels.most_common(_NAMED))
    more = f" and {len(pixels) - _NAMED:,} more, as JPEG or smoothing leaves them" if len(pixels) > _NAMED else ""
    return f"{pixels.total():,} pixels are left out, as data.legend lacks {listed}{more}. Add any that is a class"
