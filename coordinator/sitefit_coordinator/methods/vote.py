from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from msgspec import structs
from pydantic import Field
from scipy.special import betaincinv, ndtri

from sitefit_coordinator.methods.kl import weighted_by_information
from sitefit_coordinator.methods.local import asking, mean_of
from sitefit_coordinator.methods.method import SPARSE, Cost, Method, Options
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.powell import OF_MEAN, recalibrated
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Indices
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.solve.problem import Fit
from sitefit_shared.wire.estimates import Ballot, Estimate

_FALSE_WINNERS = 0.01


class _Voting(Options, frozen=True):
    votes: int | None = Field(None, ge=1, description="How many sites a column needs; by default a majority.")

    def needed(self, sites: Sites) -> int:
        if self.votes and self.votes > len(sites.rows):
            raise InvalidJob(
                f"'votes' is {self.votes}, but only {len(sites.rows)} sites take part. Lower it."
            )
        return self.votes or len(sites.rows) // 2 + 1


class Vote(_Voting, frozen=True):
    """Keeps the columns that enough sites' sparse fits select."""

    name: Literal["vote"]


class DebiasedVote(_Voting, frozen=True):
    """Keeps the columns whose debiased estimate stands out at enough sites."""

    name: Literal["debiased_vote"]
    threshold: float | None = Field(
        None, gt=0, description="In standard errors; by default such that noise wins in 1% of jobs."
    )


def vote(model: Model, sites: Sites, options: Vote) -> Fit:
    """Chen and Xie (2014), but the fits that are weighted by their Hessians are unpenalised refits."""

    def refit(estimator: Estimator, support: Indices) -> Fit:
        return weighted_by_information(sites, estimator, support)

    return _elect(model, sites, options.needed(sites), None, refit)


def debiased_vote(model: Model, sites: Sites, options: DebiasedVote) -> Fit:
    """Barghi et al. (2021); with fewer votes, Fonseca and Nadler (2023)."""
    needed = options.needed(sites)
    # The chance of one site's vote at which a column of noise reaches so many votes rarely enough.
    chance = betaincinv(needed, len(sites.rows) - needed + 1, _FALSE_WINNERS / model.design.width)

    def refit(estimator: Estimator, support: Indices) -> Fit:
        mean = mean_of(sites.sum(Estimate(estimator, columns=support)), sites.problem.rows)
        return recalibrated(mean, estimator.loss, sites, OF_MEAN)

    return _elect(model, sites, needed, options.threshold or -float(ndtri(chance / 2)), refit)


def _elect(
    model: Model,
    sites: Sites,
    needed: int,
    threshold: float | None,
    refit: Callable[[Estimator, Indices], Fit],
) -> Fit:
    request, width = asking(model, sites).request, model.design.width
    assert request.scaling is not None
    elected = sites.sum(Ballot(request.estimator, request.scaling, threshold)).votes > needed - 0.5
    elected[: model.design.intercept] = True
    support = np.flatnonzero(elected)
    statistics: dict[str, float] = {"votes": needed, "non_zero": support.size}
    if threshold:
        statistics["threshold"] = threshold
    coefficients, errors = np.zeros(width), np.full(width, np.nan)
    if not support.size:
        return Fit(coefficients, statistics)
    found = refit(structs.replace(request.estimator, penalty=None), support)
    coefficients[support] = found.coefficients
    if found.std_errors is not None:
        errors[support] = found.std_errors
    elif found.covariance is not None:
        errors[support] = np.sqrt(found.covariance.diagonal())
    notes = (
        *found.notes,
        "Standard errors take the elected columns as given: they hold where the vote finds the true ones.",
    )
    return replace(
        found,
        coefficients=coefficients,
        statistics=statistics,
        covariance=None,
        std_errors=errors,
        notes=notes,
    )


VOTE = Method(vote, Vote, Cost(4, 3, 3), penalties=SPARSE)
DEBIASED_VOTE = Method(debiased_vote, DebiasedVote, Cost(4, 3, 3), penalties=SPARSE)
