"""Read CSV and its relatives.

Columns that start as numbers are parsed straight into their final arrays. One that turns out to hold anything
else, however late, is read again as text, so the guess never decides what a column is.
"""

import mmap
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sitefit_shared.errors import InvalidData
from sitefit_worker.intake import cells, codes, columns, grid, limits
from sitefit_worker.intake.blocks import Block, read_blocks
from sitefit_worker.intake.dialect import Dialect, sniff
from sitefit_worker.intake.guarded import rereading
from sitefit_worker.intake.meaning import Notation
from sitefit_worker.intake.origin import File
from sitefit_worker.intake.reading import Loaded
from sitefit_worker.intake.records import Records, Splitter

_BLOCKS_AT_ONCE = 3
_TEXT_CELL_BYTES = 24
_HUGE_PAGES_FROM = 16 << 20


def load_delimited(file: File, memory_limit: int | None) -> Loaded:
    with closing(read_blocks(file.path)) as blocks:
        if (first := next(blocks, None)) is None:
            raise InvalidData("It is empty.")
        dialect = sniff(first)
        names = columns.tidy_names(dialect.header)
        numeric = [i for i in range(len(names)) if i not in dialect.text]
        read = _Pass(chain([first], blocks), dialect, numeric, sorted(dialect.text), memory_limit)
    text = read.text
    if read.misfits:
        text |= _Pass(read_blocks(file.path), dialect, [], sorted(read.misfits), memory_limit).text
    marks = dialect.marks or cells.mark_of(
        text[i].drop_nulls().unique(maintain_order=True) for i in read.misfits
    )
    notation = Notation(next(iter(marks)) if len(marks) == 1 else None, dialect.separator)
    codings = _Codings(file, dialect, {names[i]: i for i in numeric if i not in text})
    reads = (
        columns.from_text(name, text.pop(i), read.locate, notation)
        if i in text
        else columns.from_numbers(name, codes.Numerals(read.numbers[i], partial(codings.of, name)))
        for i, name in enumerate(names)
    )
    loaded = columns.assemble(
        "delimited text", read.rows, columns.without_spacers(reads, dialect.header, read.rows)
    )
    grid.refuse_totals(loaded.table, read.locate)
    reading = replace(
        loaded.reading,
        encoding=read.encoding,
        separator=dialect.separator,
        decimal_mark=notation.mark or ".",
        header_line=dialect.header_line,
        notes=tuple(f"Skipped line {line} as a note." for line in read.skipped[:20]),
    )
    return Loaded(loaded.table, reading)


class _Pass:
    """One pass over a file, which gathers some columns as numbers and some as text."""

    def __init__(
        self,
        blocks: Iterator[Block],
        dialect: Dialect,
        numeric: list[int],
        text: list[int],
        memory_limit: int | None,
    ) -> None:
        self.rows = 0
        self.misfits: set[int] = set()
        self.skipped: list[int] = []
        self._starts: list[int] = []
        self._lines: list[Sequence[int]] = []
        matrix = _reserve(len(numeric), 0)
        pieces: list[list[pl.Series]] = [[] for _ in text]
        for block, records in _records(blocks, dialect, Splitter(dialect, numeric, text)):
            end = self.rows + len(records.lines)
            if end > matrix.shape[1]:
                expected = end / block.share_read
                limits.check_memory(
                    expected * (8 * len(numeric) + _TEXT_CELL_BYTES * len(text)), memory_limit
                )
                grown = _reserve(len(numeric), max(end, int(1.05 * expected)))
                grown[:, : self.rows] = matrix[:, : self.rows]
                matrix = grown
            matrix[:, self.rows : end] = records.numbers
            for position, piece in enumerate(pieces):
                piece.append(records.text.slice(position * len(records.lines), len(records.lines)))
            self.misfits |= records.misfits
            self.skipped += records.skipped
            self._starts.append(self.rows)
            self._lines.append(records.lines)
            self.rows, self.encoding = end, block.encoding
        self.numbers = dict(zip(numeric, matrix[:, : self.rows], strict=True))
        self.text = {position: pl.concat(piece) for position, piece in zip(text, pieces, strict=True)}

    def locate(self, row: int) -> str:
        block = bisect_right(self._starts, row) - 1
        return f"line {self._lines[block][row - self._starts[block]]}"


class _Codings:
    """Parsing numbers keeps no spellings. The columns that jobs use as codes are read again for theirs."""

    def __init__(self, file: File, dialect: Dialect, positions: Mapping[str, int]) -> None:
        self._file, self._stamp, self._dialect, self._positions = file, file.stamp(), dialect, positions
        self._known: dict[str, codes.Coding] = {}

    def of(self, name: str, others: Collection[str]) -> codes.Coding:
        if name not in self._known:
            wanted = {self._positions[each]: each for each in self._positions.keys() & {name, *others}}
            with rereading(self._file, self._stamp):
                read = _Pass(read_blocks(self._file.path), self._dialect, [], sorted(wanted), None)
            for position, text in read.text.items():
                each = wanted[position]
                self._known[each] = codes.of_text(each, text, self._dialect.mark or ".", read.locate)
        return self._known[name]


def _reserve(width: int, rows: int) -> NDArray[np.float64]:
    """Room that costs nothing until it is written. NumPy would ask for huge pages, which can stall a read."""
    if (size := 8 * width * rows) < _HUGE_PAGES_FROM:
        return np.empty((width, rows))
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.float64).reshape(width, rows)


def _records(
    blocks: Iterator[Block], dialect: Dialect, splitter: Splitter
) -> Iterator[tuple[Block, Records]]:
    """Each block with its records. The next are split meanwhile."""
    pending: deque[tuple[Block, Future[Records]]] = deque()
    with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
        for block in chain([next(blocks).after(dialect.lines_above_rows)], blocks):
            pending.append((block, pool.submit(splitter.split, block)))
            if len(pending) > _BLOCKS_AT_ONCE:
                done, future = pending.popleft()
                yield done, future.result()
        for done, future in pending:
            yield done, future.result()
