"""The distinct cells of a column of text, and each row's position among them."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_FIRST_ROWS = 2_000


def _distinct(series: pl.Series) -> tuple[list[str], NDArray[np.int32]]:
    """A text series' spellings in order of appearance, and each row's position among them (−1 if null)."""
    # The first rows of a factor seldom lack a level, which spares hashing the rest twice.
    for sample in (series.head(_FIRST_ROWS), series):
        values = sample.unique(maintain_order=True).drop_nulls()
        if sample is series or 10 * len(values) < _FIRST_ROWS:
            found = series.cast(pl.Enum(values), strict=False)
            if found.null_count() == series.null_count():
                break
    return values.to_list(), positions_of(found)


def positions_of(enum: pl.Series) -> NDArray[np.int32]:
    positions = enum.to_physical().cast(pl.Int32)
    return (positions.fill_null(-1) if positions.has_nulls() else positions).to_numpy()


class Spellings:
    """The distinct cells of a column, gathered part by part."""

    def __init__(self) -> None:
        self.positions: dict[str, int] = {}
        self.counts = np.zeros(0, np.int64)
        self.first_rows = np.zeros(0, np.int64)
        self.rows = 0

    def add(self, series: pl.Series) -> NDArray[np.int32]:
        """Take in the next rows, and return their positions among all the spellings so far."""
        values, own = _distinct(series)
        known = len(self.positions)
        positions = np.array([self.positions.setdefault(v, len(self.positions)) for v in values], np.int32)
        # They count up in order of appearance, so each one's first row is where their running maximum rises.
        first_rows = np.searchsorted(np.maximum.accumulate(own), np.flatnonzero(positions >= known))
        self.first_rows = np.append(self.first_rows, self.rows + first_rows)
        self.counts = np.append(self.counts, np.zeros(len(first_rows), np.int64))
        self.counts[positions] += np.bincount(own + 1, minlength=len(values) + 1)[1:]
        self.rows += len(own)
        return np.append(positions, np.int32(-1)).take(own) if known else own
