"""Read any run of a Parquet file's rows exactly as a read of the whole file would give them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from numpy.typing import NDArray

from sitefit_shared.model.table import Column, Numbers, Table
from sitefit_worker.intake import columns, parquet
from sitefit_worker.intake.guarded import rereading
from sitefit_worker.intake.meaning import Meaning
from sitefit_worker.intake.origin import File, Stamp
from sitefit_worker.intake.spellings import positions_of
from sitefit_worker.sources.scratch import Scratch

_TOLERATED_REREADS = 12


@dataclass(frozen=True, slots=True)
class Field:
    """A column by its position in the file. One of text has its spellings, and their meaning in the file.

    One that is `unlisted` has too many spellings to keep, so each part interprets its own.
    """

    position: int
    spellings: pl.Enum | None = None
    meaning: Meaning | None = None
    unlisted: bool = False

    def values(self, series: pl.Series) -> NDArray[Any]:
        """Numbers, or positions among the spellings."""
        if self.spellings is None:
            return columns.floats(series)
        return positions_of(series.cast(pl.String).cast(self.spellings))

    def column(self, values: NDArray[Any]) -> Column:
        return self.meaning.column(values) if self.meaning else Numbers(values)


@dataclass(frozen=True, slots=True)
class Parts:
    """Parts of about `cells` cells. Without a `copy`, it can go to any machine that sees the same path."""

    file: File
    stamp: Stamp
    rows: int
    row_group: int
    fields: Mapping[str, Field]
    cells: int
    copy: Scratch | None = None

    def keeping(self, names: Collection[str]) -> Parts:
        return replace(self, fields={name: self.fields[name] for name in names})

    @property
    def starts(self) -> range:
        return range(0, max(self.rows, 1), part_rows(self.cells, len(self.fields)))

    def read(self, start: int) -> Table:
        with rereading(self.file, self.stamp):
            return self._read(start, min(self.starts.step, self.rows - start))

    def with_copy_if_needed(self) -> Parts:
        """Polars fetches a whole row group to give any of its rows, so huge groups are copied out."""
        if self.row_group <= _TOLERATED_REREADS * self.starts.step:
            return self
        copy, step = Scratch(), 2 * self.cells
        with rereading(self.file, self.stamp):
            for name, field in self.fields.items():
                if not field.unlisted:
                    starts = range(0, self.rows, step)
                    pieces = (next(parquet.read(self.file.path, [field.position], s, step)) for s in starts)
                    copy.write(name, map(field.values, pieces))
        return replace(self, copy=copy)

    def _read(self, start: int, rows: int) -> Table:
        part = {
            name: field.column(self.copy.read(name, start, rows))
            for name, field in self.fields.items()
            if self.copy and name in self.copy
        }
        fields = {name: field for name, field in self.fields.items() if name not in part}
        positions = [field.position for field in fields.values()]
        at_once = max(1, 3 * self.cells // (rows + 2 * self.row_group + 1))
        for name, series in zip(
            fields, parquet.read(self.file.path, positions, start, rows, at_once), strict=True
        ):
            field = fields[name]
            part[name] = (
                columns.from_series(name, series)[0] if field.unlisted else field.column(field.values(series))
            )
        return Table(part, rows)


def part_rows(cells: int, width: int) -> int:
    # Work on a part takes several arrays of its length, however few its columns.
    return max(1, cells // max(width, 16))
