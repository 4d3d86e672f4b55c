"""Pydantic's findings, reworded as a message that names the key and the cure."""

from collections.abc import Iterator
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedrs_common.errors import quoted

_CLOSE, _VERY_CLOSE = 0.65, 0.85


def explain(error: ValidationError, schema: type[BaseModel], prefix: str = "", *, within_keys: bool = False) -> str:
    """`within_keys` leaves out what is wrong only between keys, for a part of a config."""
    known = list(_keys(schema, prefix))
    findings = [f for f in error.errors() if not (within_keys and f["type"] == "value_error" and len(f["loc"]) < 2)]
    return " ".join(_sentence(finding, known, prefix) for finding in findings)


def _keys(schema: type[BaseModel], prefix: str) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield prefix + name
        if isinstance(field.default, BaseModel):
            yield from _keys(type(field.default), f"{prefix}{name}.")


def _meant(key: str, known: list[str]) -> str | None:
    """Sections and names are compared apart, or else a long section would make any two of its keys look alike."""
    section, _, name = key.rpartition(".")
    parts = [other.rpartition(".")[::2] for other in known]
    sections = get_close_matches(section, {own for own, _ in parts}, n=1, cutoff=_CLOSE)
    beside = get_close_matches(name, [own for place, own in parts if place in sections], n=1, cutoff=_CLOSE)
    if beside and beside[0] == name:
        return f"{sections[0]}.{name}".lstrip(".")
    if len(misplaced := [other for other in known if other.rpartition(".")[2] == name]) == 1:
        return misplaced[0]
    if beside:
        return f"{sections[0]}.{beside[0]}".lstrip(".")
    # Such as `round` for training.rounds, or training_lr.
    names = {} if section else {spelled: other for other in known for spelled in (other, other.rpartition(".")[2])}
    return next((names[found] for found in get_close_matches(name, names, n=1, cutoff=_VERY_CLOSE)), None)


def _sentence(finding: ErrorDetails, known: list[str], prefix: str) -> str:
    key = prefix + ".".join(str(part) for part in finding["loc"])
    value = finding["input"]
    if finding["type"] == "extra_forbidden":
        if isinstance(value, dict) and value:
            key += f".{next(iter(value))}"
        meant = _meant(key, known)
        return f"Unknown config key {key!r}." + (f" Did you mean {meant!r}?" if meant else "")
    if finding["type"] == "missing":
        return f"{key} is missing."
    if finding["type"] == "value_error":
        where = "" if isinstance(value, dict) else f" {key}:"
        return f"Impossible config:{where} {finding['ctx']['error']}."
    if finding["type"] in ("model_type", "dict_type"):
        return f"{key} is a section, so it cannot be {quoted(value)}. Set one of its keys, as in {key}.KEY."
    return f"{key} cannot be {quoted(value)}: {finding['msg'].replace('Input should', 'it should')}."
