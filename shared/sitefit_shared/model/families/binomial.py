"""Binomial and quasi-binomial. An outcome is a share, and its weight is the number of trials."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln, log_ndtr, xlog1py, xlogy

from sitefit_shared.arrays import Array
from sitefit_shared.model.families.exponential import Exponential, Likelihood
from sitefit_shared.model.loss import RowTerms


def _saturated(y: Array) -> Array | float:
    """The log-likelihood of a perfect fit, which is zero for the usual outcome of 0 or 1."""
    return xlogy(y, y) + xlog1py(1 - y, -y) if y @ (1 - y) else 0.0


def _logit(y: Array, eta: Array, expected: bool) -> RowTerms:
    small = np.exp(-np.abs(eta))
    likelier = 1 / (1 + small)
    value = np.log1p(small) + (np.maximum(eta, 0) - y * eta) + _saturated(y)
    small *= likelier
    # μ − y, arranged so that a mean near 1 keeps its digits.
    return RowTerms(value, (~np.signbit(eta) - y) - np.copysign(small, eta), small * likelier)


def _from_tails(y: Array, event: RowTerms, other: RowTerms, expected: bool) -> RowTerms:
    """Combine −log μ and −log(1 − μ), each with its own derivatives."""
    value, slope, curvature = (y * a + (1 - y) * b for a, b in zip(event, other, strict=True))
    return RowTerms(value + _saturated(y), slope, -event.slope * other.slope if expected else curvature)


def _probit(y: Array, eta: Array, expected: bool) -> RowTerms:
    log_density = -0.5 * (eta * eta + np.log(2 * np.pi))

    def tail(sign: Array | int) -> RowTerms:
        log_mass = log_ndtr(sign * eta)
        hazard = np.exp(log_density - log_mass)
        return RowTerms(-log_mass, -sign * hazard, hazard * np.maximum(hazard + sign * eta, 0))

    if not expected and not y @ (1 - y):
        return tail(2 * y - 1)
    return _from_tails(y, tail(1), tail(-1), expected)


def _cloglog(y: Array, eta: Array, expected: bool) -> RowTerms:
    rate = np.exp(np.clip(eta, -700, 700))
    mu = -np.expm1(-rate)
    hazard = rate * np.exp(-rate) / mu
    event = RowTerms(-np.log(mu), -hazard, hazard * np.maximum(hazard + rate - 1, 0))
    return _from_tails(y, event, RowTerms(rate, rate, rate), expected)


def _constant(y: Array, trials: Array, shape: float) -> Array:
    if not y @ (1 - y):
        return np.zeros_like(y)
    whole, events = np.round(trials), np.round(trials * y)
    return gammaln(whole + 1) - gammaln(events + 1) - gammaln(whole - events + 1) + trials * _saturated(y)


BINOMIAL = Exponential(
    links=("logit", "probit", "cloglog", "log", "identity"),
    canonical="logit",
    outcomes="0 or 1, true or false, text with two levels, or shares with the trials as weights",
    accepts=lambda y: (y >= 0) & (y <= 1),
    means=(0.0, 1.0),
    variance=lambda mu, shape: mu * (1 - mu),
    variance_slope=lambda mu, shape: 1 - 2 * mu,
    half_deviance=lambda y, mu, shape: _saturated(y) - y * np.log(mu) - (1 - y) * np.log1p(-mu),
    free_dispersion=False,
    likelihood=Likelihood(_constant),
    takes_text=True,
    direct={"logit": _logit, "probit": _probit, "cloglog": _cloglog},
)

QUASIBINOMIAL = replace(BINOMIAL, free_dispersion=True, likelihood=None)
