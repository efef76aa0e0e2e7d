"""A generalised linear model's family: a record of functions, from which the loss and its slopes follow."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from sitefit_shared.arrays import Array, Flags
from sitefit_shared.model.links import LINKS
from sitefit_shared.model.loss import Loss, RowTerms


@dataclass(frozen=True)
class Likelihood:
    """`constant(y, w, θ)` is a row's part that no fit changes. `total(deviance, Σ constant, n, Σ w)`."""

    constant: Callable[[Array, Array, float], Array]
    total: Callable[[float, float, int, float], float] = lambda deviance, constant, n, weight: (
        constant - deviance / 2
    )


@dataclass(frozen=True, kw_only=True)
class Exponential:
    """The loss is half the unit deviance. Functions of the mean also take the shape θ.

    `links` starts with R's default. `canonical` is the link whose observed and expected information agree.
    `takes_text` allows an outcome of two levels. `direct` holds forms in η alone,
    for links where the mean rounds to the edge of its range.
    `shape_slopes` gives each row's log-likelihood slope and curvature in log θ, where θ is estimated.
    """

    links: tuple[str, ...]
    canonical: str | None
    outcomes: str
    accepts: Callable[[Array], Flags]
    means: tuple[float, float]
    variance: Callable[[Array, float], Array]
    variance_slope: Callable[[Array, float], Array | float]
    half_deviance: Callable[[Array, Array, float], Array]
    free_dispersion: bool
    likelihood: Likelihood | None
    takes_text: bool = False
    direct: Mapping[str, Callable[[Array, Array, bool], RowTerms]] = frozendict()
    shape_slopes: Callable[[Array, Array, float], tuple[Array, Array]] | None = None

    def terms(self, loss: Loss, y: Array, eta: Array, weights: Array | None, expected: bool) -> RowTerms:
        """A row whose mean is out of range has an infinite loss, which turns a line search back."""
        if loss.link in self.direct:
            return self.direct[loss.link](y, eta, expected)
        link = LINKS[loss.link]
        mu = link.mean(eta)
        rate, variance = link.slope(eta, mu), self.variance(mu, loss.shape)
        ratio = rate / variance
        slope, curvature = (mu - y) * ratio, rate * ratio
        if not expected and loss.link != self.canonical:
            bend = link.bend(eta, mu) - ratio * self.variance_slope(mu, loss.shape)
            # Where the loss is not convex, a little of the expected curvature keeps Newton going downhill.
            curvature = np.maximum(curvature + slope * bend, 1e-4 * curvature)
        inside = (mu > self.means[0]) & (mu < self.means[1])
        return RowTerms(np.where(inside, self.half_deviance(y, mu, loss.shape), np.inf), slope, curvature)

    def extras(self, loss: Loss, y: Array, eta: Array, terms: RowTerms) -> tuple[Array, Array]:
        """The log-likelihood's slope and curvature in log θ. With no θ, the loss's slope times y."""
        if self.shape_slopes is None:
            return terms.slope * y, np.zeros_like(y)
        return self.shape_slopes(y, LINKS[loss.link].mean(eta), loss.shape)

    def misfit(self, mean_loss: float, rows: int, weight: float) -> float:
        """Minus twice the log-likelihood up to a constant, for information criteria."""
        return rows * math.log(max(mean_loss, 1e-300)) if self.free_dispersion else 2 * weight * mean_loss
