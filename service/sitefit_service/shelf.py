"""Small collections of named records, such as tokens and enrolled sites."""

import sqlite3
from pathlib import Path
from typing import Protocol

from sitefit_service.database import open_database, storage_failure

FORMAT = 1
SCHEMA = "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID"


class Shelf(Protocol):
    """Every process that shares a shelf sees a change at once, and a change is durable on return."""

    async def get(self, key: str) -> bytes | None: ...

    async def values(self) -> list[bytes]:
        """In the order of their keys."""

    async def put(self, key: str, value: bytes) -> None: ...

    async def remove(self, key: str) -> bool:
        """Whether the key was there. Of several callers that race, one gets true."""


class SqliteShelf:
    """Works on the event loop itself: a read takes microseconds, and writes are rare."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection = open_database(path, FORMAT, SCHEMA)

    def _run(self, statement: str, *parameters: str | bytes) -> list[tuple[bytes]]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise storage_failure(self._path, error) from error

    async def get(self, key: str) -> bytes | None:
        rows = self._run("SELECT value FROM records WHERE key = ?", key)
        return rows[0][0] if rows else None

    async def values(self) -> list[bytes]:
        return [value for (value,) in self._run("SELECT value FROM records ORDER BY key")]

    async def put(self, key: str, value: bytes) -> None:
        self._run("INSERT OR REPLACE INTO records VALUES (?, ?)", key, value)

    async def remove(self, key: str) -> bool:
        return bool(self._run("DELETE FROM records WHERE key = ? RETURNING value", key))

    def close(self) -> None:
        self._connection.close()
