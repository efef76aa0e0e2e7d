"""Tells separation from slow convergence.

Under separation the gains shrink only geometrically, while steps keep their length and the curvature along
them vanishes.
"""

import numpy as np

from sitefit_shared.arrays import Array
from sitefit_shared.errors import Separation
from sitefit_shared.model.design import Design
from sitefit_shared.solve.conditioning import Basis
from sitefit_shared.solve.objective import Evaluation


class Drift:
    """Watches one fit's steps. `flatness` is the curvature along the last, over the most along any."""

    def __init__(self, design: Design, basis: Basis) -> None:
        self.design, self.basis = design, basis
        self.loss = self.curvature = 0.0
        self.step: Array | None = None
        self.flatness = 1.0

    def watch(self, here: Evaluation, step: Array, gain: float, previous: float) -> None:
        self.loss = self.loss or here.loss
        moved = self.basis.factor @ step
        curvature = 2 * gain / (moved @ moved or 1.0)
        self.curvature = max(self.curvature, curvature)
        self.step, self.flatness = step, curvature / (self.curvature or 1.0)
        if gain <= 1e-10 * self.loss and gain > 0.05 * previous and self.flatness < 1e-4:
            raise self.separation()

    def separation(self) -> Separation:
        assert self.step is not None
        first, names = self.basis.first, self.design.names
        mean = self.design.intercept * first.sums[:-1] / first.weight
        spread = np.sqrt(np.maximum(first.squares[:-1] / first.weight - mean**2, 0))
        sizes = np.nan_to_num(np.abs(self.basis.coefficients(self.step)) * spread)
        terms = [names[j] for j in np.argsort(-sizes, kind="stable")[:8] if sizes[j] >= 0.1 * sizes.max()]
        return Separation(
            f"Separation: the outcome is predicted perfectly on some rows by {', '.join(terms)}, so no "
            "finite estimate exists. Drop the term, merge rare levels, or add a ridge penalty."
        )
