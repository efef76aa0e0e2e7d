"""Checks that a site's values can carry a model at all, whatever its policy."""

from functools import partial

import numpy as np

from sitefit_shared.arrays import Flags, Indices
from sitefit_shared.errors import InvalidValues
from sitefit_shared.model import functions
from sitefit_shared.model.design import Factor, expression_of
from sitefit_shared.model.expression import Expression, label
from sitefit_shared.model.families import Family
from sitefit_shared.model.table import Table
from sitefit_shared.wire.sums import View
from sitefit_worker.engine import profile
from sitefit_worker.engine.cohort import numeric_parts
from sitefit_worker.engine.frame import Chunk, Pass
from sitefit_worker.engine.profile import Profile
from sitefit_worker.engine.rows import Rows

_GLANCE = 4096


def column_profile(rows: Rows, columns: Indices | None = None, chosen: Flags | None = None) -> Profile | None:
    return rows.run(Pass(_profile_block, Profile.merge, View(columns)), chosen)


def _profile_block(chunk: Chunk) -> Profile:
    return profile.of_block(chunk.x)


def outcome_profile(rows: Rows, chosen: Flags | None = None) -> Profile | None:
    """Of the outcome, the weights and the offset."""
    recipe = rows.recipe
    if chosen is None and (
        loaded := rows.cohort.loaded([recipe.design.outcome, recipe.weights, recipe.design.offset])
    ):
        return loaded
    return rows.run(Pass(_profile_outcome, Profile.merge, View(np.arange(0))), chosen)


def _profile_outcome(chunk: Chunk) -> Profile:
    ones = np.ones_like(chunk.y)
    return profile.of_matrix(
        np.array([chunk.y, *(ones if each is None else each for each in (chunk.weights, chunk.offset))])
    )


def design_profile(rows: Rows) -> Profile:
    """Plain columns of a whole snapshot were profiled when it was loaded. Most others take a pass."""
    cohort, design = rows.cohort, rows.recipe.design
    plain: list[str | None] = [None] * design.width
    known = np.arange(design.width) < design.intercept
    for term in design.layout:
        name = design.variables[term.variables[0]] if len(term.variables) == 1 else None
        if isinstance(name, str) and cohort.naming.own[name] in cohort.snapshot.gapless:
            plain[term.start], known[term.start] = cohort.naming.own[name], True
    whole = cohort.snapshot.profile(plain)
    if cohort.used is not None:
        known &= _unremarkable(rows, whole, known)
        if design.intercept and known.any():
            known[0], whole.at_low[0], whole.at_high[0], whole.total[0] = True, *[rows.count] * 3
    if not known.all():
        unknown = np.flatnonzero(~known)
        for field, values in zip(
            whole, column_profile(rows, unknown if known.any() else None) or (), strict=True
        ):
            field[unknown] = values
    return whole


def _unremarkable(rows: Rows, whole: Profile, plain: Flags) -> Flags:
    """The columns whose profile on all rows can stand for that on a large cohort. Scales `whole` to it.

    In them, thousands of the cohort's rows differ from any extreme, and together dwarf the largest value.
    """
    found = np.zeros(plain.size, bool)
    columns = np.flatnonzero(plain & (4 * whole.commonest < rows.count))
    # For a site that streams, a glance costs as much as a pass.
    if rows.count >= 8 * _GLANCE and columns.size and rows.cohort.snapshot.source.resident is not None:
        chosen = np.zeros(rows.count, bool)
        chosen[:: rows.count // _GLANCE] = True
        glance = column_profile(rows, columns, chosen)
        assert glance is not None
        found[columns] = (4 * glance.commonest < _GLANCE) & (20 * whole.largest[columns] < glance.total)
        whole.total[columns] = glance.total * (rows.count / np.count_nonzero(chosen))
    return found


def require_valid(rows: Rows, family: Family | None, columns: Profile, outcome: Profile) -> None:
    design, weights = rows.recipe.design, rows.recipe.weights
    with np.errstate(over="ignore"):
        finite = np.isfinite(np.concatenate([columns.total, outcome.total]) ** 2)
    if not finite.all():
        sources = [expression_of(each) for each in design.variables if not isinstance(each, Factor)]
        for part in numeric_parts([weights, design.outcome, design.offset, *sources], rows.cohort.schema):
            if any(rows.cohort.map(partial(_is_not_finite, part), [part])):
                raise InvalidValues(
                    f"{label(part)} is infinite or not a number on some rows, as the log of zero or a "
                    "division by zero would be. Transform it otherwise, or leave those rows out with 'where'."
                )
        name = [*design.names, label(design.outcome), "the weights", "the offset"][int(finite.argmin())]
        raise InvalidValues(f"The values of {name} are too large to square. Rescale it.")
    if weights is not None and outcome.low[1] < 0:
        raise InvalidValues(f"The weights {label(weights)} are negative on some rows. Weights cannot be.")
    if family and not family.accepts(np.array([outcome.low[0], outcome.high[0]])).all():
        raise InvalidValues(
            f"The outcome {label(design.outcome)} is outside its family's range: {family.outcomes}. "
            "Recode it in the formula, or choose another family."
        )


def _is_not_finite(expression: Expression, part: Table, used: Flags | None) -> bool:
    values = functions.numbers(expression, part)
    values = values if used is None else values[used]
    # A column's own gaps are no fault: its row is in use only if `is.na` is all that reads it.
    return bool(np.isinf(values).any() if isinstance(expression, str) else not np.isfinite(values).all())
