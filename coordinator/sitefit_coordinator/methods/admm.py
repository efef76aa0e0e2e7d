from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import structs

from sitefit_coordinator.methods.anderson import Anderson
from sitefit_coordinator.methods.converging import TOLERANCE
from sitefit_coordinator.methods.iterating import Iterative, iterate
from sitefit_coordinator.methods.method import NONE, Cost, Method
from sitefit_coordinator.methods.model import Model
from sitefit_coordinator.methods.target import Target
from sitefit_coordinator.sites import Sites
from sitefit_shared.arrays import Array
from sitefit_shared.errors import InvalidJob
from sitefit_shared.model.estimator import Estimator
from sitefit_shared.model.penalties import Charge
from sitefit_shared.solve.objective import Evaluation
from sitefit_shared.solve.problem import Fit

_IMBALANCE = 10.0
_MOST_ADJUSTMENTS = 30
_MOST_RHO = 1e9
_PATIENCE = 8


class Admm(Iterative, frozen=True):
    """Sites fit their own rows, at prices that draw them to one answer."""

    name: Literal["admm"]

    def check(self, estimator: Estimator) -> None:
        super().check(estimator)
        if estimator.penalty and estimator.penalty.kind == "bridge" and estimator.penalty.option < 1:
            raise InvalidJob("The method 'admm' needs a convex penalty: give the bridge a 'power' from 1 up.")


def admm(model: Model, sites: Sites, options: Admm) -> Fit:
    """Consensus ADMM, as in Mateos, Bazerque and Giannakis (2010). A step is one round of vectors."""
    return iterate(model, sites, options, _steps)


def _steps(target: Target, here: Evaluation) -> Iterator[Evaluation | Array]:
    """Row k of `prices` is site k's multiplier. `plain` is the step that an extrapolation stands in for."""
    unit, history = target.curvature, Anderson()
    consensus, prices = here.point, np.zeros((len(target.solvers.sites.rows), here.point.size))
    rho, adjustments = unit / 2, 0
    plain, last_change = None, np.inf
    while rho < _MOST_RHO * unit:
        fits, weights = _local_fits(target, consensus, prices, rho)
        change = _mean_square(fits - consensus, weights)
        if not change < (4 * last_change if plain else np.inf):
            # Take an extrapolation back. If there was none, a site failed, so hold the sites closer.
            rho *= 1 if plain else 4
            (consensus, prices), plain = plain or (consensus, prices), None
            history.forget()
            continue

        offers = fits + prices / rho
        leap = history.extrapolate(consensus + prices / rho, offers)
        agreed, prices = _agree(target.charge, offers, weights, rho)
        primal = _mean_square(fits - agreed, weights)
        dual = (rho / unit) ** 2 * float(np.sum((agreed - consensus) ** 2))
        consensus, plain, last_change = agreed, None, change
        lopsided = max(primal, dual) > _IMBALANCE**2 * min(primal, dual)
        if lopsided and history.size >= _PATIENCE and adjustments < _MOST_ADJUSTMENTS:
            rho, adjustments = rho * (3 if primal > dual else 1 / 3), adjustments + 1
            history.forget()
        elif leap is not None:
            plain = (consensus, prices)
            consensus, prices = _agree(target.charge, leap, weights, rho)
        near = unit * (primal + dual) <= TOLERANCE * target.noise(here)
        yield (here := target.at(agreed)) if near else agreed


def _local_fits(target: Target, consensus: Array, prices: Array, rho: float) -> tuple[Array, Array]:
    """Each site's minimiser of L_k(θ) + price'θ + (ρ/2) |θ − consensus|², NaN if it failed, and its share."""
    request, names = target.local(consensus, rho, penalised=False), target.solvers.sites.rows
    replies = target.solvers.each(
        {site: structs.replace(request, tilt=price) for site, price in zip(names, prices, strict=True)}
    ).values()
    weights = np.array([reply.weight if reply.weight > 0 else np.nan for reply in replies])
    return np.array([reply.point for reply in replies]) / weights[:, None], weights / weights.sum()


def _mean_square(gaps: Array, weights: Array) -> float:
    return float(weights @ (gaps * gaps).sum(axis=1))


def _agree(charge: Charge, offers: Array, weights: Array, rho: float) -> tuple[Array, Array]:
    """The penalty's proximal point at the mean offer, and the prices that go with it."""
    consensus = mean = weights @ offers
    for _ in range(200 if charge.kind.opening else 1):
        l1, l2 = charge.bound(consensus)
        consensus = np.sign(mean) * np.maximum(rho * np.abs(mean) - l1, 0) / (rho + l2)
    return consensus, rho * (offers - consensus)


ADMM = Method(
    admm,
    Admm,
    Cost(25, 25, 48),
    penalties=(NONE, "lasso", "ridge", "elastic_net", "adaptive", "bridge"),
    masked=False,
    inference=True,
)
