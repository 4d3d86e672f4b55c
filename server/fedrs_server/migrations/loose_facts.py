"""The facts that releases 1 and 2 kept in small files of their own."""

import shutil
from pathlib import Path
from typing import Any

from fedrs_common import storage
from fedrs_common.facts import Facts
from fedrs_common.wire import ledger
from fedrs_common.wire.ledger import Entry, Ledger
from fedrs_server.migrations.checkpoints import Newest

_AS_THEY_ARE = {
    "draw": "draw.json",
    "deliveries": "deliveries.json",
    "privacy": "privacy.json",
    "clock": "clock.json",
    "held": "stations/held.json",
}
_OTHERS = ("traffic.json", "withdrawn.json", "contacts.json", "enrolment.json")


def gather(state: Path, facts: Facts, newest: Newest | None) -> None:
    for kind, name in _AS_THEY_ARE.items():
        if content := _read(state / name):
            facts.table(kind, dict).put(content)
    facts.table("traffic", dict).put(_traffic(state, newest))
    withdrawn = _read(state / "withdrawn.json").get("stations", [])
    for station in withdrawn:
        facts.table("withdrawn", bool).put(False, station)  # It is erased again, and this time with its name.
    for station, row in _stations(state).items():
        if station not in withdrawn:
            facts.table("stations", dict).put(row, station)
    for file in (state / "tasks").glob("*.json"):
        facts.table("tasks", dict).put({"task": _read(file)["task"], "declared": None}, int(file.stem))


def delete(state: Path) -> None:
    for name in (*_AS_THEY_ARE.values(), *_OTHERS):
        (state / name).unlink(missing_ok=True)
    shutil.rmtree(state / "tasks", ignore_errors=True)


def _read(file: Path) -> dict[str, Any]:
    return storage.read_json(file, 1) if file.exists() else {}


def _traffic(state: Path, newest: Newest | None) -> dict[str, Any]:
    """After a crash, the last checkpoint had counted more than the file."""
    saved = {"own": [], "reported": {}, **_read(state / "traffic.json")}
    own, *reported = ([Entry(*row) for row in rows] for rows in (saved["own"], *saved["reported"].values()))
    booked = [Entry(*row) for row in newest.progress.get("booked", [])] if newest else []
    lacking = ledger.growth([entry for entries in (own, *reported) for entry in entries], booked)
    uploads = {file.name: file.stat().st_size for file in storage.files_named(state / "spool", "")}
    return {"own": Ledger([*own, *lacking]).entries(), "reported": saved["reported"], "uploads": uploads}


def _stations(state: Path) -> dict[int, dict[str, Any]]:
    """One file said when each was last heard, and another what those that may be away had declared."""
    heard, enrolled = (_read(state / name).get("stations", {}) for name in ("contacts.json", "enrolment.json"))
    return {int(station): enrolled.get(station, {}) | heard.get(station, {}) for station in {*heard, *enrolled}}
