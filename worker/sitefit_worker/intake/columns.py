"""Turn typed series into a table's columns, and give them their names."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.table import Column, Numbers, Table, Unreadable
from sitefit_worker.intake import cells, codes, limits
from sitefit_worker.intake.meaning import Declared, Notation, interpret, unreadable
from sitefit_worker.intake.reading import ColumnReading, Doubt, Loaded, Locate, Reading, by_row
from sitefit_worker.intake.spellings import Spellings

type Read = tuple[Column, ColumnReading]


def tidy_names(names: Sequence[str]) -> list[str]:
    """Trim names, and call a column that has none by its position."""
    limits.check_columns(len(names))
    return [cells.tidy(name) or f"column_{position}" for position, name in enumerate(names, 1)]


def spelled(value: object) -> str:
    """A value as a level's name. Whole numbers have no ".0"."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def outgrows_floats(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Int64 | pl.UInt64 | pl.Int128 | pl.UInt128 | pl.Decimal)


def is_numeric(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def declared_as(dtype: pl.DataType) -> Declared | None:
    if dtype == pl.String:
        return "text"
    if dtype in (pl.Categorical, pl.Enum):
        return "factor"
    return "dates" if dtype in (pl.Date, pl.Datetime, pl.Time) else None


def floats(series: pl.Series) -> NDArray[np.float64]:
    if (dtype := series.dtype) == pl.Float64:
        return series.to_numpy()
    if dtype.is_decimal():
        # Parsing rounds correctly; dividing the scaled integer would not.
        series = series.cast(pl.String)
    return series.cast(pl.Float64).to_numpy()


def from_numbers(name: str, column: Numbers) -> Read:
    return column, ColumnReading(name, "numbers", int(np.count_nonzero(np.isnan(column.values))))


def from_text(
    name: str, series: pl.Series, locate: Locate, notation: Notation, declared: Declared = "text"
) -> Read:
    spellings = Spellings()
    positions = spellings.add(series)
    meaning = interpret(name, spellings, locate, notation, declared)
    return meaning.column(positions), meaning.reading


def from_series(name: str, series: pl.Series) -> Read:
    if is_numeric(dtype := series.dtype):
        values = floats(series)
        if not outgrows_floats(dtype) or not (np.abs(values) >= codes.LONG).any():
            return from_numbers(name, Numbers(values))
        if not (coding := codes.of_integers(name, series.to_frame().lazy())).too_long:
            return from_numbers(name, codes.Numerals.known(values, coding))
        return from_text(name, series.cast(pl.String), by_row, Notation())
    if declared := declared_as(dtype):
        return from_text(name, series.cast(pl.String), by_row, Notation(), declared)
    return refused(name, f"has the type {dtype.base_type()}. Store it as numbers or as text.")


def refused(name: str, problem: str) -> Read:
    meaning = unreadable(name, Doubt(f"Column '{name}' {problem}"))
    return meaning.key, meaning.reading


def without_spacers(reads: Iterable[Read], header: Sequence[str], rows: int) -> list[Read]:
    """Leave out the columns that have neither a name nor a value."""
    return [read for read, name in zip(reads, header, strict=True) if name or read[1].missing < rows]


def assemble(format: str, rows: int, reads: Iterable[Read]) -> Loaded:
    reads = list(reads)
    if not reads:
        raise InvalidData("It has no columns.")
    uses = Counter(reading.name for _, reading in reads)
    columns: dict[str, Column] = {}
    readings: dict[str, ColumnReading] = {}
    for column, reading in reads:
        if uses[reading.name] > 1 and not isinstance(column, Unreadable):
            column, reading = refused(reading.name, "appears more than once. Give each its own name.")
        columns[reading.name], readings[reading.name] = column, reading
    return Loaded(Table(columns, rows), Reading(format, rows, tuple(readings.values())))
