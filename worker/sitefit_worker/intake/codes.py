"""What is lost when codes such as 250.10 or 02139 are read as numbers.

Nothing is, as long as a job computes with them. Only one that uses them as codes needs to ask.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

lazy import polars as pl

from sitefit_shared import limits
from sitefit_shared.arrays import Array
from sitefit_shared.model.table import Numbers
from sitefit_worker.intake.reading import Locate

LONG = 1e15
"""From here on, a spreadsheet rounds whole numbers. So does any float, a little further up."""

_EXACT = 2.0**53
# How Excel saves a code of twelve digits or more, and how anything saves a float that has run out of digits.
_ROUNDED = r"\dE\+1[1-5]$|\d[eE]\+?(1[6-9]|[2-9]\d)$"


@dataclass(frozen=True, slots=True)
class Coding:
    """`clash` says why the numbers cannot stand for the codes. `too_long` says that only their digits can.

    `written` has the codes that another site could hold a different one of under the same number: those with
    a final zero that is meant, as that of 250.10 is beside 401.9, and those that a float rounds.
    """

    clash: str | None = None
    too_long: bool = False
    written: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Numerals(Numbers):
    """Numbers whose file keeps them more exactly than a float does.

    `coding` may read that file again, so it is told all the columns that are about to be asked.
    """

    coding: Callable[[Collection[str]], Coding]

    @classmethod
    def known(cls, values: Array, coding: Coding) -> Self:
        return cls(values, partial(_known, coding))


def _known(coding: Coding, names: Collection[str]) -> Coding:
    return coding


def rounded(name: str) -> str:
    return (
        f"Column '{name}' has codes with more digits than a number keeps, so distinct ones may have merged. "
        "Export it again as text, with a letter before each code, or number the codes from 1."
    )


def of_integers(name: str, column: pl.LazyFrame) -> Coding:
    long = column.filter(pl.first().cast(pl.Float64).abs() >= _EXACT).unique().collect().to_series()
    if long.cast(pl.Float64).n_unique() < len(long):
        return Coding(rounded(name), too_long=True)
    return _apart(long)


def of_text(name: str, written: pl.Series, mark: str, locate: Locate) -> Coding:
    """Signs, exponents and thousands separators make no new code. Nor does the zero of a month such as 01."""
    rows = written.arg_unique()
    cells = written.gather(rows).str.strip_chars()
    if cells.str.contains(_ROUNDED).any():
        return Coding(rounded(name))
    is_code = cells.str.contains(rf"^[0-9]+([{mark}][0-9]+)?$|^-[1-9][0-9]*$")
    rows, cells = rows.filter(is_code), cells.filter(is_code).str.replace(",", ".", literal=True)
    values = cells.cast(pl.Float64)
    # A column of whole numbers, halves, quarters and shares holds amounts, where 1.50 is 1.5.
    if ((values % 0.25 == 0) | (values < 1)).all():
        cells = cells.str.replace(r"(\.\d*[1-9])0+$|\.0+$", "$1")
    cells = cells.str.replace(r"^0(\d)$", "$1")
    clashes = (cells.is_first_distinct() & ~values.is_first_distinct()).arg_true()
    is_long = values.abs() >= _EXACT
    if is_long.gather(clashes).any():
        return Coding(rounded(name), too_long=True)
    if len(clashes):
        return Coding(
            f"Column '{name}' has codes that differ only in zeros, as 7 and 007 or 2.1 and 2.10 do, first at "
            f"{locate(rows[clashes[0]])}. If they differ, give each code a letter. If not, spell them alike, "
            f"or write C(I({name})) to group by value."
        )
    # A program that pads its numbers gives them all as many decimals.
    is_uneven = cells.str.extract(r"(\.\d+)$").str.len_bytes().n_unique() > 1
    return _apart(cells.filter(is_long | (cells.str.contains(r"\.\d+0$") & is_uneven)))


def _apart(codes: pl.Series) -> Coding:
    # With more than a factor can have, they are clusters, which never span sites.
    return Coding(written=frozenset(codes.cast(pl.String) if len(codes) <= limits.LEVELS else ()))
