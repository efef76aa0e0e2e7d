"""The default store: files in a state folder, which one coordinator owns."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import Any

from sitefit_coordinator.lifecycle import JobRecord
from sitefit_coordinator.stores.contract import FORMAT, OLDER_FORMATS, Part, encode
from sitefit_service.database import open_database, own_folder, storage_errors
from sitefit_service.shelf import SqliteShelf

SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    analyst TEXT NOT NULL,
    status TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    finished REAL,
    record BLOB NOT NULL,
    rounds BLOB,
    fitted BLOB
);
CREATE INDEX IF NOT EXISTS by_analyst ON jobs (analyst, id);
CREATE INDEX IF NOT EXISTS by_finish ON jobs (finished)
"""
UNFINISHED = "SELECT count(*) FROM jobs WHERE finished IS NULL"


class SqliteStore:
    """A lock on the folder stands in for leases: whoever gets it knows that no job is held."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "jobs.db"
        with ExitStack() as files:
            self._connection = open_database(self._path, FORMAT, SCHEMA, OLDER_FORMATS)
            files.callback(self._connection.close)
            self.tokens = files.enter_context(closing(SqliteShelf(folder / "tokens.db")))
            self.sites = files.enter_context(closing(SqliteShelf(folder / "sites.db")))
            self._files = files.pop_all()
        # One thread owns the connection, so the event loop never waits for the disk.
        self._thread = self._files.enter_context(ThreadPoolExecutor(1, "store"))
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        self.mailboxes = None

    async def _run(self, statement: str, *parameters: object, sync: bool = False) -> list[Any]:
        """The first column of a statement's rows. With `sync`, a write outlives a power cut as well."""

        def run() -> list[Any]:
            with storage_errors(self._path):
                self._connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                return [row[0] for row in self._connection.execute(statement, parameters)]

        return await asyncio.get_running_loop().run_in_executor(self._thread, run)

    async def _records(self, clauses: str, *parameters: object) -> list[JobRecord]:
        rows = await self._run(f"SELECT record FROM jobs WHERE {clauses}", *parameters)
        return [JobRecord.model_validate_json(row) for row in rows]

    async def add(self, record: JobRecord, key: str, limit: int) -> JobRecord | None:
        added = await self._run(
            "INSERT OR IGNORE INTO jobs (id, key, analyst, status, attempts, record) "
            f"SELECT ?, ?, ?, ?, ?, ? WHERE ({UNFINISHED}) < ? RETURNING id",
            *(record.id, key, record.analyst, record.status, record.attempts, encode(record), limit),
            sync=True,
        )
        if not added:
            return next(iter(await self._records("key = ?", key)), None)
        self._queue.put_nowait(record.id)
        return record

    async def get(self, job_id: str) -> JobRecord | None:
        return next(iter(await self._records("id = ?", job_id)), None)

    async def part(self, job_id: str, name: Part) -> bytes | None:
        return next(iter(await self._run(f"SELECT {name} FROM jobs WHERE id = ?", job_id)), None)

    async def page(self, analyst: str | None, before: str | None, limit: int) -> list[JobRecord]:
        owner = "? IS NULL" if analyst is None else "analyst = ?"
        return await self._records(
            f"{owner} AND id < ? ORDER BY id DESC LIMIT ?", analyst, before or "~", limit
        )

    async def replace(self, old: JobRecord, new: JobRecord, parts: Mapping[Part, bytes]) -> bool:
        changed = await self._run(
            "UPDATE jobs SET status = ?, attempts = ?, finished = ?, record = ?, "
            "rounds = coalesce(?, rounds), fitted = coalesce(?, fitted) "
            "WHERE id = ? AND status = ? AND attempts = ? RETURNING id",
            *(new.status, new.attempts, new.finished and new.finished.timestamp(), encode(new)),
            *(parts.get("rounds"), parts.get("fitted"), old.id, old.status, old.attempts),
            sync=new.status.ended,
        )
        return bool(changed)

    async def prune(self, ended_before: datetime) -> int:
        statement = "DELETE FROM jobs WHERE finished < ? RETURNING 1"
        return len(await self._run(statement, ended_before.timestamp(), sync=True))

    async def unfinished(self) -> int:
        return (await self._run(UNFINISHED))[0]

    async def join_queue(self, lease: float, lossy: bool = False) -> None:
        self._files.enter_context(own_folder(self._path.parent, "coordinator"))
        for job_id in await self._run("SELECT id FROM jobs WHERE finished IS NULL ORDER BY id"):
            self._queue.put_nowait(job_id)

    async def take(self) -> str:
        return await self._queue.get()

    async def renew(self, job_id: str) -> None:
        """The folder's lock holds every job for as long as this process lives."""

    async def release(self, job_id: str) -> None:
        if await self._run("SELECT id FROM jobs WHERE id = ? AND finished IS NULL", job_id):
            self._queue.put_nowait(job_id)

    async def close(self) -> None:
        self._files.close()
