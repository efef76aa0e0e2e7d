"""Debiases every coefficient of a wide fit at once, on rows that are at hand.

Each column's instrument is what its strongest neighbours leave of it: nodewise regression, with greedy
selection in place of a lasso. It must not depend on the fit's non-zeros: the noise chose some of them, and
that leaves a bias that a mean over sites does not shrink.
"""

import math

import numpy as np

from sitefit_shared.arrays import Array, Indices

_NEIGHBOURS = 5
_AT_ONCE = 512


def debias_all(
    columns: Array, slope: Array, curvature: Array, support: Indices, averaged: bool
) -> tuple[Array, Array]:
    """Each coefficient's correction and its variance, which are NaN for a column that adds nothing.

    `columns` (columns × rows) are centred under the weights `curvature`. `slope` is the loss's, row by row.
    """
    width, weights = len(columns), curvature / curvature.sum()
    sizes = np.sqrt(columns**2 @ weights)
    unit = columns / np.where(sizes > 0, sizes, np.inf)[:, None]
    # Only the choice of neighbours is made in single precision, which halves its cost.
    rough = (unit * weights).astype(np.float32)
    # A false neighbour costs variance and a missed one bias, which counts for more in a mean over sites.
    noise = (0.75 if averaged else 1.1) * math.sqrt(2 * math.log(width) * (weights @ weights))
    left = np.empty_like(unit)
    for start in range(0, width, _AT_ONCE):
        block = np.arange(start, min(start + _AT_ONCE, width))
        left[block] = _instruments(unit, rough, weights, block, noise)

    gain = np.einsum("ji,ji,i->j", left, columns, curvature)
    gain[gain <= 1e-9 * sizes * curvature.sum()] = np.nan
    # The fit has absorbed a share of every row's residual, its leverage, which the step must make up for.
    own = np.vstack([unit[support], np.ones_like(weights)])
    leverage = weights * np.einsum(
        "ji,ji->i", np.linalg.pinv(own * weights @ own.T, hermitian=True) @ own, own
    )
    gain *= max(1 - weights @ leverage, 1 / weights.size)
    return -(left @ slope) / gain, left**2 @ slope**2 / gain**2


def _instruments(unit: Array, rough: Array, weights: Array, block: Indices, noise: float) -> Array:
    """Orthogonal matching pursuit for each column of the block, until no correlation exceeds the noise."""
    left, going = unit[block], np.arange(block.size)
    taken: list[Array] = []
    for _ in range(_NEIGHBOURS):
        size = np.sqrt(left[going] ** 2 @ weights)
        pulls = np.abs(left[going].astype(np.float32) @ rough.T)
        pulls[np.arange(going.size), block[going]] = 0
        strong = (pulls.max(axis=1, initial=0) > noise * size) & (size > 1e-6)
        if not strong.any():
            break
        direction = unit[pulls.argmax(axis=1)[strong]]
        going, taken = going[strong], [earlier[strong] for earlier in taken]
        for earlier in taken:
            direction -= ((direction * earlier) @ weights)[:, None] * earlier
        direction /= np.sqrt(direction**2 @ weights)[:, None]
        left[going] -= ((left[going] * direction) @ weights)[:, None] * direction
        taken.append(direction)
    return left
