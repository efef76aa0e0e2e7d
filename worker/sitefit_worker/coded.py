"""Stops a job that would merge distinct codes, because their column was read as numbers."""

from collections.abc import Iterable

from sitefit_shared.errors import InvalidData
from sitefit_shared.model.expression import Call, Expression, Quoted, parts
from sitefit_shared.model.table import Numbers
from sitefit_worker.engine.cohort import Cohort
from sitefit_worker.intake import codes


def quoted_sides(expressions: Iterable[Expression | None]) -> list[Expression]:
    """Whatever these compare with quoted text, and so take for a code."""
    return [
        side
        for expression in expressions
        if expression is not None
        for part in parts(expression)
        if isinstance(part, Call) and part.function in ("==", "!=", "%in%")
        if any(isinstance(each, Quoted) for each in parts(part))
        for side in part.arguments
    ]


def require_distinct(cohort: Cohort, used: Iterable[Expression | None]) -> dict[str, codes.Coding]:
    """The codings of those that are columns of numerals."""
    schema, numerals = cohort.naming.apply(cohort.snapshot.schema).columns, {}
    for name in used:
        if not isinstance(name, str):
            continue
        if isinstance(column := schema.get(name), codes.Numerals):
            numerals[name] = column
        elif isinstance(column, Numbers) and cohort.profile([name]).largest[0] >= codes.LONG:
            raise InvalidData(codes.rounded(name))
    own = [cohort.naming.own[name] for name in numerals]
    codings = {name: column.coding(own) for name, column in numerals.items()}
    for coding in codings.values():
        if coding.clash:
            raise InvalidData(coding.clash)
    return codings
