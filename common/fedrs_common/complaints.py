"""Pydantic's findings, reworded as a message that names the key and the cure."""

from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedrs_common.errors import suggestion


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


def _sentence(finding: ErrorDetails, known: list[str], prefix: str) -> str:
    key = prefix + ".".join(str(part) for part in finding["loc"])
    value = finding["input"]
    if finding["type"] == "extra_forbidden":
        if isinstance(value, dict) and value:
            key += f".{next(iter(value))}"
        misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = f" Did you mean {misplaced[0]!r}?" if len(misplaced) == 1 else suggestion(key, known)
        return f"Unknown config key {key!r}.{hint}"
    if finding["type"] == "missing":
        return f"{key} is missing."
    if finding["type"] == "value_error":
        where = "" if isinstance(value, dict) else f" {key}:"
        return f"Impossible config:{where} {finding['ctx']['error']}."
    if finding["type"] in ("model_type", "dict_type"):
        return f"{key} is a section, so it cannot be {value!r}. Set one of its keys, as in {key}.KEY."
    return f"{key} cannot be {value!r}: {finding['msg'].replace('Input should', 'it should')}."
