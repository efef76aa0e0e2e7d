"""Read one sheet of a workbook."""

import datetime
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, load_workbook

from sitefit_shared.errors import InvalidData, suggestion
from sitefit_shared.model.table import Numbers, Text
from sitefit_worker.intake import cells, codes, columns, grid, limits
from sitefit_worker.intake.meaning import Notation
from sitefit_worker.intake.reading import Loaded, Locate

type Cells = Sequence[Any]

_DAY_ZERO = datetime.datetime(1899, 12, 31)
_STORED = frozenset({float, int, bool, type(None)})
# These say that a row has no such value. Any other error says that a formula is broken.
_NO_VALUE = frozenset({"#N/A", "#NULL!", "#DIV/0!", "#NUM!"})


def load_excel(path: Path, wanted: str | None, memory_limit: int | None) -> Loaded:
    _check_size(path, memory_limit)
    has_merges = _may_have_merges(path)
    try:
        # Given a path, it would trust the ending, and many a file called .xls is not one.
        with path.open("rb") as file, load_workbook(file) as workbook:
            sheet = _choose_sheet(workbook, wanted, has_merges)
    except CalamineError:
        raise InvalidData(
            "It is damaged, is locked by a password, or has a stray cell far outside its table. "
            "Copy the table to a new workbook."
        ) from None
    limits.check_unpacked(8 * sheet.height * sheet.width, path.stat().st_size)
    rows, first = sheet.to_python(preserve_errors=True, empty_as_none=True), (sheet.start or (0,))[0] + 1
    position = grid.find_header(_tidy(rows[: grid.SAMPLE_ROWS]))
    header = _tidy([rows[position]])[0]
    filled = [row for row in range(position + 1, len(rows)) if any(map(_is_content, rows[row]))]
    tail = _tidy(rows[position + 1 : filled[-1] + 1][-grid.SAMPLE_ROWS :] if filled else [])
    end = max(filled, default=0) + 1 - len(tail) + grid.footnote_start(tail, len(grid.filled(header)))
    kept = [row for row in filled if row < end]

    if has_merges:
        _fill_merged(rows, sheet, position)

    def locate(row: int) -> str:
        return f"row {first + kept[row]}"

    body = list(zip(*(rows[row] for row in kept), strict=True)) or [()] * len(header)
    typed = [_typed(column) for column in body]
    marks = cells.mark_of(text.drop_nulls().head(grid.SAMPLE_ROWS) for text in typed if text is not None)
    # A workbook may come from anywhere, so its text is trusted no more than that between semicolons.
    notation = Notation(marks.pop() if len(marks) == 1 else None, ";")
    reads = (
        _column(name, column, text, locate, notation)
        for name, column, text in zip(columns.tidy_names(header), body, typed, strict=True)
    )
    loaded = columns.assemble("Excel", len(kept), columns.without_spacers(reads, header, len(kept)))
    grid.refuse_totals(loaded.table, locate)
    notes = (
        f"Sheet: {sheet.name}",
        *(f"Skipped row {first + row} as a note." for row in filled[len(kept) :]),
    )
    return Loaded(loaded.table, replace(loaded.reading, header_line=first + position, notes=notes[:20]))


def _check_size(path: Path, memory_limit: int | None) -> None:
    unpacked = packed = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
    limits.check_unpacked(unpacked, packed)
    limits.check_memory(unpacked, memory_limit)


def _may_have_merges(path: Path) -> bool:
    """Looking for them parses a sheet's XML a second time. In OpenDocument they cannot be found."""
    if not zipfile.is_zipfile(path):
        return True
    with zipfile.ZipFile(path) as archive:
        return any(
            name == "xl/workbook.bin" or b"mergeCell" in archive.read(name) for name in archive.namelist()
        )


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet, header: int) -> None:
    """A cell that is merged down a column is stored in its first row, but speaks for them all."""
    first_row, first_column = sheet.start or (0, 0)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        spanned = rows[top - first_row : bottom - first_row + 1]
        if top - first_row > header and left == right and 0 <= left - first_column < sheet.width:
            for row in spanned:
                row[left - first_column] = spanned[0][left - first_column]


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | None, merges: bool) -> CalamineSheet:
    """The sheet that was named, or else the only one that holds a table."""
    if wanted and wanted not in workbook.sheet_names:
        raise InvalidData(f"It has no sheet '{wanted}'. {suggestion(wanted, workbook.sheet_names)}")
    names = [wanted] if wanted else workbook.sheet_names
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=merges) for name in names]
    tables = [sheet for sheet in sheets if _is_table(sheet)] or [sheet for sheet in sheets if sheet.height]
    if not tables:
        raise InvalidData("It is empty.")
    if len(tables) > 1:
        raise InvalidData(
            f"It has data on {len(tables)} sheets. Choose one by serving it as NAME=PATH#sheet=SHEET, "
            "or save that sheet on its own."
        )
    return tables[0]


def _is_table(sheet: CalamineSheet) -> bool:
    """Whether a sheet has rows of several cells that include numbers, unlike a cover or a page of notes."""
    rows = map(grid.filled, _tidy(sheet.to_python(nrows=grid.SAMPLE_ROWS)))
    return sum(len(row) > 1 and any(map(cells.is_number, row)) for row in rows) > 1


def _is_content(cell: object) -> bool:
    """Errors alone make no row: they are what a formula shows where it was filled down past the table."""
    return bool(cell.strip()) if isinstance(cell, str) else not isinstance(cell, CellError | None)


def _written(cell: object) -> str | None:
    """Sites store keys that are made from these spellings, so they must not change."""
    match cell:
        case str() | None:
            return cell
        case CellError():
            return None if cell.value in _NO_VALUE else cell.value
        case bool():
            return str(cell).lower()
        case datetime.datetime():
            return cell.isoformat(" ", "milliseconds" if cell.microsecond else "seconds")
        case datetime.date():
            return f"{cell} 00:00:00"
        case datetime.time():
            return _written(datetime.datetime.combine(_DAY_ZERO, cell))
        case datetime.timedelta():
            return _written(_DAY_ZERO + cell)
    return columns.spelled(cell)


def _level(cell: object) -> str | None:
    """Among text, a number has nine decimals at most. Stored keys are made from this spelling too."""
    return f"{cell:.9f}".rstrip("0").rstrip(".") if isinstance(cell, float) else _written(cell)


def _tidy(rows: Sequence[Cells]) -> list[list[str]]:
    return [[cells.tidy(_written(cell) or "") for cell in row] for row in rows]


def _typed(column: Cells) -> pl.Series | None:
    """The cells that are not stored as numbers, if there are any."""
    kinds = set(map(type, column))
    if kinds <= _STORED:
        return None
    if kinds <= {str, type(None)}:
        return pl.Series(column, dtype=pl.String)
    return pl.Series([None if type(cell) in _STORED else _written(cell) for cell in column], dtype=pl.String)


def _column(
    name: str, column: Cells, typed: pl.Series | None, locate: Locate, notation: Notation
) -> columns.Read:
    """Stored numbers are exact, whereas the text "1.200" needs a decimal mark. So each is read on its own."""
    if typed is None:
        return columns.from_numbers(name, Numbers(np.array(column, np.float64)))
    read = columns.from_text(name, typed, locate, notation)
    if typed.null_count() == column.count(None) or not isinstance(read[0], Numbers | Text):
        return read
    if isinstance(read[0], Text):
        return columns.from_text(
            name, pl.Series(list(map(_level, column)), dtype=pl.String), locate, notation
        )
    written = pl.Series(list(map(_written, column)), dtype=pl.String)
    stored = np.array([cell if type(cell) in _STORED else None for cell in column], np.float64)
    values = np.where(np.isnan(stored), read[0].values, stored)
    return columns.from_numbers(name, codes.Numerals.known(values, codes.of_text(name, written, ".", locate)))
