"""Cholesky factors and solves, straight from LAPACK: SciPy's wrappers cost more than a small solve does."""

import numpy as np
from scipy.linalg import lapack

from sitefit_shared.arrays import Array
from sitefit_shared.errors import NotConverged


def cholesky(matrix: Array) -> Array | None:
    """The upper triangular R with R'R = matrix, or None if it is not positive definite."""
    # The same matrix, but in LAPACK's order, which spares a slow copy.
    factor, failed = lapack.dpotrf(matrix.T)
    return None if failed else factor


def shifted_cholesky(matrix: Array, shift: float = 0.0) -> Array:
    """The factor of matrix + s × its diagonal, for about the least s from `shift` up that has one."""
    if not shift and (factor := cholesky(matrix)) is not None:
        return factor
    diagonal = matrix.diagonal()
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() * 1e-8 or 1.0)
    for size in (shift or 1e-14) * 100.0 ** np.arange(9):
        if (factor := cholesky(matrix + np.diag(size * diagonal))) is not None:
            return factor
    raise NotConverged("The Hessian is not usable. Rescale the columns, or simplify the model.")


def solve_factored(factor: Array, right: Array) -> Array:
    return lapack.dpotrs(factor, right)[0]


def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹ right, for a matrix that is positive definite up to rounding."""
    return solve_factored(shifted_cholesky(matrix), right)


def inverse_factored(factor: Array) -> Array:
    upper = lapack.dpotri(factor)[0]
    whole = upper + upper.T
    np.fill_diagonal(whole, upper.diagonal())
    return whole


def inverse(matrix: Array) -> Array:
    return inverse_factored(shifted_cholesky(matrix))


def triangular_inverse(factor: Array) -> Array:
    return lapack.dtrtri(factor)[0]


def condition_number(gram: Array, factor: Array | None = None) -> float:
    """An estimate, in the 1-norm, once the columns are scaled alike. Infinite if the matrix is singular."""
    if factor is None and (factor := cholesky(gram)) is None:
        return np.inf
    scales = 1 / np.sqrt(gram.diagonal())
    return 1 / max(lapack.dpocon(factor * scales, (np.abs(gram) @ scales * scales).max())[0], 1e-300)
