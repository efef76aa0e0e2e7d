import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool
from scipy.special import ndtr

from sitefit_coordinator.methods.local import asking, mean_of
from sitefit_coordinator.methods.method import ANY_PENALTY, Cost, Method, Options
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.powell import OF_MEAN, recalibrated
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Array
from sitefit_shared.solve.problem import Fit
from sitefit_shared.wire.estimates import Estimated

_HUBER = 1.345
_MAD_TO_SD = 1.4826


class Median(Options, frozen=True):
    """The median of the sites' own estimates, which a few bad sites cannot move far."""

    name: Literal["median"]
    huber: StrictBool | Annotated[float, Field(gt=0)] = Field(
        False, description=f"Huber's centre, clipped at so many robust standard deviations; true is {_HUBER}."
    )


def median(model: Model, sites: Sites, options: Median) -> Fit:
    """The median or Huber's centre of each coefficient over the sites. Minsker (2019)."""
    asked = asking(model, sites)
    replies = sites.each(asked.request, Estimated)
    # A site's own word for its weight is not taken: a bad site is what this method is for.
    fits = [
        mean_of(replies[site]._replace(weight=rows), rows, asked.request) for site, rows in sites.rows.items()
    ]
    estimates = np.array([fit.coefficients for fit in fits])
    clip = _HUBER if options.huber is True else float(options.huber)
    centre = _huber_centre(estimates, clip) if clip else np.median(estimates, axis=0)
    local = [fit.std_errors for fit in fits if fit.std_errors is not None]
    errors = None
    # The theory is for sites of one size.
    if len(local) == len(fits) and max(sites.rows.values()) <= 2 * min(sites.rows.values()):
        errors = np.median(local, axis=0) * math.sqrt(_variance_of_centre(len(fits), clip))
    return recalibrated(
        Fit(centre, std_errors=errors, notes=asked.notes), model.estimator.loss, sites, OF_MEAN
    )


def _huber_centre(estimates: Array, clip: float) -> Array:
    """Solves Σ ψ((θ_k − c) / s) = 0 by bisection, with s from the median absolute deviation."""
    middle = np.median(estimates, axis=0)
    reach = clip * _MAD_TO_SD * np.median(np.abs(estimates - middle), axis=0)
    low, high = middle - reach, middle + reach
    for _ in range(55):
        centre = (low + high) / 2
        above = np.clip(estimates - centre, -reach, reach).sum(axis=0) > 0
        low, high = np.where(above, centre, low), np.where(above, high, centre)
    return centre


def _variance_of_centre(count: int, clip: float) -> float:
    """Of so many standard normal draws. The median's is within 1% of the exact value."""
    if count <= 2:
        return 1 / count
    of_median = math.pi / 2 / (count + (0.5 if count % 2 else 1.3))
    if not clip:
        return of_median
    inside, density = 2 * ndtr(clip) - 1, math.exp(-clip * clip / 2) / math.sqrt(2 * math.pi)
    squares = inside - 2 * clip * density + clip * clip * (1 - inside) if inside < 1 else 1.0
    return min(of_median, squares / max(inside**2, 1e-300) / count) if clip > 0.01 else of_median


MEDIAN = Method(median, Median, Cost(2, 2), penalties=ANY_PENALTY, submodel=True, masked=False)
