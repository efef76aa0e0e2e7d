"""Bad jobs, bad data and bad replies each end in an error that names the cause."""

import numpy as np
import pytest
from pydantic import ValidationError

from sitefit_coordinator.job import Job
from sitefit_shared.errors import BadReply, InvalidData, InvalidJob
from sitefit_shared.wire.codec import decode, encode
from sitefit_shared.wire.messages import Answer, Reply
from sitefit_worker.recent import Recent
from tests.fitting import clinic, column, fit, network, split

FRAME = clinic()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"famly": "binomial"}, "Did you mean 'family'"),
        ({"family": "binomal"}, "Did you mean 'binomial'"),
        ({"family": "poisson", "link": "logit"}, "no link 'logit'"),
        ({"family": "quantile", "quantile": 90}, "between 0 and 1"),
        ({"quantile": 0.9}, "belong to the family quantile"),
        ({"penalty": {"kind": "laso"}}, "Did you mean 'lasso'"),
        ({"penalty": {"kind": "lasso", "strenght": 1}}, "Did you mean 'strength'"),
        ({"penalty": {"kind": "lasso", "strength": -1}}, "cannot be negative"),
        ({"penalty": {"kind": "lasso", "l1_ratio": 0.5}}, "belongs to the penalty elastic_net"),
        ({"inference": "debiased"}, "with a penalty"),
        ({"where": "age = 5"}, "Compare with '=='"),
    ],
)
def test_a_job_with_no_meaning_is_refused_before_any_site_is_asked(fields, words):
    with pytest.raises(ValidationError, match=words):
        Job.model_validate({"formula": "y ~ x", **fields})


@pytest.mark.parametrize(
    ("change", "formula", "fields", "words"),
    [
        (lambda f: f.drop(columns="age"), "level ~ age", {}, "site2.*no column 'age'"),
        (lambda f: f.drop(columns="age"), "level ~ .", {}, "site2.*no column 'age'.*'. - name'"),
        (lambda f: f.assign(age=f.ward), "level ~ age", {}, "'age' holds text at site2"),
        (lambda f: f.assign(age=f.ward), "level ~ log(age)", {}, "site2.*'age' holds text"),
        (lambda f: f.assign(ward=f.smoke), "level ~ C(ward)", {}, "'ward' holds text.*numbers at site2"),
        (lambda f: f.assign(age=np.inf), "level ~ dose:age", {}, "site2: age is infinite"),
        (lambda f: f.assign(age=0.0), "level ~ I(2 * log(age))", {}, r"site2: log\(age\) is infinite"),
        (lambda f: f.assign(age=-1.0), "level ~ offset(sqrt(age))", {}, r"site2: sqrt\(age\)"),
        (lambda f: f.assign(dose=-1.0), "level ~ age", {"weights": "dose"}, "site2.*dose are negative"),
        (lambda f: f.assign(sick=2.0), "sick ~ age", {"family": "binomial"}, "site2.*sick is outside"),
        (lambda f: f.assign(cost=0.0), "cost ~ age", {"family": "gamma"}, "site2.*cost is outside"),
        (lambda f: f, "level ~ agee", {}, "Did you mean 'age'"),
        (lambda f: f, "ward ~ age", {}, "'ward' holds text"),
        (lambda f: f, "level ~ age", {"where": "age > 900"}, "No row"),
        (lambda f: f, "level ~ age", {"where": "age"}, "true or false"),
        (lambda f: f, "level ~ age", {"dataset": "dta"}, "Did you mean 'data'"),
        (lambda f: f, "level ~ age", {"sites": ["site9"]}, "No site 'site9'"),
        (lambda f: f, "level ~ C(ward, ref='eastt')", {}, "Did you mean 'east'"),
        (lambda f: f, "I(0 * level + 0.3) ~ age", {"penalty": "lasso"}, "is constant"),
        (lambda f: f, "I(age < 0) ~ age", {"family": "binomial"}, "is constant"),
        (lambda f: f, "level ~ C(age) + dose", {}, "more columns .601. than rows"),
        (lambda f: f, "level ~ age", {"where": "age > 75", "penalty": "lasso"}, "more folds"),
    ],
)
def test_data_that_cannot_carry_the_model_is_named(change, formula, fields, words):
    frames = split(FRAME)
    frames["site2"] = change(frames["site2"])
    with pytest.raises((InvalidData, InvalidJob), match=words):
        fit(frames, formula, **fields)


def test_spellings_merge_to_the_one_that_most_sites_use():
    frames = split(FRAME)
    frames["site1"] = frames["site1"].assign(ward=FRAME.ward.str.upper()).rename(columns=str.title)
    result = fit(frames, "level ~ ward + age", where="ward != 'North'")
    assert column(result).equals(column(fit(FRAME, "level ~ ward + age", where="ward != 'north'")))
    assert "were merged: east, west" in result.notes[0]


def test_a_level_that_no_site_has_is_noted():
    assert "'wset', which no site has" in fit(FRAME, "level ~ age", where="ward != 'wset'").notes[0]


def disturbed(policy, disturb):
    """Sites whose third round passes through `disturb(sites, replies)`."""
    sites, rounds = network(FRAME, policy), []
    exchange = sites.network.exchange

    def exchange_once_disturbed(messages):
        rounds.append(replies := dict(exchange(messages)))
        if len(rounds) == 3:
            disturb(sites, replies)
        return replies

    sites.network.exchange = exchange_once_disturbed
    return sites


@pytest.mark.parametrize("policy", ["open", "default"])
@pytest.mark.parametrize(
    "garble",
    [
        lambda body: b"<html>",
        lambda body: encode(Reply(Answer(body[:-8]))),
        lambda body: encode(Reply(Answer(np.full(len(body) // 8, np.nan).tobytes()))),
    ],
    ids=["garbage", "wrong shape", "nan"],
)
def test_a_garbled_reply_fails_the_job(policy, garble):
    def disturb(sites, replies):
        sent = replies["site2"]
        replies["site2"] = type(sent)(garble(decode(sent.body, Reply).outcome.body), 1, 1, 0)

    with pytest.raises(BadReply):
        fit(disturbed(policy, disturb), "sick ~ age", family="binomial")


@pytest.mark.parametrize("loses_its_key", [False, True])
def test_a_site_that_restarts_in_mid_job_changes_nothing_but_the_rounds(loses_its_key):
    def restart(sites, replies):
        site = sites.sites["site2"]
        site._models, site._clearances = Recent(), Recent()
        if loses_its_key:
            del site.guard.state

    calm = fit(FRAME, "sick ~ age", family="binomial", policy="default")
    found = fit(disturbed("default", restart), "sick ~ age", family="binomial")
    assert found.masked and found.coefficients == calm.coefficients
    assert found.communication.rounds == calm.communication.rounds + (5 if loses_its_key else 1)
