"""One part of a site's rows under a design, cut into blocks that fit the processor's cache."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from sitefit_shared.arrays import Array, Flags, Indices
from sitefit_shared.model import functions
from sitefit_shared.model.block import Block
from sitefit_shared.model.design import Design
from sitefit_shared.model.expression import Expression
from sitefit_shared.model.matrix import Matrix, Rows
from sitefit_shared.model.table import Table, Text
from sitefit_shared.wire.sums import View

_BLOCK_NUMBERS = 240_000
# A design of no more numbers than this is built once and kept. Unless it is tiny that takes fresh memory,
# which costs as much as copying it on many passes, so it waits for that many.
_KEPT_NUMBERS = 1 << 20
_TINY_NUMBERS = 1 << 16
_MANY_PASSES = 32
_THREADS_FROM = 2_000_000


@dataclass(frozen=True)
class Recipe:
    design: Design
    weights: Expression | None
    cluster: str | None


@dataclass(slots=True)
class Chunk:
    """A block of a view, with its rows' outcomes. `everything` reads all the design's columns."""

    x: Block
    y: Array
    weights: Array | None
    offset: Array | None
    clusters: Array | None
    everything: Callable[[], Block]

    def predictor(self, point: Array) -> Array:
        eta = self.x.times(point)
        return eta if self.offset is None else eta + self.offset

    def weigh(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def total(self, values: Array) -> float:
        return float(values.sum() if self.weights is None else values @ self.weights)

    @property
    def weight(self) -> float:
        return float(self.y.size if self.weights is None else self.weights.sum())


@dataclass(frozen=True)
class Pass[T]:
    """A block function and how its results combine. `reads_all` says that it calls `Chunk.everything`.

    `skips_weightless` says that a row of weight zero adds nothing to the result.
    """

    kernel: Callable[[Chunk], T]
    combine: Callable[[T, T], T]
    view: View
    reads_all: bool = False
    skips_weightless: bool = False


class Frame:
    def __init__(self, recipe: Recipe, table: Table, used: Flags | None) -> None:
        design = recipe.design
        self._index = None if used is None else np.flatnonzero(used)
        self.rows = table.rows if self._index is None else self._index.size

        def in_use(values: Array) -> Array:
            return values if self._index is None else values[self._index]

        self.y = in_use(functions.numbers(design.outcome, table))
        self.weights, self.offset = (
            None if expression is None else in_use(functions.numbers(expression, table))
            for expression in (recipe.weights, design.offset)
        )
        self._clusters = None
        if recipe.cluster is not None:
            column = table.column(recipe.cluster)
            self._clusters = in_use(
                column.codes.astype(np.float64) if isinstance(column, Text) else column.values
            )
        self._matrix = Matrix(design, table)
        self._kept: Array | None = None
        numbers = self.rows * design.width
        keeps = numbers <= _KEPT_NUMBERS and not self._matrix.has_coded
        self._passes_until_kept = _MANY_PASSES * (numbers > _TINY_NUMBERS) if keeps else math.inf
        held = [
            self._index,
            self.y,
            self.weights,
            self.offset,
            self._clusters,
            *self._matrix.derived,
        ]
        self.bytes = 8 * numbers * keeps + sum(array.nbytes for array in held if array is not None)

    def run[T](self, work: Pass[T], chosen: Flags | None = None) -> T | None:
        """Combine the kernel's results over all rows in use, or over the `chosen` among them."""
        ranks, weights = None, self.weights
        if chosen is not None and work.skips_weightless and 2 * np.count_nonzero(chosen) > chosen.size:
            # Reading straight past a few rows is much quicker than gathering the rest.
            weights = chosen.astype(np.float64) if weights is None else weights * chosen
        elif chosen is not None:
            ranks = np.flatnonzero(chosen)
        count = self.rows if ranks is None else ranks.size
        if not count:
            return None
        view, kept = work.view, self._keep()
        read = self._reader(kept, view.columns)
        read_all = self._reader(kept, None) if work.reads_all else read
        width = self._matrix.dense_width(None if work.reads_all else view.columns)
        if view.matrix is not None or view.centre is not None:
            width = max(width, view.width(self._matrix.design.width))
        # Long enough to spread the cost of each column's copy, even where that overflows the cache.
        step = max(min(_BLOCK_NUMBERS // width, 32_768), min(max(2_000_000 // width, 128), 1024))
        if self._matrix.has_coded:
            # Each block's Hessian must be cleared and added, though a factor leaves it nearly empty.
            step = max(step, min(view.width(self._matrix.design.width) ** 2 // 8, 2 * step))
        step = step if kept is None else count

        def share(first: int, last: int) -> T:
            own, spare = (None, None) if kept is not None else _buffers(width * min(step, count))

            def result(start: int) -> T:
                rows: Rows = slice(start, min(start + step, last))
                rows = rows if ranks is None else ranks[rows]
                extras = (
                    None if each is None else each[rows] for each in (weights, self.offset, self._clusters)
                )
                block = _viewed(read(rows, own), view)
                return work.kernel(Chunk(block, self.y[rows], *extras, lambda: read_all(rows, spare)))  # type: ignore[call-arg, arg-type]

            with np.errstate(all="ignore"):
                return reduce(work.combine, map(result, range(first, last, step)))

        threads = min(_thread_count(), -(-count // step)) if count * width >= _THREADS_FROM else 1
        if threads == 1:
            return share(0, count)
        edges = [count * thread // threads for thread in range(threads + 1)]
        with _one_blas_thread():
            others = [_pool().submit(share, *span) for span in pairwise(edges[1:])]
            return reduce(work.combine, (other.result() for other in others), share(0, edges[1]))

    def _own(self, rows: Rows) -> Rows:
        return rows if self._index is None else self._index[rows]

    def _keep(self) -> Array | None:
        """Count a pass. Returns the whole design, once that is worth holding."""
        self._passes_until_kept -= 1
        if self._kept is None and self._passes_until_kept < 0:
            with np.errstate(all="ignore"):
                whole = self._matrix.reader()(self._own(slice(None)), None).dense
            whole.flags.writeable = False
            self._kept = whole
        return self._kept

    def _reader(self, kept: Array | None, columns: Indices | None) -> Callable[[Rows, Array | None], Block]:
        if kept is None:
            read = self._matrix.reader(columns)
            return lambda rows, buffer: read(self._own(rows), buffer)
        kept = kept if columns is None else kept[columns]
        kept.flags.writeable = False
        return lambda rows, buffer: Block(kept[:, rows], len(kept))


def _viewed(block: Block, view: View) -> Block:
    if view.centre is None and view.matrix is None:
        return block
    columns = block.array() if view.centre is None else block.array() - view.centre[:, None]
    columns = columns if view.matrix is None else view.matrix.T @ columns
    return Block(columns, len(columns))


_kept_buffers = threading.local()


def _buffers(size: int) -> Array:
    """Two of them. Each thread keeps its own, since touching fresh pages costs as much as a short pass."""
    if size > 2 * _BLOCK_NUMBERS:
        return np.empty((2, size))
    if not hasattr(_kept_buffers, "pair"):
        # Once glibc has freed a block of this size, it keeps smaller ones for reuse: see mallopt(3).
        np.empty(16 << 20, np.uint8)
        _kept_buffers.pair = np.empty((2, 2 * _BLOCK_NUMBERS))
    return _kept_buffers.pair


@cache
def _thread_count() -> int:
    return int(os.environ.get("SITEFIT_THREADS") or os.process_cpu_count() or 1)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count(), "rows")


class _BlasLimit:
    """The engine's threads already fill the cores, so BLAS must not add its own while any pass runs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passes = 0
        self._controller: Any = None
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._controller = self._controller or ThreadpoolController()
            self._limit = self._limit if self._passes else self._controller.limit(limits=1, user_api="blas")
            self._passes += 1
        try:
            yield
        finally:
            with self._lock:
                self._passes -= 1
                if not self._passes:
                    self._limit.restore_original_limits()


_one_blas_thread = _BlasLimit()
