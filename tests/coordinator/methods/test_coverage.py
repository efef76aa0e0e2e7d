"""Wherever a method reports an interval, it covers."""

from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from sitefit.studies.split import Split, names
from sitefit_coordinator.publishing import critical_value
from tests.coordinator.methods.designs import linear

LASSO = {"kind": "lasso", "strength": 0.2}
TRUTH = np.array([1, -1, 0.8, 0.8, -0.8, 1, 1, -1, 0, 0])
SUB = {"drop": ["x9", "x10"], "rule": "sub"}


@cache
def splits(family):
    found = []
    for seed in range(100 if family == "gaussian" else 60):
        x, y = linear(1000 if family == "gaussian" else 2400, TRUTH, seed, rho=0.2)
        if family == "binomial":
            y = 1.0 * (np.random.default_rng([seed, 1]).random(y.size) < expit(TRUTH @ x / 3))
        found.append(Split(x, y, 5 if family == "gaussian" else 2, family))
    return found


def coverage(fits, truth):
    covered = []
    for fit in fits:
        errors = fit.std_errors if fit.covariance is None else np.sqrt(fit.covariance.diagonal())
        centre = fit.coefficients if fit.debiased is None else fit.debiased
        covered += [*(abs(centre - [0, *truth]) <= critical_value(0.95, fit.df) * errors)[~np.isnan(errors)]]
    assert len(covered) >= 600
    return np.mean(covered)


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("gaussian", {"method": "average"}),
        ("gaussian", {"method": "average", "penalty": "liu", "submodel": SUB}),
        ("gaussian", {"penalty": "liu"}),
        ("gaussian", {"method": {"name": "average", "weighting": "precision"}}),
        ("gaussian", {"method": "subsampled_average"}),
        ("gaussian", {"method": "median"}),
        ("gaussian", {"method": {"name": "median", "huber": True}}),
        ("gaussian", {"method": "kl", "covariance": "HC1"}),
        ("gaussian", {"method": {"name": "pmle", "size": 30}}),
        ("gaussian", {"method": "debiased_average", "penalty": LASSO}),
        ("gaussian", {"method": "vote", "penalty": LASSO}),
        ("gaussian", {"method": "debiased_vote", "penalty": LASSO}),
        ("binomial", {"method": "average"}),
        ("binomial", {"method": "kl"}),
        ("binomial", {"method": "one_step"}),
        *(
            ("quantile", {"method": name, "bandwidth": "auto"})
            for name in ("average", "kl", "one_step", "dqr")
        ),
    ],
    ids=str,
)
def test_intervals_cover(family, fields):
    truth = TRUTH / 3 if family == "binomial" else TRUTH
    assert 0.92 <= coverage([each.fit(**fields) for each in splits(family)], truth) <= 0.98


def test_a_wide_debiased_average_covers_both_its_zeros_and_its_signals():
    """The penalty is as weak as cross-validation makes it, so each site's fit keeps much noise."""
    truth, penalty = np.zeros(120), {"kind": "lasso", "strength": 0.15}
    truth[::20] = 1
    fits = [
        Split(*linear(400, truth, seed), 5).fit(method="debiased_average", penalty=penalty)
        for seed in range(50)
    ]
    covered = np.array([abs(fit.debiased[1:] - truth) <= 1.96 * fit.std_errors[1:] for fit in fits])
    assert 0.92 <= covered[:, truth != 0].mean() <= 0.98
    assert 0.92 <= covered[:, truth == 0].mean() <= 0.98


def test_a_wide_debiased_lasso_matches_the_oracle_though_it_keeps_much_noise():
    truth, gaps, ratios = np.repeat([1, 0], [6, 194]), [], []
    fields = {"penalty": {"kind": "lasso", "strength": 0.1}, "inference": {"terms": names(range(6))}}
    for seed in range(10):
        x, y = linear(120, truth, seed, rho=0)
        fit, oracle = Split(x, y, 1).fit(**fields), sm.OLS(y, sm.add_constant(x[:6].T)).fit(cov_type="HC1")
        gaps += [*((fit.debiased[:7] - oracle.params) / oracle.bse)[1:]]
        ratios += [*(fit.std_errors[:7] / oracle.bse)[1:]]
    assert abs(np.mean(gaps)) < 0.15
    assert np.mean(ratios) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("method", ["average", "kl"])
def test_quantile_errors_from_small_sites_are_about_the_pooled_fits(method):
    sites = Split(*linear(2000, TRUTH[:4]), 20, "quantile")
    errors = [
        fit.std_errors if fit.covariance is None else np.sqrt(fit.covariance.diagonal())
        for fit in (sites.fit(method=method), sites.fit())
    ]
    np.testing.assert_allclose(*errors, rtol=0.12)


def test_a_level_that_small_sites_bias_has_no_interval():
    fit = Split(*linear(1000, TRUTH[:6]), 10, "quantile").fit(method="kl", quantile=0.9)
    assert np.isnan(fit.covariance.diagonal()).tolist() == [True] + [False] * 6
    assert "has no interval" in fit.notes[0]
