import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import Lasso, Ridge
from statsmodels.stats.meta_analysis import combine_effects

from sitefit.studies.split import Split
from sitefit_shared.errors import InvalidData, InvalidJob, PolicyRefusal, Separation
from tests.coordinator.methods.designs import FORMULA, as_frame, close, linear, logistic, uneven, unlike
from tests.fitting import clinic, column, fit, network, split

SITES = uneven(clinic(900))
LOCAL = {site: logistic(frame) for site, frame in SITES.items()}
SICK = {"family": "binomial"}


@pytest.mark.parametrize("weighting", ["rows", "equal"])
def test_average_is_the_weighted_mean_of_local_fits_and_stays_masked(weighting):
    method = {"name": "average", "weighting": weighting}
    result = fit(SITES, f"sick {FORMULA}", **SICK, method=method, policy="default", require_masking=True)
    weights = {site: len(frame) / 900 if weighting == "rows" else 1 / 3 for site, frame in SITES.items()}
    close(column(result), sum(weights[site] * each.params for site, each in LOCAL.items()))
    variance = sum(weights[site] ** 2 * each.bse**2 for site, each in LOCAL.items())
    close(column(result, "std_error"), variance**0.5, 1e-5)
    assert (result.masked, result.communication.rounds) == (True, 2)


def test_average_by_precision_is_fixed_effect_meta_analysis():
    result = fit(SITES, f"sick {FORMULA}", **SICK, method={"name": "average", "weighting": "precision"})
    effects, errors = np.array([(each.params["dose"], each.bse["dose"]) for each in LOCAL.values()]).T
    meta = combine_effects(effects, errors**2)
    assert column(result)["dose"] == pytest.approx(meta.mean_effect_fe, rel=1e-5)
    assert column(result, "std_error")["dose"] == pytest.approx(meta.sd_eff_w_fe, rel=1e-5)


def test_local_lassos_share_the_pooled_scale():
    frame = as_frame(*linear(300, [1, 0.5, 0, 0])).sort_values("x1")
    sites, scale = split(frame), frame.drop(columns="y").std(ddof=0)
    local = [Lasso(0.1, tol=1e-12).fit(each[scale.index] / scale, each.y).coef_ for each in sites.values()]
    result = fit(sites, "y ~ .", method="average", penalty={"kind": "lasso", "strength": 0.1})
    close(column(result)[1:], np.mean(local, axis=0) / scale)
    assert column(result, "std_error").isna().all()


@pytest.mark.parametrize("method", ["average", "kl", "one_step", "pmle", "dane"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e12, 1e-12), (1e-12, 1e12)])
def test_masking_keeps_the_digits_at_any_scale(method, x_unit, y_unit):
    frame = as_frame(*linear(300, [1, 0.5]))
    scaled = network(frame.assign(x1=frame.x1 * x_unit, y=frame.y * y_unit))
    scaled.masking = True
    result = fit(scaled, "y ~ x1 + x2", method=method)
    assert result.masked
    close(column(result) / y_unit * [1, x_unit, 1], column(fit(frame, "y ~ x1 + x2", method=method)))


def test_subsampling_removes_most_of_the_bias_of_small_logistic_sites():
    estimates = {"pooled": [], "average": [], "subsampled_average": []}
    for seed in range(4):
        random = np.random.default_rng(seed)
        x = random.standard_normal((10, 15_000))
        sites = Split(x, 1.0 * (random.random(15_000) < expit(0.4 * x.sum(axis=0))), 60, "binomial")
        for method, found in estimates.items():
            found.append(sites.fit(method=method).coefficients[1:].mean() - 0.4)
    pooled, plain, corrected = (abs(np.mean(found)) for found in estimates.values())
    assert plain > 0.015 > pooled
    assert corrected < plain / 2


def test_median_survives_a_corrupted_site():
    sites = split(as_frame(*linear(1400, [1, -1])), 7)
    sites["site3"] = sites["site3"].assign(y=lambda frame: -1000 * frame.y)
    local = pd.DataFrame([smf.ols("y ~ x1 + x2", frame).fit().params for frame in sites.values()])
    median = column(fit(sites, "y ~ x1 + x2", method="median"))
    close(median, local.median())
    assert np.abs(median - [0, 1, -1]).max() < 0.15
    assert np.abs(column(fit(sites, "y ~ x1 + x2", method="average")) - [0, 1, -1]).max() > 100

    def huber(values):
        scale = sm.robust.mad(values)
        return brentq(lambda c: sm.robust.norms.HuberT().psi((values - c) / scale).sum(), -1e4, 1e4)

    close(
        column(fit(sites, "y ~ x1 + x2", method={"name": "median", "huber": True})), local.apply(huber), 1e-4
    )


def test_kl_is_exact_for_a_linear_model_on_sites_that_differ():
    frame = clinic().sort_values("age")
    result = fit(uneven(frame), f"level {FORMULA}", weights="trials", method="kl")
    close(column(result), smf.wls(f"level {FORMULA}", frame, weights=frame.trials).fit().params, 1e-9)


def test_kl_weighs_by_each_site_s_information():
    information = [np.linalg.inv(each.cov_params()) for each in LOCAL.values()]
    pulled = sum(matrix @ each.params for matrix, each in zip(information, LOCAL.values(), strict=True))
    expected = pd.Series(np.linalg.solve(sum(information), pulled), LOCAL["a"].params.index)
    close(column(fit(SITES, f"sick {FORMULA}", **SICK, method="kl")), expected, 1e-5)


@pytest.mark.parametrize("fields", [{"family": "quantile"}, {"covariance": {"cluster": "trials"}}])
def test_kl_s_sandwich_keeps_its_digits_on_a_column_far_from_zero(fields):
    near, far = (
        column(fit(clinic(), f"level ~ I(dose + {shift})", **fields, method="kl"), "std_error")
        for shift in (0, 100_000)
    )
    assert far.iloc[1] == pytest.approx(near.iloc[1], rel=1e-3)


def test_kl_refuses_what_it_would_lose_to_rounding():
    frame = clinic().assign(year=lambda frame: 2000 + frame.dose)
    with pytest.raises(InvalidData, match="nearly dependent"):
        fit(frame, "level ~ year + I(year^2) + I(year^3)", method="kl")


def test_pmle_is_the_mean_of_fits_on_overlapping_subsets():
    frame = as_frame(*linear(60, [1, -1]))
    sites = network({"only": frame})
    result = fit(sites, "y ~ x1 + x2", method={"name": "pmle", "subsamples": 4, "size": 25})
    ((model, _), *_), *_ = sites.sites["only"]._models._entries.values()
    places = np.argsort([np.flatnonzero(model.lots.between(at / 60, (at + 1) / 60))[0] for at in range(60)])
    x, maps = sm.add_constant(frame[["x1", "x2"]].to_numpy()), []
    for start in (0, 15, 30, 45):
        maps.append(np.linalg.pinv(x * ((places - start) % 60 < 25)[:, None]))
    linear_map, variance = np.mean(maps, axis=0), sm.OLS(frame.y, x).fit().scale
    np.testing.assert_allclose(column(result), linear_map @ frame.y)
    np.testing.assert_allclose(column(result, "std_error"), np.sqrt(variance * (linear_map**2).sum(axis=1)))


def test_pmle_on_whole_sites_is_the_average():
    whole = fit(clinic(), f"level {FORMULA}", weights="trials", method={"name": "pmle", "size": 200})
    average = fit(clinic(), f"level {FORMULA}", weights="trials", method="average")
    close(column(whole), column(average))
    close(column(whole, "std_error"), column(average, "std_error"))


def test_pmle_gives_no_interval_where_a_subset_lacks_a_level():
    result = fit(clinic(), f"level {FORMULA}", method={"name": "pmle", "size": 6, "subsamples": 30})
    assert column(result).notna().all()
    assert column(result, "std_error").isna().all()


def test_weighted_ridge_beats_plain_averaging_when_p_is_near_the_site_s_rows():
    truth = np.random.default_rng(1).normal(size=50) / 50**0.5
    x, y = linear(1200, truth, rho=0)
    sites, ridge = Split(x, y, 20), {"kind": "ridge", "strength": 50 / 60}
    weighted, plain = (sites.fit(method=method, penalty=ridge) for method in ("weighted_ridge", "average"))
    errors = [np.sum((each.coefficients[1:] - truth) ** 2) for each in (weighted, plain)]
    assert errors[0] < errors[1] / 3

    z, blocks = ((x.T - x.mean(axis=1)) / x.std(axis=1)), np.split(np.arange(1200), 20)
    local = np.array([Ridge(50).fit(z[rows], y[rows]).coef_ for rows in blocks])
    guesses = np.concatenate([z[rows] @ np.delete(local, k, 0).mean(axis=0) for k, rows in enumerate(blocks)])
    scale = guesses @ (y - y.mean()) / (guesses @ guesses)
    assert weighted.statistics["weight_sum"] == pytest.approx(scale)
    np.testing.assert_allclose(weighted.coefficients[1:], scale * local.mean(axis=0) / x.std(axis=1))


@pytest.mark.parametrize("method", ["vote", "debiased_vote", "debiased_average"])
def test_sparse_methods_recover_the_support_with_more_columns_than_a_site_has_rows(method):
    truth = np.zeros(300)
    truth[[3, 4, 100, 250]] = 1, 0.8, -1, 0.7
    frame = as_frame(*linear(900, truth))
    frame = frame.assign(x4=frame.x4 + 50, y=frame.y + 2)
    penalty = {"kind": "lasso", "strength": 0.25}
    result = fit(split(frame, 6), "y ~ .", method=method, penalty=penalty, policy="default")
    found, oracle = column(result), smf.ols("y ~ x4 + x5 + x101 + x251", frame).fit()
    assert list(found.index[found != 0]) == list(oracle.params.index)
    # The votes refit, and so match the oracle. Debiasing pays for not knowing the support.
    errors = column(result, "std_error") if method == "debiased_average" else oracle.bse
    assert (abs(found - [2 - 50, *truth]) / errors).max() < 3
    if method == "vote":
        close(found[found != 0], oracle.params)
    assert result.masked


def test_debiasing_finds_signals_too_weak_for_any_one_site():
    truth = np.zeros(200)
    truth[[10, 90, 150]] = 0.25
    sites, penalty = Split(*linear(2400, truth), 16), {"kind": "lasso", "strength": 0.27}
    found = {
        method: np.flatnonzero(sites.fit(method=method, penalty=penalty).coefficients[1:]).tolist()
        for method in ("vote", "debiased_vote", "debiased_average")
    }
    assert found["debiased_vote"] == found["debiased_average"] == [10, 90, 150] != found["vote"]


def test_a_narrow_debiased_average_with_no_threshold_is_the_average_of_least_squares():
    method = {"name": "debiased_average", "threshold": 0}
    result = fit(clinic(), f"level {FORMULA}", method=method, penalty={"kind": "lasso", "strength": 0.1})
    close(column(result), column(fit(clinic(), f"level {FORMULA}", method="average")))


def test_fewer_votes_let_in_what_one_site_alone_selects():
    sites = split(as_frame(*linear(600, [1, 0], rho=0)))
    sites["site2"] = sites["site2"].assign(y=lambda frame: frame.y + frame.x2)
    penalty = {"kind": "lasso", "strength": 0.3}
    assert column(fit(sites, "y ~ .", method="vote", penalty=penalty))["x2"] == 0
    assert column(fit(sites, "y ~ .", method={"name": "vote", "votes": 1}, penalty=penalty))["x2"] > 0.2
    with pytest.raises(InvalidJob, match="only 3 sites"):
        fit(sites, "y ~ .", method={"name": "vote", "votes": 4}, penalty=penalty)


def test_a_small_site_may_cross_validate_since_no_fold_leaves_it():
    frame = as_frame(*linear(180, [2, 0, 0, 0, 0, 0]))
    assert column(fit(frame, "y ~ .", method="vote", penalty="lasso", policy="default"))["x1"] > 1.5


@pytest.mark.parametrize("method", ["average", "subsampled_average", "median", "kl", "pmle", "one_step"])
def test_a_missing_level_names_the_site_and_the_term(method):
    with pytest.raises(InvalidData, match=r"site1: No estimate of smoke .*'pooled'") as caught:
        fit(unlike(clinic()), f"level {FORMULA}", method=method)
    assert caught.value.site == "site1"


def test_a_site_with_too_few_rows_or_separation_is_named():
    frame = clinic()
    with pytest.raises(
        InvalidJob, match=r"Site tiny: No estimate exists.*more columns \(6\) than rows \(4\)"
    ):
        fit({"big": frame[4:], "tiny": frame[:4]}, f"level {FORMULA}", method="average")
    sites = split(frame)
    sites["site2"] = sites["site2"].assign(sick=lambda frame: frame.sick * (1 - frame.smoke))
    with pytest.raises(Separation, match=r"site2.*smoke.*'pooled'"):
        fit(sites, f"sick {FORMULA}", **SICK, method="average")


def test_a_subsample_must_fit_between_the_model_and_the_site():
    with pytest.raises(InvalidJob, match="5 rows is smaller than the model"):
        fit(clinic(), f"level {FORMULA}", method={"name": "pmle", "size": 5})
    with pytest.raises(InvalidData, match=r"site1.*no larger than the site"):
        fit(clinic(), f"level {FORMULA}", method={"name": "pmle", "size": 201})
    with pytest.raises(InvalidJob, match=r"site1: No estimate exists on its subsample"):
        fit(clinic(), f"level {FORMULA}", method={"name": "subsampled_average", "ratio": 0.02})


@pytest.mark.parametrize(
    "method",
    [
        {"name": "pmle", "size": 12, "subsamples": 1},
        {"name": "pmle", "size": 197, "subsamples": 1},
        {"name": "subsampled_average", "ratio": 0.04},
        {"name": "subsampled_average", "ratio": 0.98},
    ],
)
def test_a_subsample_and_what_it_leaves_must_each_pass_the_rules(method):
    with pytest.raises(PolicyRefusal, match="subsample"):
        fit(clinic(), f"level {FORMULA}", method=method, policy="default")


@pytest.mark.parametrize("method", ["pmle", "subsampled_average"])
def test_the_seed_varies_subsamples_only_where_there_are_no_rules(method):
    for policy, same in (("default", True), ("open", False)):
        sites = network(clinic(), policy)
        first, second = (column(fit(sites, f"level {FORMULA}", method=method, seed=seed)) for seed in (1, 2))
        assert np.allclose(first, second, rtol=1e-12) == same


@pytest.mark.parametrize("method", ["average", "weighted_ridge", "dane", "admm"])
def test_a_dense_local_fit_on_few_rows_is_refused(method):
    frame = as_frame(*linear(90, np.ones(15)))
    with pytest.raises(PolicyRefusal, match="'columns'"):
        fit(frame, "y ~ .", method=method, penalty={"kind": "ridge", "strength": 0.1}, policy="default")
