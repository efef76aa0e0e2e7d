"""A caller's rows as a table that a stored design can read."""

from collections.abc import Mapping, Sequence

import numpy as np

from sitefit_shared.errors import InvalidData, TooLarge
from sitefit_shared.model import functions
from sitefit_shared.model.design import Design, Factor, expression_of
from sitefit_shared.model.expression import Expression, Quoted, columns_in, number_text, parts
from sitefit_shared.model.table import Column, Numbers, Table, Text, Unreadable, spelling_key

MOST_ROWS = 1_000_000
MOST_CELLS = 50_000_000
"""Of the rows that one request sends, times the columns that the model reads."""

type Cell = float | str | None


def expressions_of(design: Design) -> list[Expression]:
    return [*map(expression_of, design.variables), design.offset or 0.0]


def _inputs(design: Design) -> list[str]:
    return list(dict.fromkeys([*columns_in(each) for each in expressions_of(design)]))


def _needed(table: Table, name: str) -> str:
    """The table's own spelling of a column that the model reads."""
    if spelling_key(name) not in map(spelling_key, table.columns):
        raise InvalidData(f"The model needs the column '{name}', which the new rows lack. Add it.")
    return table.resolve(name)


def with_numbers(design: Design, table: Table) -> Table:
    """Text such as "70" as its number, in the columns that the model computes with."""
    own = {name: _needed(table, name) for name in _inputs(design)}
    factors = [each.expression for each in design.variables if isinstance(each, Factor)]
    columns = dict(table.columns)
    for expression in expressions_of(design):
        if any(isinstance(part, Quoted) for part in parts(expression)):
            continue
        if expression in factors and functions.text_of(expression, table):
            continue
        for name in columns_in(expression):
            if isinstance(column := columns[own[name]], Text):
                try:
                    values = np.array([*map(float, column.levels), np.nan])
                except ValueError:
                    raise InvalidData(
                        f"The model needs numbers in the column '{name}', but the new rows have other text "
                        "there. Give plain numbers, such as 70 or 0.5."
                    ) from None
                columns[own[name]] = Numbers(values[column.codes])
    return Table(columns, table.rows)


def table_of(rows: Sequence[Mapping[str, Cell]] | Mapping[str, Sequence[Cell]], design: Design) -> Table:
    """Only the columns that the model reads. A row without a key lacks that value."""
    wanted = _inputs(design)
    sizes = set(map(len, rows.values())) if isinstance(rows, Mapping) else {len(rows)}
    if len(sizes) > 1:
        raise InvalidData("The lists in 'rows' differ in length. Give each column a value for every row.")
    count = max(sizes, default=0)
    if count > MOST_ROWS or count * len(wanted) > MOST_CELLS:
        raise TooLarge(f"Send at most {MOST_ROWS:,} rows, and {MOST_CELLS:,} values, at a time.")
    if not count:
        return Table({name: Numbers(np.empty(0)) for name in wanted}, 0)
    given = Table(
        dict.fromkeys(rows if isinstance(rows, Mapping) else {*row for row in rows}, Unreadable("")), count
    )
    columns = {}
    for name in wanted:
        own = _needed(given, name)
        columns[name] = _column(rows[own] if isinstance(rows, Mapping) else [row.get(own) for row in rows])
    return Table(columns, count)


def _column(cells: Sequence[Cell]) -> Column:
    if str not in set(map(type, cells)):
        return Numbers(np.array(cells, np.float64))
    levels: dict[str, tuple[int, str]] = {}
    codes: dict[Cell, int] = {}
    for cell in dict.fromkeys(cells):
        text = cell if isinstance(cell, str) else "" if cell is None or cell != cell else number_text(cell)
        key = spelling_key(text)
        codes[cell] = levels.setdefault(key, (len(levels), text))[0] if key else -1
    return Text(np.array([*map(codes.get, cells)], np.int32), tuple(text for _, text in levels.values()))
