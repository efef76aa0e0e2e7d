"""What a steward sets, approves and reads, and what of it survives a restart."""

import base64
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from sitefit_shared.errors import InvalidData, InvalidSetting, PolicyRefusal, StorageFailure
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.intake import table_from_frame
from sitefit_worker.policy import approvals, audit
from sitefit_worker.policy.settings import PRESETS, load_policy
from sitefit_worker.policy.state import State
from sitefit_worker.site import Site
from tests.fitting import clinic, fit, network, split
from tests.processes import sitefit

FRAME = clinic(180).assign(id=np.arange(180))


def restarted(folder, frames=FRAME, policy=PRESETS["default"]):
    """Sites that keep their state under `folder`."""
    frames = frames if isinstance(frames, dict) else {"site1": frames}
    sites = network(frames, "default")
    for name, frame in frames.items():
        catalogue = Catalogue.from_tables({"data": table_from_frame(frame)})
        own = policy[name] if isinstance(policy, dict) else policy
        sites.sites[name] = Site(name, catalogue, own, folder / name)
    sites.network = type(sites.network)({name: site.handle for name, site in sites.sites.items()})
    return sites


def policy_file(folder, text):
    (path := folder / "policy.toml").write_text(text)
    return load_policy(str(path))


def test_released_row_sets_survive_a_restart_and_a_new_order(tmp_path):
    fit(restarted(tmp_path), "level ~ 1", where="id < 90")
    sites = restarted(tmp_path, FRAME.sample(frac=1, random_state=0))
    assert fit(sites, "level ~ age", where="id <= 89").n == 90
    with pytest.raises(PolicyRefusal, match="'difference'"):
        fit(sites, "level ~ 1", where="id < 91")


def test_new_rows_join_three_at_a_time(tmp_path):
    counts = [
        fit(restarted(tmp_path, FRAME[:rows]), "level ~ age").n for rows in (100, 101, 102, 103, 104, 150)
    ]
    assert counts == [100, 100, 100, 103, 103, 150]


@pytest.mark.parametrize("changed", [FRAME.drop(7), FRAME.assign(age=FRAME.age.mask(FRAME.id == 7, 55))])
def test_a_removed_or_corrected_row_needs_the_steward_s_say(tmp_path, changed):
    fit(restarted(tmp_path), "level ~ age")
    fit(restarted(tmp_path), "level ~ age", where="id < 90")
    sites = restarted(tmp_path, changed)
    with pytest.raises(PolicyRefusal, match="removed or corrected"):
        fit(sites, "level ~ age")
    assert sitefit("worker", "approve", "--removed-rows", f"--state={tmp_path / 'site1'}").returncode == 0
    assert [fit(sites, "level ~ age", where=where).n for where in (None, "id < 90")] == [179, 89]
    with pytest.raises(PolicyRefusal, match="single out"):
        fit(sites, "level ~ age", where="id < 91")


def test_a_steward_s_slips_are_refused(tmp_path):
    restarted(tmp_path)
    assert "No worker has started" in sitefit("worker", "key", f"--state={tmp_path / 'typo'}").stderr
    waiver = ["--column=wrad", "--rule=small_cells", f"--state={tmp_path / 'site1'}"]
    assert "Did you mean 'ward'" in sitefit("worker", "approve", *waiver).stderr
    with pytest.raises(InvalidSetting, match="offers none"):
        restarted(tmp_path, policy=policy_file(tmp_path, "[columns]\nvisits = ['age']"))


def test_under_review_only_approved_models_run_and_the_rules_still_hold(tmp_path):
    sites = restarted(tmp_path, policy=PRESETS["review"])
    for formula in ("level ~ age", "level ~ I(id == 3)"):
        with pytest.raises(PolicyRefusal, match="'review'"):
            fit(sites, formula)
    with closing(State(tmp_path / "site1")) as state:
        waiting = approvals.models(state)
        # Approving twice must not lift the rules.
        for model in waiting * 2:
            approvals.approve(state, model.id)
        sites = restarted(tmp_path, policy=PRESETS["review"])
        assert fit(sites, "level~age", confidence=0.9).n == 180
        with pytest.raises(PolicyRefusal, match="'small_cells'"):
            fit(sites, "level ~ I(id == 3)")
        with pytest.raises(PolicyRefusal, match="'review'"):
            fit(sites, "level ~ age", where="id > 50")
        approvals.approve(state, waiting[0].id, withdraw=True)
        with pytest.raises(PolicyRefusal, match="'review'"):
            fit(sites, "level ~ age")


@pytest.mark.parametrize(
    ("rule", "values", "still_refused"),
    [
        (
            "small_cells",
            np.where(FRAME.id < 2, "rare", FRAME.ward),
            "level ~ I(odd == 'east' & id < 9 & id > 7)",
        ),
        ("dominance", FRAME.dose.mask(FRAME.id == 7, 1e6), "level ~ odd + I(1 / (id - 17.0001))"),
        ("difference", FRAME.dose.mask(FRAME.id == 7), "level ~ odd + other"),
    ],
)
def test_a_waiver_lifts_one_rule_for_one_column(tmp_path, rule, values, still_refused):
    frame = FRAME.assign(odd=values, other=FRAME.age.mask(FRAME.id == 9))
    sites = restarted(tmp_path, frame)
    fit(sites, "level ~ age")
    with pytest.raises(PolicyRefusal, match=f"'{rule}'"):
        fit(sites, "level ~ age + odd")
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert f"(rule {rule})" in next(
        line
        for line in sitefit("worker", "check", tmp_path / "data.csv").stdout.splitlines()
        if "    'odd'" in line
    )
    assert (
        sitefit(
            "worker", "approve", "--column=ODD", f"--rule={rule}", f"--state={tmp_path / 'site1'}"
        ).returncode
        == 0
    )
    assert fit(restarted(tmp_path, frame), "level ~ age + odd").converged
    with pytest.raises(PolicyRefusal):
        fit(sites, still_refused)


@pytest.mark.parametrize(
    ("rule", "formula", "fields"),
    [
        ("columns", "level ~ (age + dose + cost + trials + share)^3", {}),
        ("columns", "level ~ (age + dose + cost + trials + share)^3", {"method": "average"}),
        ("effective_rows", "level ~ age", {"family": "quantile", "bandwidth": 1e-7}),
        ("effective_rows", "burst ~ place", {"family": "poisson"}),
    ],
)
def test_approval_lifts_a_refusal_that_a_solver_came_to(rule, formula, fields):
    place = FRAME.id % 60
    sites = network(FRAME.assign(place=place, burst=np.round(np.exp(1.2 * place - 64))), "default")
    with pytest.raises(PolicyRefusal, match=f"'{rule}'.*worker approve") as refusal:
        fit(sites, formula, **fields)
    model = refusal.value.detail.split("approve ")[1].split("`")[0]
    for site in sites.sites.values():
        assert approvals.find(site.guard.state, model).refused_by == rule
        assert list(audit.verified(site.guard.state))[-1].outcome == "refused"
        approvals.approve(site.guard.state, model)
    assert fit(sites, formula, **fields).converged


def test_a_policy_file_sets_thresholds_columns_and_operations(tmp_path):
    text = 'operations = ["moments"]\n[rules]\nrows = 100\n[columns]\ndata = ["LEVEL", "age", "sick"]\n'
    sites = restarted(tmp_path, policy=policy_file(tmp_path, text))
    assert [row.term for row in fit(sites, "level ~ .").coefficients] == ["Intercept", "age", "sick"]
    with pytest.raises(InvalidData, match="no column 'dosee'") as hidden:
        fit(sites, "level ~ dosee")
    assert "'dose'" not in hidden.value.detail
    with pytest.raises(PolicyRefusal, match="'rows'"):
        fit(sites, "level ~ 1", where="age > 55")
    with pytest.raises(PolicyRefusal, match="'derivatives' is not on offer"):
        fit(sites, "sick ~ age", family="binomial")


@pytest.mark.parametrize(
    "text", ["[rules]\nrow = 3", "[rules]\nrows = 0", "rules = ", '[masking]\npeers = ["a", "b"]']
)
def test_a_mistaken_policy_file_stops_the_worker(tmp_path, text):
    with pytest.raises(InvalidSetting, match="is not valid"):
        policy_file(tmp_path, text)


def test_an_analyst_has_a_daily_limit_on_refusals(tmp_path):
    sites = restarted(tmp_path, policy=policy_file(tmp_path, "refusals_a_day = 2"))
    with pytest.raises(PolicyRefusal, match="'small_cells'"):
        fit(sites, "level ~ I(id == 3)")
    # Errors like this one would otherwise let an analyst home in on a column's minimum.
    with pytest.raises(InvalidData, match="not a number"):
        fit(sites, "level ~ sqrt(age - 40)")
    with pytest.raises(PolicyRefusal, match="daily limit"):
        fit(sites, "level ~ age")


def test_a_site_that_pins_its_peers_releases_only_sums_masked_with_them(tmp_path):
    restarted(tmp_path, frames := split(FRAME, 4))
    keys = [
        sitefit("worker", "key", f"--state={tmp_path / name}").stdout.strip() for name in ("site2", "site3")
    ]
    assert len(base64.b64decode(keys[0])) == 32
    pinned = policy_file(tmp_path, f"[masking]\npeers = {keys}")
    sites = restarted(tmp_path, frames, dict.fromkeys(frames, PRESETS["default"]) | {"site1": pinned})
    peers = ["site1", "site2", "site3"]
    assert fit(sites, "level ~ age", sites=peers).masked
    for fields in ({}, {"sites": ["site1"]}, {"sites": ["site1", "site2", "site4"]}):
        with pytest.raises(PolicyRefusal, match="only masked sums"):
            fit(sites, "level ~ age", **fields)
    with pytest.raises(PolicyRefusal, match="only masked sums"):
        fit(sites, "level ~ age + _site", sites=peers)


@pytest.mark.parametrize(
    "damage", ["UPDATE audit SET detail = '' WHERE number = 2", "DELETE FROM audit WHERE number = 1"]
)
def test_an_altered_audit_log_fails_to_verify(tmp_path, damage):
    fit(restarted(tmp_path), "sick ~ age", family="binomial")
    with closing(State(tmp_path / "site1")) as state:
        assert [entry.operation for entry in audit.verified(state)][:3] == [
            "survey",
            "moments",
            "derivatives",
        ]
        with closing(sqlite3.connect(tmp_path / "site1" / "site.db", autocommit=True)) as connection:
            connection.execute(damage)
        with pytest.raises(StorageFailure, match="entry 2"):
            list(audit.verified(state))


def test_a_log_that_was_cut_short_lacks_the_hash_noted_earlier(tmp_path):
    fit(restarted(tmp_path), "level ~ age")
    command = ["worker", "audit", "--quiet", f"--state={tmp_path / 'site1'}"]
    noted = sitefit(*command).stdout.split()[-1]
    with closing(sqlite3.connect(tmp_path / "site1" / "site.db", autocommit=True)) as connection:
        connection.execute("DELETE FROM audit WHERE hash = ?", (noted,))
    assert "cut short" in sitefit(*command, f"--expect={noted}").stderr


def test_nothing_is_released_that_cannot_be_logged(tmp_path):
    sites = restarted(tmp_path)
    fit(sites, "level ~ age")
    with sites.sites["site1"].guard.state.connected() as connection:
        connection.execute("PRAGMA query_only = ON")
    with pytest.raises(StorageFailure, match="site1"):
        fit(sites, "level ~ age")


@pytest.mark.parametrize("terms", [".", "x0 + x1 + C(group)", "I(x0 + 1e7) + x1"])
def test_leverage_is_found_in_wide_coded_and_ill_conditioned_designs(terms):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1800, 520))).add_prefix("x").assign(group=np.arange(1800) % 30)
    frame = frame.assign(y=random.normal(size=1800), x1=frame.x0 + 1e-3 * frame.x1)
    assert fit({"site": frame}, f"y ~ {terms}", policy="default").converged
    frame.loc[900, "x1"] += 1
    with pytest.raises(PolicyRefusal, match="leverage"):
        fit({"site": frame}, f"y ~ {terms}", policy="default")
