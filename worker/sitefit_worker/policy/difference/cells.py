"""A snapshot's rows by the levels of some factors, held so that a set's rows are quickly counted by level."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.model import functions
from sitefit_shared.model.expression import Expression, columns_in
from sitefit_shared.model.table import Table
from sitefit_worker.engine.snapshot import Snapshot

# A set of a snapshot's rows, a bit each; or a stack of such sets.
type Words = NDArray[np.uint64]

_FEW = 16
_GLANCE = 1024


def words(bits: bytes, rows: int) -> Words:
    return np.frombuffer(bits.ljust(-(-rows // 64) * 8, b"\0"), np.uint64)


def size(sets: Words) -> Indices:
    return np.bitwise_count(sets).sum(axis=-1, dtype=np.intp)


class FewCells(NamedTuple):
    sets: Words

    @property
    def cells(self) -> int:
        return len(self.sets)

    def counts(self, sets: Words) -> Indices:
        """Sets × cells."""
        return np.stack([size(sets & cell) for cell in self.sets], axis=1)

    def numbered(self, rows: int) -> NDArray[np.unsignedinteger]:
        flags = np.unpackbits(self.sets.view(np.uint8), axis=1, count=rows)
        return (flags * np.arange(1, 1 + len(flags), dtype=np.uint8)[:, None]).sum(axis=0, dtype=np.uint8)


class ManyCells(NamedTuple):
    """`numbers` counts from 1, and is 0 for a row in no cell."""

    numbers: NDArray[np.unsignedinteger]
    cells: int

    def counts(self, sets: Words) -> Indices:
        return np.array([np.bincount(self.of(rows), minlength=self.cells + 1)[1:] for rows in sets])

    def numbered(self, rows: int) -> NDArray[np.unsignedinteger]:
        return self.numbers

    def of(self, rows: Words) -> NDArray[np.unsignedinteger]:
        return self.numbers.compress(np.unpackbits(rows.view(np.uint8), count=self.numbers.size).view(bool))


type Cells = FewCells | ManyCells


def values_of(snapshot: Snapshot, expression: Expression, site: str) -> Array:
    """On all rows. Text gives the positions of its levels."""
    naming = snapshot.naming(columns_in(expression), site)
    return np.concatenate(list(snapshot.map(partial(_values, expression), naming)))


def crossed(a: Cells, b: Cells, rows: int) -> Cells:
    if isinstance(a, FewCells) and isinstance(b, FewCells) and len(a.sets) * len(b.sets) <= _FEW:
        return FewCells((a.sets[:, None] & b.sets).reshape(-1, a.sets.shape[1]))
    first, second = a.numbered(rows), b.numbered(rows)
    return cells_of(np.where((first > 0) & (second > 0), first * (1.0 + second.max()) + second, np.nan))


def apart(a: Cells, b: Cells, rows: Words) -> Indices:
    """Among `rows`, by how many each cell of `a` differs from each cell of `b` that it meets."""
    if isinstance(b, FewCells):
        a, b = b, a
    if isinstance(a, FewCells):
        table = b.counts(a.sets & rows)
        first, second = np.nonzero(table)
        shared = table[first, second]
    else:
        assert isinstance(b, ManyCells)
        pairs, shared = np.unique(
            a.of(rows).astype(np.intp) << 32 | b.of(rows).astype(np.intp), return_counts=True
        )
        first, second = (pairs >> 32) - 1, (pairs & 0xFFFFFFFF) - 1
        first, second, shared = (each[(first >= 0) & (second >= 0)] for each in (first, second, shared))
    return a.counts(rows[None])[0, first] + b.counts(rows[None])[0, second] - 2 * shared


def _values(factor: Expression, part: Table, start: int) -> Array:
    text = functions.text_of(factor, part)
    return np.where(text.codes < 0, np.nan, text.codes) if text else functions.numbers(factor, part)


def cells_of(values: Array) -> Cells:
    missing = np.isnan(values)
    seen = np.unique(values[:: 1 + values.size // _GLANCE])
    if seen.size <= _FEW:
        sets = np.array([words(np.packbits(values == each).tobytes(), values.size) for each in seen])
        if size(sets).sum() + np.count_nonzero(missing) == values.size:
            return FewCells(sets)
    distinct, numbers = np.unique(values, return_inverse=True)
    return ManyCells(
        np.where(missing, 0, numbers + 1).astype(np.min_scalar_type(distinct.size)), distinct.size
    )
