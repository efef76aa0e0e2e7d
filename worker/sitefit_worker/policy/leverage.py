"""Whether some combination of a design's columns is nearly one row alone."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from sitefit_shared.arrays import Array, Flags, Indices
from sitefit_shared.model.design import Design, Factor, expression_of
from sitefit_shared.model.expression import columns_in
from sitefit_shared.model.matrix import coded_terms
from sitefit_shared.solve import algebra
from sitefit_shared.solve.conditioning import condition
from sitefit_shared.wire.sums import Moments, MomentSums, View
from sitefit_worker.engine import kernels
from sitefit_worker.engine.frame import Chunk, Pass
from sitefit_worker.engine.profile import Profile
from sitefit_worker.engine.rows import Rows, add


def sources(design: Design, term: int) -> list[str]:
    """The dataset's columns that a term of the layout reads."""
    variables = design.layout[term].variables
    return [*columns_in(expression_of(design.variables[position])) for position in variables]


def made_columns(design: Design) -> Flags:
    """Those that a formula makes by transforms, those of the same sources, and with any the intercept."""
    made = {
        *columns_in(each.expression)
        for each in design.variables
        if not isinstance(each, str) and not (isinstance(each, Factor) and isinstance(each.expression, str))
    }
    if not made:
        return np.zeros(design.width, bool)
    read = [sources(design, term) for term in range(len(design.layout))]
    return np.array([not names or not made.isdisjoint(names) for names in read])[design.term_of]


def isolating_term(
    rows: Rows,
    profile: Profile,
    columns: Indices,
    most: float,
    chosen: Flags | None = None,
    whole: Callable[[], MomentSums] | None = None,
) -> str | None:
    """The term most to blame, if one of the `chosen` rows has a leverage of `most` on `columns`.

    `whole` gives the unweighted Gram matrix of all rows and columns, where a job needs that anyway.
    """
    design = rows.recipe.design

    def gram(view: View) -> MomentSums:
        found = rows.run(
            Pass(partial(kernels.moments, Moments(), False), add, _within(view, columns)), chosen
        )
        assert found is not None
        return found

    if not columns.size:
        return None
    first = whole() if whole and columns.size == design.width else gram(View())
    if _is_surely_under(most, first, profile.largest[columns], _widest_factor(design)[columns]):
        return None
    basis = condition(gram, first, design.intercept, thrifty=True)
    if not basis.size:
        return None
    view, scale = _within(basis.view, columns), np.sqrt(basis.gram.diagonal()[:-1])
    # With the columns scaled alike, a row's leverage is |Wx|², for the triangular W with W'W = G⁻¹.
    whiten = algebra.triangular_inverse(basis.factor / scale).T
    inverse = cache(partial(algebra.inverse_factored, basis.factor))
    work = partial(
        _most_leverage, whiten.astype(np.float32), scale, inverse() if coded_terms(design) else None
    )
    worst = rows.run(Pass(work, partial(max, key=lambda each: each[0]), view), chosen)
    if not worst or worst[0] < most:
        return None
    direction = np.nan_to_num(basis.coefficients(inverse() @ worst[1])) * np.sqrt(first.squares[:-1])
    direction[: design.intercept] = 0
    return design.term_labels[design.term_of[columns[np.abs(direction).argmax()]]]


def _widest_factor(design: Design) -> Flags:
    """The columns of the widest term in which no row has two entries."""
    terms = design.layout
    widest = max(design.exclusive, key=lambda number: terms[number].stop - terms[number].start, default=-1)
    return design.term_of == widest


def _is_surely_under(most: float, sums: MomentSums, largest: Array, in_factor: Flags) -> bool:
    """A bound on every row's leverage from the columns' largest values. It settles most cases with no pass.

    A row's leverage is that within its level of the factor, plus r'S⁻¹r. There r is the row's other columns
    less their fit on the factor, and S is the Gram matrix of those residuals.
    """
    assert sums.gram is not None
    squares = sums.squares[:-1]
    levels, others = (np.flatnonzero(flags & (squares > 0)) for flags in (in_factor, ~in_factor))
    across = sums.gram[np.ix_(levels, others)]
    fitted = across / squares[levels, None]
    reach = largest[others] + np.abs(fitted * largest[levels, None]).max(axis=0, initial=0)
    room = most - (largest[levels] ** 2 / squares[levels]).max(initial=0)
    if not others.size or reach**2 @ (1 / squares[others]) >= room:
        return not others.size and bool(room > 0)
    factor = algebra.cholesky(sums.gram[np.ix_(others, others)] - across.T @ fitted)
    return factor is not None and bool(reach @ np.abs(algebra.inverse_factored(factor)) @ reach < room)


def _most_leverage(
    whiten: NDArray[np.float32], scale: Array, inverse: Array | None, chunk: Chunk
) -> tuple[float, Array]:
    """The block's greatest leverage, and that row. Single precision is ample here, and twice as fast."""
    if inverse is not None:
        leverages = chunk.x.quadratic(inverse)
    else:
        scaled = (chunk.x.array() / scale[:, None]).astype(np.float32)
        # Taking W by bands of rows skips most of its zeros.
        edges = np.linspace(0, len(whiten), 2 + len(whiten) // 256, dtype=int)
        leverages = np.zeros(chunk.y.size)
        for start, stop in pairwise(edges):
            leverages += np.square(whiten[start:stop, :stop] @ scaled[:stop]).sum(axis=0)
    position = int(leverages.argmax())
    return float(leverages[position]), chunk.x.sums(1.0 * (np.arange(leverages.size) == position))


def _within(view: View, columns: Indices) -> View:
    return View(columns if view.columns is None else columns[view.columns], view.centre, view.matrix)
