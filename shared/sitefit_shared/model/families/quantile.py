"""The check loss, smoothed by a Gaussian kernel: ℓ(u) = u (τ − Φ(−u/h)) + h φ(u/h)."""

import math

import numpy as np
from scipy.special import ndtr

from sitefit_shared.arrays import Array, Flags
from sitefit_shared.model.links import normal_density
from sitefit_shared.model.loss import Loss, RowTerms

# In bandwidths: past the first, smoothing changes the loss by less than rounding does. Past the second, a
# row's curvature is under 2e-8 of the peak, and dropping it spares most of the Hessian's work.
_REACH = 8.0
_CURVED = 6.0


def kernel(distance: Array) -> Array:
    """The weight that a row at so many bandwidths has in a Hessian, times the bandwidth."""
    return normal_density(distance) * (distance < _CURVED)


class Quantile:
    links = ("identity",)
    outcomes = "finite numbers"
    takes_text = False

    def accepts(self, y: Array) -> Flags:
        return np.isfinite(y)

    def terms(self, loss: Loss, y: Array, eta: Array, weights: Array | None, expected: bool) -> RowTerms:
        residual = y - eta
        slope = np.signbit(residual) - loss.quantile
        value, curvature = -residual * slope, np.zeros_like(residual)
        if loss.bandwidth:
            stretch = weights if loss.per_weight else None
            distance = np.abs(residual if stretch is None else residual * stretch) / loss.bandwidth
            near = np.flatnonzero(distance < _REACH)
            distance = distance[near]
            bandwidth = loss.bandwidth if stretch is None else loss.bandwidth / stretch[near]
            tail, density = ndtr(-distance), normal_density(distance)
            value[near] += bandwidth * (density - distance * tail)
            slope[near] += np.copysign(tail, residual[near])
            curvature[near] = density * (distance < _CURVED) / bandwidth
        return RowTerms(value, slope, curvature)

    def extras(self, loss: Loss, y: Array, eta: Array, terms: RowTerms) -> tuple[Array, Array]:
        """The check loss, and what bounds its minimum from below once the smoothed gradient is zero."""
        residual = y - eta
        return residual * (loss.quantile - (residual < 0)), -residual * terms.slope

    def misfit(self, mean_loss: float, rows: int, weight: float) -> float:
        """Minus twice the asymmetric Laplace log-likelihood up to a constant, for information criteria."""
        return 2 * rows * math.log(max(mean_loss, 1e-300))


QUANTILE = Quantile()
