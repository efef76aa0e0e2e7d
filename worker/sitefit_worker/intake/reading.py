"""The steward's record of how a dataset was read. It holds rows' values, so it never leaves the site."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sitefit_shared.model.table import Table

type Locate = Callable[[int], str]
"""Says where a row is in the steward's own file, as in "line 12"."""

_SIGNS = frozendict({",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space", ".": "point"})


def by_row(row: int) -> str:
    return f"row {row + 1}"


@dataclass(frozen=True, slots=True)
class Doubt:
    """`message` may leave the site. `value`, the cell that caused it, may not."""

    message: str
    value: str | None = None


@dataclass(frozen=True, slots=True)
class ColumnReading:
    name: str
    kind: Literal["numbers", "text", "unreadable"]
    missing: int = 0
    levels: int = 0
    doubt: Doubt | None = None
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        kind = f"text with {self.levels:,} levels" if self.kind == "text" else self.kind
        lines = [f"{self.name}: {kind}" + (f", {self.missing:,} missing" if self.missing else "")]
        if self.doubt:
            found = f" The value is {self.doubt.value[:80]!r}." if self.doubt.value else ""
            lines.append(f"  {self.doubt.message}{found}")
        return lines + [f"  {note}" for note in self.notes]


@dataclass(frozen=True, slots=True)
class Reading:
    format: str
    rows: int
    columns: tuple[ColumnReading, ...]
    encoding: str | None = None
    separator: str | None = None
    decimal_mark: str | None = None
    header_line: int | None = None
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        """The record in plain words, as plain text."""
        facts = {
            "Format": self.format,
            "Encoding": self.encoding,
            "Separator": self.separator and _SIGNS.get(self.separator, repr(self.separator)),
            "Decimal mark": self.decimal_mark and _SIGNS[self.decimal_mark],
            "Header": self.header_line and f"line {self.header_line}",
            "Size": f"{self.rows:,} rows, {len(self.columns):,} columns",
        }
        return [
            *(f"{label}: {fact}" for label, fact in facts.items() if fact),
            *self.notes,
            *(f"  {line}" for column in self.columns for line in column.lines()),
        ]


@dataclass(frozen=True, slots=True)
class Loaded:
    table: Table
    reading: Reading
