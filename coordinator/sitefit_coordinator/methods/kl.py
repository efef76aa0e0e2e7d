import math
from typing import Literal

import numpy as np

from sitefit_coordinator.methods.local import inverted
from sitefit_coordinator.methods.method import Cost, Method, Options
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.powell import OF_INFORMATION, recalibrated
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Indices
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.families import Exponential, family_of
from sitefit_shared.solve import algebra
from sitefit_shared.solve.problem import Fit
from sitefit_shared.solve.statistics import sandwich
from sitefit_shared.wire.estimates import Information
from sitefit_shared.wire.sums import Summarised


class Kl(Options, frozen=True):
    """The sites' own estimates, each weighted by its information matrix. Exact for a linear model."""

    name: Literal["kl"]


def kl(model: Model, sites: Sites, options: Kl) -> Fit:
    """The Kullback–Leibler combination of Liu and Ihler (2014), to second order."""
    return weighted_by_information(sites, model.estimator)


def weighted_by_information(sites: Sites, estimator: Estimator, columns: Indices | None = None) -> Fit:
    """(Σ H_k)⁻¹ Σ H_k θ_k. The arrays run over `columns`, where those are given."""
    family = family_of(estimator.loss)
    classical = isinstance(family, Exponential) and estimator.covariance == "classical"
    sums = sites.sum(Information(estimator, columns, sandwich=not classical))
    bread, df = inverted(sums.hessian), round(sums.df)
    dispersion = 1.0
    if isinstance(family, Exponential) and family.free_dispersion:
        dispersion = sums.losses[0] / df if df else math.nan
    covariance = dispersion * bread
    if not classical:
        scores = Summarised(sums.losses, 0, 0, 0, sums.clusters, sums.meat)
        covariance = sandwich(estimator, bread, scores, sites.problem.rows)
    fit = Fit(
        algebra.solve(sums.hessian, sums.pulled),
        covariance=covariance if np.isfinite(dispersion) else None,
        df=df or math.inf,
    )
    return recalibrated(fit, estimator.loss, sites, OF_INFORMATION)


KL = Method(kl, Kl, Cost(2, 2, 0, 1))
