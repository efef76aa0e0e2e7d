"""Standard errors for a one-shot combination of quantile fits, from the sites' own sandwiches.

Both corrections take the residuals' density to be about normal. Neither costs a round.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sitefit_coordinator.sites import Sites
from sitefit_shared.model.families import Quantile, family_of
from sitefit_shared.model.loss import Loss
from sitefit_shared.solve.bandwidth import hall_sheather_rule
from sitefit_shared.solve.problem import Fit

# Away from the median, a site's fitted level is biased by a multiple of p / n_k that no mean shrinks. These
# multiples come from simulation. Weighting by information adds to it, since an estimate moves its own weight.
OF_MEAN = 0.17
OF_INFORMATION = 0.6
_MOST_BIAS = 0.5


def recalibrated(fit: Fit, loss: Loss, sites: Sites, bias: float) -> Fit:
    """With errors as the pooled fit's kernel would give, and none for a level that is too biased to cover."""
    if not isinstance(family_of(loss), Quantile) or (fit.std_errors is None and fit.covariance is None):
        return fit
    quantile, rows, size = loss.quantile, sites.problem.rows, fit.coefficients.size
    # A site's kernel suits its own few rows. On 100, it makes the errors of a median half as large again.
    local = sum(count / rows * _flattening(count, quantile) ** 2 for count in sites.rows.values())
    factors, notes = np.full(size, _flattening(rows, quantile) / math.sqrt(local)), fit.notes
    z = float(ndtri(quantile))
    skew = abs(z) * math.sqrt(2 * math.pi * quantile * (1 - quantile)) * math.exp(z * z / 2)
    if (shift := bias * skew * size * (len(sites.rows) - 1) / math.sqrt(rows)) > _MOST_BIAS:
        # With no intercept, any column may carry the level.
        factors[: sites.problem.design.intercept or size] = np.nan
        notes += (
            f"The sites are small for this quantile, which biases the fit's level by roughly {shift:.1f} "
            "standard errors, so it has no interval. The method 'one_step' or 'pooled' gives one.",
        )
    if fit.covariance is not None:
        return replace(fit, covariance=fit.covariance * np.outer(factors, factors), notes=notes)
    return replace(fit, std_errors=fit.std_errors * factors, notes=notes)


def _flattening(rows: int, quantile: float) -> float:
    """The density at the quantile, over what Powell's kernel for so many rows makes of it."""
    spread = 1 + hall_sheather_rule(rows, quantile) ** 2
    return math.sqrt(spread) * math.exp(ndtri(quantile) ** 2 * (1 / spread - 1) / 2)
