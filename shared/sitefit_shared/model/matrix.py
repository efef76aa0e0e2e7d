"""A design replayed on a table. Blocks are cut from the table's own columns: no whole copy is made."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.model import functions
from sitefit_shared.model.block import Block, Coded
from sitefit_shared.model.design import Design, Factor, Polynomial, Spline, Term, Variable, expression_of
from sitefit_shared.model.table import Table, spelling_key

type Rows = slice | Indices

# Past this many columns, a factor is cheaper as one entry a row than as dense indicators.
_CODED_FROM = 16


def coded_terms(design: Design) -> set[int]:
    """The terms that a block holds as one entry a row."""
    terms = design.layout
    return {number for number in design.exclusive if terms[number].stop - terms[number].start >= _CODED_FROM}


class Matrix:
    def __init__(self, design: Design, table: Table) -> None:
        self.design = design
        # Per variable: its numbers, its level codes (−1 if missing or unknown), or its basis columns.
        self.values: list[Any] = [_values(variable, table) for variable in design.variables]
        self._ones = np.broadcast_to(1.0, table.rows)
        self._coded = coded_terms(design)

    @property
    def has_coded(self) -> bool:
        return bool(self._coded)

    @property
    def derived(self) -> list[Any]:
        """The arrays that this matrix adds to its table's."""
        pairs = zip(self.design.variables, self.values, strict=True)
        return [values for variable, values in pairs if not isinstance(variable, str)]

    def dense_width(self, columns: Indices | None) -> int:
        """A bound on how many of `columns` a block holds dense."""
        terms = self.design.term_of if columns is None else self.design.term_of[columns]
        if not self._coded:
            return max(terms.size, 1)
        return int(np.isin(terms, list(self._coded), invert=True).sum()) + _CODED_FROM * len(self._coded)

    def reader(self, columns: Indices | None = None) -> Callable[[Rows, Array | None], Block]:
        """A function from rows, and a buffer to fill, to their block on `columns`, which must be in order."""
        design = self.design
        columns = np.arange(design.width) if columns is None else columns
        terms, starts = np.unique(design.term_of[columns], return_index=True)
        dense: list[Any] = []
        coded: list[_Coding] = []
        is_dense = np.ones(columns.size, bool)
        edges = [*starts.tolist(), columns.size]
        for number, start, stop in zip(terms.tolist(), edges, edges[1:], strict=False):
            term = design.layout[number]
            if not term.variables:
                dense.append(self._ones)
            elif len(term.variables) == 1 and (alone := self.values[term.variables[0]]).dtype.kind == "f":
                dense += [alone] if alone.ndim == 1 else [alone[j] for j in columns[start:stop] - term.start]
            elif number in self._coded and stop - start >= _CODED_FROM:
                coded.append(_Coding(self, term, columns[start:stop] - term.start, start))
                is_dense[start:stop] = False
            else:
                dense.append(_Product(self, term, columns[start:stop] - term.start))
        places = np.flatnonzero(is_dense)

        def read(rows: Rows, buffer: Array | None) -> Block:
            count = self._ones[rows].size if isinstance(rows, slice) else rows.size
            flat = np.empty(places.size * count) if buffer is None else buffer[: places.size * count]
            if not isinstance(rows, slice):
                _gather(dense, rows, flat)
            elif dense:
                np.concatenate([piece[rows] for piece in dense], out=flat)
            entries = tuple(term[rows] for term in coded)
            return Block(flat.reshape(places.size, count), columns.size, entries, places if coded else None)

        return read


def _gather(pieces: list[Any], rows: Indices, flat: Array) -> None:
    start = 0
    for piece in pieces:
        if isinstance(piece, _Product):
            flat[start : (start := start + piece.width * rows.size)] = piece[rows]
        elif piece.strides[0]:
            # Unlike indexing, this mode writes straight into the buffer, and is twice as fast.
            piece.take(rows, out=flat[start : (start := start + rows.size)], mode="clip")
        else:
            flat[start : (start := start + rows.size)] = piece[0]


class _Product:
    """Chosen columns of a factor or an interaction, one after another, for any rows."""

    def __init__(self, matrix: Matrix, term: Term, chosen: Indices) -> None:
        levels = np.unravel_index(chosen, term.widths, order="F")
        self.parts = [
            (matrix.values[position], level + skip)
            for position, level, skip in zip(term.variables, levels, term.skips, strict=True)
        ]
        self.width = chosen.size

    def __getitem__(self, rows: Rows) -> Array:
        product: Any = None
        for values, levels in self.parts:
            if values.dtype.kind == "i":
                part = levels[:, None] == values[rows]
            else:
                part = values[rows] if values.ndim == 1 else values[:, rows][levels]
            product = part if product is None else product * part
        return product.reshape(-1)


class _Coding:
    """The one entry that each row has among chosen columns of a term."""

    def __init__(self, matrix: Matrix, term: Term, chosen: Indices, start: int) -> None:
        self.parts = [matrix.values[position] for position in term.variables]
        self.shape = [width + skip for width, skip in zip(term.widths, term.skips, strict=True)]
        levels = np.unravel_index(chosen, term.widths, order="F")
        self.positions = np.full(self.shape, -1)
        cells = tuple(level + skip for level, skip in zip(levels, term.skips, strict=True))
        self.positions[cells] = start + np.arange(chosen.size)

    def __getitem__(self, rows: Rows) -> Coded:
        positions = self.positions[tuple(part[rows] if part.dtype.kind == "i" else 0 for part in self.parts)]
        values = (positions >= 0).astype(np.float64)
        for part in self.parts:
            if part.dtype.kind == "f":
                values *= part[rows]
        return Coded(np.maximum(positions, 0), values)


def _values(variable: Variable, table: Table) -> Any:
    if isinstance(variable, Factor):
        text = functions.categories(variable.expression, table)
        if text.levels == variable.levels:
            return text.codes
        positions = {spelling_key(level): code for code, level in enumerate(variable.levels)}
        translated = [positions.get(spelling_key(level), -1) for level in text.levels]
        return np.array([*translated, -1], np.int32)[text.codes]
    x = functions.numbers(expression_of(variable), table)
    if isinstance(variable, Polynomial | Spline):
        with np.errstate(all="ignore"):
            return np.ascontiguousarray(variable.basis(x))
    return x
