"""Read a Parquet file, whole or in part."""

from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import polars as pl

from sitefit_worker.intake import columns
from sitefit_worker.intake.reading import Loaded

_CELLS_AT_ONCE = 8_000_000


def shape(path: Path) -> tuple[int, pl.Schema]:
    """The rows and the columns' types, from the file's footer alone."""
    frame = _scan(path)
    return frame.select(pl.len()).collect().item(), frame.collect_schema()


def read(
    path: Path, positions: Sequence[int], start: int, rows: int, at_once: int = 1
) -> Iterator[pl.Series]:
    """Some rows of some columns, a few columns at a time so that little is ever held twice."""
    frame = _scan(path)
    # By position, since Polars reads a name such as "*" or "^a.*$" as a pattern.
    for group in batched(positions, at_once, strict=False):
        yield from frame.select(pl.nth(group)).slice(start, rows).collect()


def column(path: Path, position: int) -> pl.LazyFrame:
    return _scan(path).select(pl.nth(position))


def load_parquet(path: Path) -> Loaded:
    rows, schema = shape(path)
    names = columns.tidy_names(schema.names())
    series = read(path, range(len(names)), 0, rows, max(1, _CELLS_AT_ONCE // max(rows, 1)))
    return columns.assemble("Parquet", rows, map(columns.from_series, names, series, strict=True))


def _scan(path: Path) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)
