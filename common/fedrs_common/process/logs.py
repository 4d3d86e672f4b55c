"""Log lines and other text for people."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

PACKAGES = ("fedrs", "fedrs_common", "fedrs_server", "fedrs_client", "fedrs_data_server")

# Controls, line breaks, what turns the direction of the text after it, and what is no character at all.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u206f\ud800-\udfff\ufeff\ufff9-\ufffb\ufffe\uffff]")


def printable(text: str) -> str:
    """Escape what would let a name forge a log line. Joiners and wide spaces are spelling, and stay."""
    return _UNSAFE.sub(lambda unsafe: unsafe[0].encode("unicode_escape").decode(), text)


class _Formatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": record.getMessage()}
        return json.dumps(line | ({"traceback": self.formatException(record.exc_info)} if record.exc_info else {}))


def to_stderr(level: int = logging.INFO, *, as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _Formatter())
    handler.setLevel(level)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)


def only_warnings() -> None:
    """Show no more of what is only information."""
    for handler in logging.getLogger().handlers:
        handler.setLevel(logging.WARNING)


def each_warning_once() -> None:
    """For a terminal on which one process speaks for many stations."""
    for handler in logging.getLogger().handlers:
        handler.addFilter(partial(_is_news, set()))


def _is_news(seen: set[str], record: logging.LogRecord) -> bool:
    if record.levelno != logging.WARNING:
        return True
    is_new = record.getMessage() not in seen
    seen.add(record.getMessage())
    return is_new


def are_json() -> bool:
    return any(isinstance(handler.formatter, _JsonFormatter) for handler in logging.getLogger().handlers)


def also_to(path: Path) -> None:
    """Copy the log to a file, unless standard error already goes there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and os.path.samestat(path.stat(), os.fstat(sys.stderr.fileno())):
        return
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(_JsonFormatter() if are_json() else _Formatter())
    logging.getLogger().addHandler(handler)


def ids(stations: Iterable[int]) -> str:
    """Write station ids as ranges: "0-3, 7"."""
    ranges: list[list[int]] = []
    for station in sorted(stations):
        if ranges and station == ranges[-1][1] + 1:
            ranges[-1][1] = station
        else:
            ranges.append([station, station])
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges) or "none"


def by_reason(reasons: Mapping[str, str]) -> str:
    """Write the reason of each station as "late: 3, offline: 0-2"."""
    groups = {reason: [int(s) for s, why in reasons.items() if why == reason] for reason in sorted({*reasons.values()})}
    return ", ".join(f"{reason}: {ids(stations)}" for reason, stations in groups.items())
