import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

from sitefit_coordinator.job import Job
from sitefit_shared.errors import Separation
from tests.fitting import clinic, column, fit, fitted, network
from tests.r import in_r, needs_r

TERMS = "ward + age + dose + smoke"
LINKS = sm.families.links
MODELS = [
    ("level", "gaussian", "identity", sm.families.Gaussian()),
    ("cost", "gaussian", "log", sm.families.Gaussian(LINKS.Log())),
    ("sick", "binomial", "logit", sm.families.Binomial()),
    ("sick", "binomial", "probit", sm.families.Binomial(LINKS.Probit())),
    ("sick", "binomial", "cloglog", sm.families.Binomial(LINKS.CLogLog())),
    ("visits", "poisson", "log", sm.families.Poisson()),
    ("cost", "gamma", "log", sm.families.Gamma(LINKS.Log())),
    ("trials", "gamma", "inverse", sm.families.Gamma()),
]
pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")


@pytest.mark.parametrize(("outcome", "family", "link", "peer"), MODELS)
def test_a_fit_equals_statsmodels_on_the_pooled_rows(outcome, family, link, peer):
    frame = clinic()
    result = fit(frame, f"{outcome} ~ {TERMS}", family=family, link=link, policy="default")
    expected = smf.glm(f"{outcome} ~ {TERMS}", frame, family=peer).fit(tol=1e-13, tol_criterion="params")
    pd.testing.assert_series_equal(column(result), expected.params, rtol=1e-8)
    pd.testing.assert_series_equal(column(result, "std_error"), expected.bse, rtol=1e-6)
    assert result.fit["deviance"] == pytest.approx(expected.deviance, rel=1e-10)
    assert result.fit["null_deviance"] == pytest.approx(expected.null_deviance, rel=1e-10)


@needs_r
def test_weights_offsets_covariances_and_statistics_equal_those_of_r():
    frame = clinic().assign(family=np.arange(600) // 5, events=lambda f: (f.share * f.trials).round())
    exposed = f"visits ~ {TERMS} + offset(log(trials))"
    cases = [
        (f"level ~ {TERMS}", {"weights": "trials"}, "lm(f, d, weights = trials)"),
        (f"share ~ {TERMS}", {"family": "binomial", "weights": "trials"}, "glm(f, binomial, d, trials)"),
        (f"cbind(events, trials - events) ~ {TERMS}", {"family": "binomial"}, "glm(f, binomial, d)"),
        (f"share ~ {TERMS}", {"family": "quasibinomial"}, "glm(f, quasibinomial, d)"),
        (exposed, {"family": "poisson", "weights": "dose"}, "glm(f, poisson, d, dose)"),
        (exposed, {"family": "negative_binomial"}, "MASS::glm.nb(f, d, control = tight)"),
        (
            f"cost ~ 0 + {TERMS}",
            {"family": "gamma", "link": "log", "weights": "trials"},
            "glm(f, Gamma('log'), d, trials)",
        ),
        (f"cost ~ {TERMS}", {"family": "gamma"}, "glm(f, Gamma, d, start = c(0.2, 0, 0, 0, 0, 0))"),
        ("cost ~ smoke + ward", {"family": "gamma", "link": "identity"}, "glm(f, Gamma('identity'), d)"),
    ]
    calls = ", ".join(f"report({{f <- {formula}; {call}}})" for formula, _, call in cases)
    answers = in_r(
        frame,
        f"""library(sandwich); tight <- glm.control(1e-14, 200)
        glm <- function(...) eval(substitute(stats::glm(..., control = tight)), globalenv())
        se <- function(v) unname(sqrt(diag(v)))
        report <- function(m) list(estimate = unname(coef(m)), p_value = unname(coef(summary(m))[, 4]),
          errors = list(se(vcov(m)), se(vcovHC(m, "HC0")), se(vcovHC(m, "HC1")), se(vcovCL(m, d$family))),
          fit = Filter(function(x) length(x) && !is.na(x), list(
            deviance = deviance(m), aic = AIC(m), bic = BIC(m),
            theta = m$theta, null_deviance = m$null.deviance, r_squared = summary(m)$r.squared)))
        list({calls})""",
    )
    sites = network(frame, "default")
    for (formula, fields, _), expected in zip(cases, answers, strict=True):
        covariances = ["classical", "HC0", "HC1", {"cluster": "family"}]
        for covariance, errors in zip(covariances, expected["errors"], strict=True):
            result = fit(sites, formula, covariance=covariance, **fields)
            np.testing.assert_allclose(column(result, "std_error"), errors, rtol=1e-5, err_msg=formula)
        result = fit(sites, formula, **fields)
        np.testing.assert_allclose(column(result), expected["estimate"], rtol=1e-5, err_msg=formula)
        np.testing.assert_allclose(column(result, "p_value"), expected["p_value"], rtol=1e-3, err_msg=formula)
        assert {name: result.fit[name] for name in expected["fit"]} == pytest.approx(
            expected["fit"], rel=1e-6
        )


@given(st.sampled_from(MODELS), st.integers(1, 7), st.integers(0, 999))
def test_the_answer_ignores_the_split_and_every_order(model, sites, seed):
    outcome, family, link, _ = model
    frame, random = clinic(200), np.random.default_rng(seed)
    owners = random.choice(sites, len(frame), p=random.dirichlet(np.ones(sites)))
    shards = {
        f"{random.integers(999)}-{site}": rows.sample(frac=1, random_state=seed)[
            random.permutation(frame.columns)
        ]
        for site, rows in frame.groupby(owners)
    }
    shuffled = fit(
        shards, f"{outcome} ~ {' + '.join(random.permutation(TERMS.split(' + ')))}", family=family, link=link
    )
    whole = fit({"all": frame}, f"{outcome} ~ {TERMS}", family=family, link=link)
    for field in ("estimate", "std_error"):
        pd.testing.assert_series_equal(
            column(shuffled, field), column(whole, field), rtol=1e-9, check_like=True
        )


def test_rows_with_gaps_or_no_weight_are_left_out_and_counted():
    frame = clinic()
    frame.loc[:9, "age"], frame.loc[5:14, "ward"], frame.loc[20:24, "trials"] = np.nan, None, 0
    frame.loc[400:, "dose"] = np.nan
    result = fit(frame, "level ~ ward + age", weights="trials", complete_on=["dose"], where="ward != 'north'")
    kept = frame.dropna().query("trials > 0 and ward != 'north'")
    pd.testing.assert_series_equal(
        column(result), smf.wls("level ~ ward + age", kept, weights=kept.trials).fit().params
    )
    lost = len(frame[:200].query("ward != 'north'")) - len(kept.loc[:199])
    assert (result.n, result.sites[0].rows_dropped, result.sites[2].rows_used) == (len(kept), lost, 0)
    assert "site3 has no complete row" in result.notes[0]


def test_an_expression_that_fills_gaps_keeps_their_rows():
    frame = clinic().assign(
        age=lambda f: f.age.mask(f.index < 40), dose=lambda f: f.dose.mask(f.index % 4 == 0)
    )
    result = fit(frame, "level ~ ifelse(is.na(age), dose, age) + is.na(age)", policy="default")
    filled = frame.assign(age=frame.age.fillna(frame.dose), gap=1.0 * frame.age.isna())
    np.testing.assert_allclose(column(result), smf.ols("level ~ age + gap", filled).fit().params)
    assert result.n == 590


def test_a_column_that_depends_on_earlier_ones_is_null():
    frame = clinic()
    result = fit(frame, "sick ~ age + I(2 * age - 7) + I(0 * dose) + smoke + I(1 - smoke)", family="binomial")
    assert list(column(result).isna()) == [False, False, True, True, False, True]
    np.testing.assert_allclose(
        column(result).dropna(), smf.logit("sick ~ age + smoke", frame).fit(disp=0).params
    )


@pytest.mark.parametrize("policy", ["open", "default"])
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation_names_the_term(link, policy):
    frame = clinic().assign(old=lambda f: 1.0 * (f.age > 55), some=lambda f: f.sick * (f.ward != "west"))
    for formula, term in (("old ~ dose + age", "age"), ("some ~ dose + ward", r"ward\[T.west\]")):
        with pytest.raises(Separation, match=f"by {term}, so"):
            fit(frame, formula, family="binomial", link=link, policy=policy)


def test_a_level_with_no_counts_is_separation():
    with pytest.raises(Separation, match="ward"):
        fit(
            clinic().assign(visits=lambda f: f.visits * (f.ward != "east")),
            "visits ~ age + ward",
            family="poisson",
        )


def test_a_wild_outlier_is_not_mistaken_for_separation():
    frame = clinic()
    frame.loc[frame.sick.idxmin(), "dose"] = 1e7
    result = fit(frame, "sick ~ dose", family="binomial")
    np.testing.assert_allclose(
        column(result), smf.logit("sick ~ dose", frame.query("dose < 99")).fit(disp=0).params, rtol=1e-6
    )


def test_counts_without_overdispersion_give_the_poisson_fit():
    frame = clinic().assign(visits=lambda f: f.trials % 3 + 4)
    result = fit(frame, "visits ~ age", family="negative_binomial")
    np.testing.assert_allclose(
        column(result), column(fit(frame, "visits ~ age", family="poisson")), rtol=1e-4
    )
    assert "theta has no finite estimate" in result.notes[0]


def test_a_first_step_that_overshoots_is_shortened():
    frame, random = clinic(2000), np.random.default_rng(0)
    frame["rare"] = 1.0 * (frame.index % 100 == 0)
    frame["visits"] = random.poisson(np.exp(8 * frame.rare + 0.5 * frame.smoke))
    result = fit(frame, "visits ~ rare + smoke", family="poisson")
    expected = smf.glm("visits ~ rare + smoke", frame, family=sm.families.Poisson()).fit(tol=1e-13)
    np.testing.assert_allclose(column(result), expected.params, rtol=1e-8)
    assert result.communication.rounds < 25


def test_rounds_are_few():
    sites = network(clinic(), "default")
    assert fit(sites, "level ~ . - sick").communication.rounds <= 4
    assert fit(sites, f"sick ~ {TERMS}", family="binomial").communication.rounds <= 7


def test_a_warm_start_reaches_the_same_answer_in_fewer_rounds():
    frame, job = clinic(3000), Job(formula=f"visits ~ {TERMS}", family="poisson")
    sites = network(frame)
    fresh, warm = sites.fit(job).result, sites.fit(job, network(frame[:2970]).fit(job)).result
    np.testing.assert_allclose(column(warm), column(fresh), rtol=1e-10)
    assert warm.communication.rounds < fresh.communication.rounds


@pytest.mark.parametrize(("outcome", "family", "link", "peer"), [MODELS[2], MODELS[6]])
def test_a_large_fit_that_starts_from_a_sample_is_still_exact(outcome, family, link, peer):
    frame = clinic(200_000).sort_values(outcome)
    found = fitted(frame, f"{outcome} ~ {TERMS}", family=family, link=link, policy="default").result
    expected = smf.glm(f"{outcome} ~ {TERMS}", frame, family=peer).fit(tol=1e-12, tol_criterion="params")
    pd.testing.assert_series_equal(column(found), expected.params, rtol=1e-8)
    pd.testing.assert_series_equal(column(found, "std_error"), expected.bse, rtol=1e-6)
