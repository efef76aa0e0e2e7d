"""Read a PostgreSQL table or query, in a read-only transaction."""

from collections.abc import Sequence
from typing import Any

import polars as pl
import psycopg
from psycopg import sql
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import TextLoader

from sitefit_shared.errors import InvalidData
from sitefit_worker.intake import codes, columns, limits
from sitefit_worker.intake.meaning import Declared, Notation
from sitefit_worker.intake.origin import Database
from sitefit_worker.intake.reading import Loaded, by_row

_BATCH_CELLS = 500_000
WAIT_SECONDS = 10
# Left to itself, the system notices a dead server after two hours.
_PATIENCE = frozendict({"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 4})
# PostgreSQL's own categories of types. Every value arrives as text, which is exact for numbers.
# Set apart: money, which is written in the server's locale; binary data; and names that count as numbers.
_CATEGORIES = """SELECT oid, CASE
    WHEN typname IN ('money', 'bytea') OR (typcategory = 'N' AND typname LIKE 'reg%') THEN 'X'
    ELSE typcategory
END FROM pg_catalog.pg_type"""
_NUMBERS, _BOOLEANS = "N", "B"
_DECLARED: frozendict[str, Declared] = frozendict({"S": "text", "E": "factor", "D": "dates", "U": "factor"})


def load_postgres(database: Database, memory_limit: int | None) -> Loaded:
    try:
        with _connect(database.url) as connection:
            connection.read_only = True
            connection.execute("SET LOCAL extra_float_digits = 3; SET LOCAL synchronize_seqscans = off")
            connection.execute("SELECT set_config('lock_timeout', %s, true)", [f"{WAIT_SECONDS}s"])
            return _fetch(connection, _statement(connection, database), memory_limit)
    except psycopg.errors.LockNotAvailable:
        raise InvalidData("Another session has locked the table. Try again once it has finished.") from None
    except psycopg.Error as error:
        # The server's own words may quote a cell, so only the name of the condition is passed on.
        raise InvalidData(
            f"PostgreSQL answered {type(error).__name__} ({error.sqlstate or 'no code'}). "
            "Try the table or query in psql as the same user. A query must be one SELECT, and cannot write."
        ) from None


def _connect(url: str) -> psycopg.Connection:
    as_text = AdaptersMap(psycopg.adapters)
    for known in as_text.types:
        as_text.register_loader(known.oid, TextLoader)
        as_text.register_loader(known.array_oid, TextLoader)
    try:
        options: dict[str, Any] = {"connect_timeout": WAIT_SECONDS, **_PATIENCE, **conninfo_to_dict(url)}
        options["client_encoding"] = "UTF8"
        return psycopg.connect(**options, context=as_text)
    except psycopg.Error, UnicodeError:
        # libpq's words may quote the URL, password and all.
        raise InvalidData(
            "The server cannot be reached, or refuses the login. Try the same URL in psql."
        ) from None


def _statement(connection: psycopg.Connection, database: Database) -> bytes:
    if database.query is not None:
        return database.query.encode()
    table = sql.Identifier(*(database.table or "").split(".", 1))
    return sql.SQL("SELECT * FROM {}").format(table).as_bytes(connection)


def _fetch(connection: psycopg.Connection, statement: bytes, memory_limit: int | None) -> Loaded:
    # A named cursor takes one SELECT and nothing else, and sends its rows a batch at a time.
    with connection.cursor("sitefit") as cursor:
        cursor.execute(statement)
        description = cursor.description or []
        names = columns.tidy_names([column.name for column in description])
        categories: dict[str, str] = {row[0]: row[1] for row in connection.execute(_CATEGORIES)}
        kinds = [categories[str(column.type_code)] for column in description]
        parts = [[_series((), kind)] for kind in kinds]
        rows = 0
        while batch := cursor.fetchmany(max(1, _BATCH_CELLS // max(1, len(names)))):
            rows += len(batch)
            limits.check_memory(8 * rows * len(names), memory_limit)
            for part, kind, values in zip(parts, kinds, zip(*batch, strict=True), strict=True):
                part.append(_series(values, kind))
    reads = [_column(name, parts.pop(0), kind) for name, kind in zip(names, kinds, strict=True)]
    return columns.assemble("PostgreSQL", rows, reads)


def _series(values: Sequence[str | None], kind: str) -> pl.Series:
    text = pl.Series(values, dtype=pl.String)
    if kind == _BOOLEANS:
        return text == "t"
    if kind == _NUMBERS:
        numbers = text.cast(pl.Float64, strict=False)
        # Long whole numbers may be codes, which only their digits tell apart.
        if not text.filter(numbers.abs() >= codes.LONG).str.contains(r"^-?\d+$").any():
            return numbers
    return text


def _column(name: str, batches: list[pl.Series], kind: str) -> columns.Read:
    if kind == _NUMBERS and any(batch.dtype == pl.String for batch in batches):
        batches = [batch.cast(pl.String).str.strip_suffix(".0") for batch in batches]
    series = pl.concat(batches)
    if kind in _DECLARED:
        return columns.from_text(name, series, by_row, Notation(), _DECLARED[kind])
    if kind in (_NUMBERS, _BOOLEANS):
        return columns.from_series(name, series)
    return columns.refused(name, "has a type that models cannot use. Cast it to numeric or text in a query.")
