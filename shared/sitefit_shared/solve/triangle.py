"""A least-squares fit boiled down to a triangular factor, from which any sub-model follows with no round."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from sitefit_shared.arrays import Array, Flags, Indices
from sitefit_shared.model.design import Design
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families.gaussian import GAUSSIAN
from sitefit_shared.model.loss import Loss
from sitefit_shared.solve import algebra
from sitefit_shared.solve.least_squares import least_squares_fit
from sitefit_shared.solve.opening import open_basis
from sitefit_shared.solve.problem import Problem
from sitefit_shared.wire.sums import MomentSums


@dataclass(frozen=True)
class Triangle:
    """With the intercept profiled out, the sum of squares at slopes β is rss + |factor (β − slopes)|².

    `columns` are the slopes' places in the design. The intercept is `level − means'β`.
    """

    columns: Indices
    factor: Array
    slopes: Array
    rss: float
    df: int
    level: float
    means: Array
    first: MomentSums

    def rss_at(self, slopes: Array) -> float:
        away = self.factor @ (slopes - self.slopes)
        return self.rss + float(away @ away)

    def on(self, kept: Flags) -> Triangle:
        """The fit on some of the slopes."""
        size = int(np.count_nonzero(kept))
        both = np.triu(lapack.dgeqrf(np.column_stack([self.factor[:, kept], self.factor @ self.slopes]))[0])
        factor, unexplained = both[:size, :size], both[size:, size]
        return Triangle(
            self.columns[kept],
            factor,
            inverse_factor(factor) @ both[:size, size],
            self.rss + float(unexplained @ unexplained),
            self.df + kept.size - size,
            self.level,
            self.means[kept],
            self.first,
        )


def inverse_factor(factor: Array) -> Array:
    """LAPACK takes no empty matrix, and a model may be an intercept alone."""
    return algebra.triangular_inverse(factor) if factor.size else factor


def triangle(problem: Problem, loss: Loss) -> Triangle:
    basis = open_basis(problem, loss)
    fit = least_squares_fit(problem, Estimator(loss), GAUSSIAN, basis)
    factor = basis.factor
    if basis.transform is not None:
        factor = factor @ algebra.triangular_inverse(basis.transform)
    skip = int(problem.design.intercept)
    columns = basis.kept[skip:]
    means, slopes = skip * factor[0, skip:] / factor[0, 0], fit.coefficients[columns]
    level = skip * (fit.coefficients[basis.kept[0]] + means @ slopes)
    df = problem.rows - basis.size
    return Triangle(
        columns, factor[skip:, skip:], slopes, fit.statistics["deviance"], df, level, means, basis.first
    )


def dropped_by_aic(design: Design, full: Triangle, rows: int) -> list[int]:
    """Backward elimination, as R's `step` does it: a term stays while an interaction holds it.

    Returns positions in the design's layout.
    """
    dropped: list[int] = []
    while full.columns.size and full.rss > 0:
        terms = design.term_of[full.columns]
        parts = {term: set(design.layout[term].variables) for term in np.unique(terms).tolist()}
        crossed = [part for part in parts.values() if len(part) > 1]
        root, changes = inverse_factor(full.factor), {}
        for term, part in parts.items():
            if not any(part < other for other in crossed):
                own, slopes = root[terms == term], full.slopes[terms == term]
                rise = slopes @ algebra.solve(own @ own.T, slopes)
                changes[term] = rows * math.log1p(rise / full.rss) - 2 * slopes.size
        weakest = min(changes, key=changes.__getitem__)
        if changes[weakest] >= 0:
            break
        dropped.append(weakest)
        full = full.on(terms != weakest)
    return sorted(dropped)
