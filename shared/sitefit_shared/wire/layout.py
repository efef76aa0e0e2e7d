"""Where each number of a round's sums lies in the one bare vector that a site sends.

A request's `blank` fixes the shapes. A matrix is symmetric, so only a triangle travels, and none of the
cells that are zero whatever the rows: those between two levels of one factor.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from sitefit_shared.arrays import Array, Flags
from sitefit_shared.model.design import Design
from sitefit_shared.wire.sums import Sum, View

type _Runs = tuple[tuple[int, int], ...]


class Layout:
    def __init__(self, request: Sum[Any], design: Design) -> None:
        self._request, self._width = request, design.width
        self._runs = _exclusive_runs(getattr(request, "by_row", None), design)

    @cached_property
    def _blank(self) -> Any:
        return self._request.blank(self._width)

    @property
    def length(self) -> int:
        return sum(_length(field, self._runs) for field in self._blank if field is not None)

    def flatten(self, reply: Any) -> Array:
        return np.concatenate(
            [
                (field if field.ndim == 1 else field[_cells(len(field), self._runs)])
                if isinstance(field, np.ndarray)
                else [field]
                for field in reply
                if field is not None
            ],
            dtype=np.float64,
        )

    def unflatten(self, vector: Array) -> Any:
        """The reply, from a vector that `flatten` made or from a sum of such vectors."""
        fields, start = [], 0
        for field in self._blank:
            if field is not None:
                values = vector[start : (start := start + _length(field, self._runs))]
                if not isinstance(field, np.ndarray):
                    field = float(values[0])
                elif field.ndim == 1:
                    field = values
                else:
                    field, cells = np.zeros(field.shape), _cells(len(field), self._runs)
                    field[cells] = field.T[cells] = values
            fields.append(field)
        return type(self._blank)(*fields)


def faintest(replies: Sequence[Any]) -> float:
    """The least size among the sums that need all their digits, which masking must be fine enough to keep."""
    sizes: list[float] = []
    for reply in replies:
        for name, field in zip(reply._fields, reply, strict=True):
            if name in ("squares", "losses"):
                sizes += field.tolist()
            elif name in ("hessian", "meat") and field is not None:
                sizes.append(max(field.diagonal().tolist(), default=0))
    return min(filter(None, map(abs, sizes)), default=math.inf)


def _exclusive_runs(view: View | None, design: Design) -> _Runs:
    """The runs of a view's columns in which no row has two entries."""
    if view is None or view.centre is not None or view.matrix is not None or not design.exclusive:
        return ()
    runs = [(design.layout[term].start, design.layout[term].stop) for term in design.exclusive]
    within = runs if view.columns is None else np.searchsorted(view.columns, runs).tolist()
    return tuple((start, stop) for start, stop in within)


@lru_cache(8)
def _cells(size: int, runs: _Runs) -> Flags:
    cells = np.tri(size, dtype=bool)
    for start, stop in runs:
        cells[start:stop, start:stop] = np.eye(stop - start, dtype=bool)
    return cells


def _length(field: Array | float, runs: _Runs) -> int:
    if not isinstance(field, np.ndarray):
        return 1
    if field.ndim == 1:
        return field.size
    return math.comb(len(field) + 1, 2) - sum(math.comb(stop - start, 2) for start, stop in runs)
