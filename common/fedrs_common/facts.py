"""Small facts that must agree with each other after a crash, in one SQLite database."""

import errno
import functools
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from fedrs_common.errors import DamagedFileError

Value = TypeVar("Value")

_SETUP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS facts (kind TEXT, key INTEGER, value TEXT, PRIMARY KEY (kind, key));
"""
_PUT = """
    INSERT INTO facts VALUES (?, ?, ?) ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value
    WHERE value != excluded.value
"""
_adapter = functools.cache(TypeAdapter[Any])


class Facts:
    """Any thread may use it. A change is on disk when its call returns, or else when the `together` around it ends.

    The database has no version of its own. The folder that holds it names one.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    def table(self, kind: str, value_type: type[Value]) -> "Table[Value]":
        return Table(self, kind, value_type)

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                return self._connected().execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                code = errno.ENOSPC if error.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
                raise OSError(code, f"Cannot use {self.path}: {error}") from error
            except sqlite3.DatabaseError as error:
                raise DamagedFileError(self.path, error) from error

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            connection.executescript(_SETUP)
            self._connection = connection
        return self._connection

    @contextmanager
    def together(self) -> Iterator[None]:
        """Commit all the changes in the block, or none. Other threads wait for it, so keep it short."""
        with self._lock:
            if self._connection is not None and self._connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.execute("COMMIT")
            finally:
                self._connected().rollback()

    def scrub(self) -> None:
        """Leave no copy of a deleted or replaced value. The database overwrites its own, and its log does not."""
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def clear(self) -> None:
        self.execute("DELETE FROM facts")

    def close(self) -> None:
        """The next use opens it again."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None


class Table(Generic[Value]):
    """The facts of one kind, by a number such as a station's id. A kind that has only one fact needs no number."""

    def __init__(self, facts: Facts, kind: str, value_type: type[Value]) -> None:
        self._facts = facts
        self._kind = kind
        self._adapter = _adapter(value_type)  # type: ignore[arg-type]

    def get(self, key: int = 0) -> Value | None:
        rows = self._facts.execute("SELECT value FROM facts WHERE kind = ? AND key = ?", self._kind, key)
        return self._parsed(rows[0][0]) if rows else None

    def all(self) -> dict[int, Value]:
        rows = self._facts.execute("SELECT key, value FROM facts WHERE kind = ? ORDER BY key", self._kind)
        return {key: self._parsed(text) for key, text in rows}

    def put(self, value: Value, key: int = 0) -> None:
        """A value that is there already costs no write."""
        text = self._adapter.dump_json(value).decode()
        self._facts.execute(_PUT, self._kind, key, text)

    def delete(self, key: int = 0) -> None:
        self._facts.execute("DELETE FROM facts WHERE kind = ? AND key = ?", self._kind, key)

    def _parsed(self, text: str) -> Value:
        try:
            value: Value = self._adapter.validate_json(text)
        except ValidationError as error:
            raise DamagedFileError(self._facts.path, f"{self._kind}: {error.errors()[0]['msg']}") from None
        return value
