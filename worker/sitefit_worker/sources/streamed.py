"""A Parquet file that is read part by part for every pass, and never held whole."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sitefit_shared.model.table import Numbers, Table, Unreadable
from sitefit_worker.intake import codes, columns, parquet
from sitefit_worker.intake.guarded import reading_from, rereading
from sitefit_worker.intake.meaning import Notation, interpret
from sitefit_worker.intake.origin import File, Stamp
from sitefit_worker.intake.reading import Loaded, Reading, by_row
from sitefit_worker.intake.spellings import Spellings
from sitefit_worker.sources import keys
from sitefit_worker.sources.footer import largest_row_group
from sitefit_worker.sources.parts import Field, Parts, part_rows

_MAX_PART_CELLS = 8_000_000
# A part takes a twentieth of the limit, since decoding it takes several times that.
_LIMIT_PER_PART_CELL = 160
_LIMIT_PER_SPELLING = 4_000  # A spelling costs some 400 bytes while it is interpreted.
_FEW_SPELLINGS = 1_000
_NO_LIMIT = 4 << 30


class Runner(Protocol):
    def __call__[T](self, parts: Parts, function: Callable[[Table, int], T]) -> Iterator[T]:
        """Apply a function to each part, and yield the results in order."""


def run_here[T](parts: Parts, function: Callable[[Table, int], T]) -> Iterator[T]:
    for start in parts.starts:
        yield function(parts.read(start), start)


class StreamedSource:
    """Opening takes one pass for the levels of each text column, and one for the rows' keys."""

    resident = None

    def __init__(self, file: File, memory_limit: int | None, run: Runner) -> None:
        self._run = run
        with reading_from(file):
            self._parts, surveyed = _survey(file, memory_limit or _NO_LIMIT)
        if run is run_here:
            self._parts = self._parts.with_copy_if_needed()
        self.rows = self._parts.rows
        self.schema = surveyed.table
        self._keys = np.empty(self.rows, np.uint64)
        missing: Counter[str] = Counter()
        for start, (part_keys, part_missing) in zip(
            self._parts.starts, run(self._parts, _census), strict=True
        ):
            self._keys[start : start + len(part_keys)] = part_keys
            missing.update(part_missing)
        self.fingerprint = keys.fingerprint(self.schema.columns, self._keys)
        self.reading: Reading = replace(
            surveyed.reading,
            columns=tuple(
                replace(column, missing=missing[column.name]) if column.kind == "numbers" else column
                for column in surveyed.reading.columns
            ),
            notes=("Read in parts, and not held in memory.",),
        )

    def row_keys(self) -> NDArray[np.uint64]:
        return self._keys

    def map[T](self, function: Callable[[Table, int], T], columns: Collection[str]) -> Iterator[T]:
        for name in columns:
            self.schema.column(name)
        return self._run(self._parts.keeping([self.schema.resolve(name) for name in columns]), function)


def _census(part: Table, start: int) -> tuple[NDArray[np.uint64], dict[str, int]]:
    missing = {
        name: int(np.count_nonzero(np.isnan(column.values)))
        for name, column in part.columns.items()
        if isinstance(column, Numbers)
    }
    return keys.row_keys(part), missing


def _survey(file: File, memory_limit: int) -> tuple[Parts, Loaded]:
    """How to read each column, and a table that has the columns' kinds and levels but no values."""
    stamp = file.stamp()
    rows, schema = parquet.shape(file.path)
    cells = min(_MAX_PART_CELLS, max(1, memory_limit // _LIMIT_PER_PART_CELL))
    room = memory_limit // _LIMIT_PER_SPELLING
    names = columns.tidy_names(schema.names())
    uses = Counter(names)
    fields, reads = {}, []
    for position, (name, dtype) in enumerate(zip(names, schema.values(), strict=True)):
        declared = columns.declared_as(dtype)
        if columns.outgrows_floats(dtype):
            read, field = columns.from_numbers(name, _integers(file, stamp, name, position)), Field(position)
        elif declared is None:
            read, field = columns.from_series(name, pl.Series(dtype=dtype)), Field(position)
        elif spellings := _spellings(file, position, rows, part_rows(cells, 1), max(room, _FEW_SPELLINGS)):
            room -= len(spellings.positions)
            meaning = interpret(name, spellings, by_row, Notation(), declared)
            read = meaning.column(np.empty(0, np.int32)), meaning.reading
            field = Field(position, pl.Enum(list(spellings.positions)), meaning)
        else:
            problem = (
                "has too many distinct values for the memory limit. Store it as numbers, or raise the limit."
            )
            # Jobs cannot use it, but it still tells rows apart, so it counts in their keys.
            read, field = columns.refused(name, problem), Field(position, unlisted=True)
        reads.append(read)
        if uses[name] == 1 and (field.unlisted or not isinstance(read[0], Unreadable)):
            fields[name] = field
    parts = Parts(file, stamp, rows, largest_row_group(file.path), fields, cells)
    return parts, columns.assemble("Parquet", rows, reads)


def _integers(file: File, stamp: Stamp, name: str, position: int) -> codes.Numerals:
    @cache
    def coding() -> codes.Coding:
        with rereading(file, stamp):
            return codes.of_integers(name, parquet.column(file.path, position))

    return codes.Numerals(np.empty(0), lambda others: coding())


def _spellings(file: File, position: int, rows: int, step: int, room: int) -> Spellings | None:
    spellings = Spellings()
    for start in range(0, rows, step):
        spellings.add(next(parquet.read(file.path, [position], start, step)).cast(pl.String))
        if len(spellings.positions) > room:
            return None
    return spellings
