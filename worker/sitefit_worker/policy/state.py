"""A site's lasting state, in one SQLite file: its secrets, approvals, released row sets and audit log."""

import secrets
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from sitefit_service.database import open_database, storage_errors

# Format 1 lacks only the tables `cuts`, `filters`, `marked` and `row_marks`.
FORMAT = 2
FILE = "site.db"
LAST_ENTRY = "SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS secrets (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS models (
    id TEXT PRIMARY KEY, dataset TEXT NOT NULL, purpose TEXT NOT NULL, analyst TEXT NOT NULL,
    refused_by TEXT, reviewed INTEGER NOT NULL DEFAULT 0, exempt INTEGER NOT NULL DEFAULT 0);
CREATE TABLE IF NOT EXISTS datasets (name TEXT PRIMARY KEY, columns TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS waivers (dataset TEXT, rule TEXT, name TEXT, PRIMARY KEY (dataset, rule, name));
CREATE TABLE IF NOT EXISTS row_keys (
    dataset TEXT, piece INTEGER, keys BLOB NOT NULL, PRIMARY KEY (dataset, piece));
CREATE TABLE IF NOT EXISTS row_sets (number INTEGER PRIMARY KEY, dataset TEXT NOT NULL, bits BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS cuts (row_set INTEGER NOT NULL, cut BLOB NOT NULL, alone INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS filters (row_set INTEGER PRIMARY KEY, filter BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS marked (dataset TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, bands TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS row_marks (
    dataset TEXT, piece INTEGER, marks BLOB NOT NULL, PRIMARY KEY (dataset, piece));
CREATE TABLE IF NOT EXISTS audit (
    number INTEGER PRIMARY KEY, time TEXT NOT NULL, caller TEXT NOT NULL, analyst TEXT NOT NULL,
    job TEXT NOT NULL, operation TEXT NOT NULL, outcome TEXT NOT NULL, detail TEXT NOT NULL,
    hash TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS refusals ON audit (analyst, time) WHERE outcome = 'refused'
"""


class State:
    """Kept in `folder`, or without one in memory. The steward's commands may open it beside a worker."""

    def __init__(self, folder: Path | None) -> None:
        self._path = (folder or Path()) / FILE
        self._lock = threading.RLock()
        if folder:
            self._connection = open_database(self._path, FORMAT, _SCHEMA, older=(1,))
        else:
            self._connection = sqlite3.connect(":memory:", autocommit=True, check_same_thread=False)
            self._connection.executescript(_SCHEMA)
            weakref.finalize(self, self._connection.close)
        self._connection.execute("PRAGMA synchronous = NORMAL")
        self.audit_head: tuple[int, str] = self._connection.execute(LAST_ENTRY).fetchone() or (0, "")

    @contextmanager
    def connected(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Any write survives a killed process. A `durable` one survives a power cut, with all before it."""
        with self._lock, storage_errors(self._path):
            if durable:
                self._connection.execute("PRAGMA synchronous = FULL")
            try:
                yield self._connection
            finally:
                if durable:
                    self._connection.execute("PRAGMA synchronous = NORMAL")

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self.connected(durable=durable) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

    @cached_property
    def masking_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self._secret("masking"))

    @cached_property
    def public_key(self) -> bytes:
        return self.masking_key.public_key().public_bytes_raw()

    @cached_property
    def dealing_secret(self) -> bytes:
        """What folds and subsamples are drawn from."""
        return self._secret("dealing")

    def _secret(self, name: str) -> bytes:
        with self.writing() as connection:
            connection.execute("INSERT OR IGNORE INTO secrets VALUES (?, ?)", (name, secrets.token_bytes(32)))
            return connection.execute("SELECT value FROM secrets WHERE name = ?", (name,)).fetchone()[0]

    def close(self) -> None:
        with self._lock:
            self._connection.close()
