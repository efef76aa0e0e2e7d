"""Private, versioned SQLite files in a service's state folder."""

import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sitefit_shared.errors import Incompatible, InvalidSetting, StorageFailure

BUSY_SECONDS = 5
"""How long a statement waits for another process's lock."""


def storage_failure(path: Path, error: Exception) -> StorageFailure:
    return StorageFailure(
        f"{path.name} cannot be read or written ({error}). "
        "Check the state folder's free space and permissions, then try again."
    )


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise storage_failure(path, error) from error


def check_format(name: str, found: int, known: int, older: Collection[int] = ()) -> None:
    if found != known and found not in older:
        raise Incompatible(
            f"{name} has format {found}, and this release knows format {known}. "
            "Run the release of Sitefit that wrote it, or a later one."
        )


def open_database(path: Path, version: int, schema: str, older: Collection[int] = ()) -> sqlite3.Connection:
    """Open `path` in autocommit mode, creating it, for its owner's eyes only, if it is new.

    A file of an `older` format is given whatever it lacks of the schema, and marked as this `version`.
    A commit outlives a power cut, unless the caller lowers `synchronous`.
    """
    with storage_errors(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
        connection = sqlite3.connect(path, timeout=BUSY_SECONDS, autocommit=True, check_same_thread=False)
        try:
            # The first default depends on how SQLite was built. Without the second, macOS only feigns a sync.
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if found := connection.execute("PRAGMA user_version").fetchone()[0]:
                check_format(str(path), found, version, older)
            if found != version:
                _start_log(connection)
                connection.executescript(
                    f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {version}; COMMIT"
                )
        except BaseException:
            connection.close()
            raise
        return connection


def _start_log(connection: sqlite3.Connection) -> None:
    """Unlike other statements, this one does not wait if another process is creating the same file."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.executescript("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


@contextmanager
def own_folder(folder: Path, service: str) -> Iterator[None]:
    """Keep other services out of a state folder. The lock ends with this process, however that ends."""
    path = folder / f"{service}.lock"
    with storage_errors(path):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = sqlite3.connect(path, timeout=0, autocommit=True)
    with closing(lock):
        with storage_errors(path):
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
                raise InvalidSetting(
                    f"Another {service} is using {folder}. Give each its own --state."
                ) from None
        yield
