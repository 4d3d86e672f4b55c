"""A station's ledger in format 1, which release 2 wrote: ten columns, with no hashes and no signatures."""

import hashlib
from pathlib import Path

from fedrs_client.policy import chain
from fedrs_common import storage

_COLUMNS = ["format", "time", "run", "round", "what", "bytes", "masked", "detail", "task", "id"]


def upgrade(ledger: Path) -> None:
    """Give the ledger today's columns. The station signs the whole of it when it opens it."""
    files = chain.Files(ledger)
    if (stored := files.lines()) != (lines := in_todays_format(files, stored)):
        with storage.replacing(ledger) as draft:
            draft.write_bytes(b"".join(line + b"\n" for line in lines))


def in_todays_format(files: chain.Files, lines: list[bytes]) -> list[bytes]:
    """Return the lines, each with its cells as they were. A ledger that was once signed is never taken for old."""
    if files.were_signed or not lines or chain.cells(lines[0]) != _COLUMNS:
        return lines
    upgraded, digest = [chain.HEADER], hashlib.sha256()
    for line in lines[1:]:
        digest.update(upgraded[-1] + b"\n")
        upgraded.append(line + _new_cells(chain.cells(line), digest.hexdigest()))
    return upgraded


def _new_cells(cells: list[str], previous: str) -> bytes:
    if len(cells) != len(_COLUMNS):
        return b""  # A crash cut the line short.
    old = dict(zip(_COLUMNS, cells, strict=True))
    # A private update's line does not say who added its noise.
    new = {"noised": "" if old["detail"].endswith("for differential privacy") else "no", "previous": previous}
    return "".join(f",{new.get(column, '')}" for column in chain.COLUMNS[len(_COLUMNS) :]).encode()
