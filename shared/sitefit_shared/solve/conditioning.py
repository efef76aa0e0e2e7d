"""Finds the design's rank, and coordinates in which its Gram matrix keeps all its digits.

X'X squares the condition number. So where the first Gram matrix is ill-conditioned it serves only as a
preconditioner T, and the sites form the Gram matrix of XT (shifted Cholesky QR).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sitefit_shared.arrays import Array, Indices
from sitefit_shared.solve import algebra
from sitefit_shared.wire.sums import MomentSums, View

_RANK_TOLERANCE = 1e-11
# Condition numbers of the Gram matrix that leave its inverse ten digits, and seven.
_WELL_CONDITIONED = 1e6
_USABLE = 1e9


@dataclass(frozen=True)
class Basis:
    """Coordinates γ for the `kept` columns of a design, with their coefficients β = transform @ γ.

    `gram` and `sums` are in these coordinates, with the outcome last. `first` is in the design's own.
    `factor` is the Cholesky factor of `gram` without the outcome.
    """

    view: View
    kept: Indices
    transform: Array | None
    gram: Array
    factor: Array
    sums: Array
    first: MomentSums
    condition: float

    @property
    def size(self) -> int:
        return self.kept.size

    @property
    def metric(self) -> Array:
        """Z'WZ / ΣW: the mean square that a step adds to the linear predictor."""
        return self.gram[:-1, :-1] / self.first.weight

    def least_squares(self) -> Array:
        return algebra.solve_factored(self.factor, self.gram[:-1, -1])

    def constant(self) -> Array:
        """The point whose predictor is nearest to 1 on every row."""
        return algebra.solve_factored(self.factor, self.sums[:-1])

    def point(self, coefficients: Array) -> Array:
        kept = np.nan_to_num(coefficients[self.kept])
        return kept if self.transform is None else algebra.triangular_inverse(self.transform) @ kept

    def coefficients(self, point: Array) -> Array:
        result = np.full(self.first.sums.size - 1, np.nan)
        result[self.kept] = point if self.transform is None else self.transform @ point
        return result

    def covariance(self, matrix: Array) -> Array:
        return self._spread(matrix, self.transform)

    def information(self, matrix: Array) -> Array:
        back = None if self.transform is None else algebra.triangular_inverse(self.transform).T
        return self._spread(matrix, back)

    def _spread(self, matrix: Array, by: Array | None) -> Array:
        width = self.first.sums.size - 1
        matrix = matrix if by is None else by @ matrix @ by.T
        if self.size == width:
            return matrix
        result = np.full((width, width), np.nan)
        result[np.ix_(self.kept, self.kept)] = matrix
        return result


def condition(
    moments: Callable[[View], MomentSums], first: MomentSums, intercept: bool, thrifty: bool = False
) -> Basis:
    """As in R, a column is aliased if it depends on those before it. `first` must hold the Gram matrix.

    If `thrifty`, a second pass is made only where the first would leave under seven digits.
    """
    assert first.gram is not None
    width = first.sums.size - 1
    kept = np.flatnonzero(first.squares[:-1] > 0)
    while True:
        with_outcome = np.append(kept, width)
        gram = first.gram if kept.size == width else first.gram[np.ix_(with_outcome, with_outcome)]
        columns = None if kept.size == width else kept
        factor: Array | None = np.zeros((0, 0))
        number = 1.0
        if kept.size:
            factor = algebra.cholesky(gram[:-1, :-1])
            number = np.inf if factor is None else algebra.condition_number(gram[:-1, :-1], factor)
        if number <= (_USABLE if thrifty else _WELL_CONDITIONED * max(1, kept.size / 100)):
            assert factor is not None
            return Basis(View(columns), kept, None, gram, factor, first.sums[with_outcome], first, number)

        shift = 4 * kept.size * np.finfo(float).eps
        factor = algebra.shifted_cholesky(gram[:-1, :-1], shift)
        centre = None
        if intercept:
            # Subtracting the means first is nearly exact, where the product with T would cancel digits.
            centre = np.append(0.0, first.sums[kept[1:]] / first.weight)
            factor[0, 1:] = 0
        matrix = algebra.triangular_inverse(factor)
        again = moments(View(columns, centre, matrix))
        assert again.gram is not None
        floor = np.diag(again.squares[:-1] == 0) * shift**2
        second = algebra.shifted_cholesky(again.gram[:-1, :-1] + floor, shift)
        independent = _independent(second @ factor / np.sqrt(first.squares[kept]))
        if independent.size < kept.size:
            kept = kept[independent]
            continue
        if algebra.condition_number(again.gram[:-1, :-1]) > 1e3 * kept.size:
            matrix = matrix @ algebra.triangular_inverse(second)
            again = moments(View(columns, centre, matrix))
        assert again.gram is not None
        transform = matrix.copy()
        if centre is not None:
            transform[0] -= centre @ matrix
        view, factor = View(columns, centre, matrix), algebra.shifted_cholesky(again.gram[:-1, :-1])
        return Basis(view, kept, transform, again.gram, factor, again.sums, first, number)


def _independent(factor: Array) -> Indices:
    """The columns that each add something to those kept before them, by Gram–Schmidt done twice."""
    if np.abs(factor.diagonal()).min() >= _RANK_TOLERANCE:
        return np.arange(len(factor))
    directions = np.zeros_like(factor)
    kept: list[int] = []
    for position, column in enumerate(factor.T):
        earlier = directions[: len(kept)]
        for _ in range(2):
            column = column - (earlier @ column) @ earlier
        if (size := np.linalg.norm(column)) >= _RANK_TOLERANCE:
            directions[len(kept)] = column / size
            kept.append(position)
    return np.array(kept, np.intp)
