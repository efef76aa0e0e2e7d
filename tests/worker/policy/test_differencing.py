"""Sequences of ordinary jobs that would show one row's value, and sequences that must keep working."""

import numpy as np
import pandas as pd
import pytest

from sitefit_shared.errors import PolicyRefusal
from sitefit_shared.model.design import Design, Numeric
from sitefit_shared.model.expression import call
from sitefit_shared.wire.messages import Context, Selection
from sitefit_shared.wire.sums import Part
from tests.fitting import clinic, column, fit, network

ID = np.arange(240)
FRAME = clinic(240).assign(
    id=ID,
    band=np.array(["a", "b", "c", "d"])[ID // 60],
    room=[f"r{number}" for number in ID // 10],
    early=1.0 * (ID < 100),
    nearly=1.0 * (ID < 101),
    side=ID % 2,
    whole=np.where(ID == 17, 3.5, ID % 9),
    gappy=np.where(ID % 59 == 7, np.nan, ID % 7),
)


def run(sites, job):
    formula, _, where = job.partition(" if ")
    return fit(sites, formula, where=where or None)


def cubic(*knots):
    return f"level ~ bs(id, knots = c{knots}, Boundary.knots = c(0, 239))"


def test_a_level_less_a_filter_is_one_row_s_value():
    sites = network({"site": FRAME})
    whole, most = (
        column(run(sites, f"level ~ band{where}")).Intercept for where in ("", " if id %% 60 < 59")
    )
    assert 60 * whole - 59 * most == pytest.approx(FRAME.level[59])


def test_three_kinks_are_one_row_s_value():
    sites = network({"site": FRAME})
    slopes = [run(sites, f"level ~ 0 + pmin(id, {at})").coefficients[0].estimate for at in (17, 18, 19)]
    sums = slopes * np.array([np.square(np.minimum(ID, at)).sum() for at in (17, 18, 19)])
    assert sums @ [-1, 2, -1] == pytest.approx(FRAME.level[18])


@pytest.mark.parametrize(
    "jobs",
    [
        ["level ~ band", "level ~ 1 if id < 61"],
        ["level ~ band", "level ~ 1 if id < 119"],
        ["level ~ band", "level ~ I(id > 58)"],
        ["level ~ room", "level ~ 1 if id < 71"],
        ["level ~ early", "level ~ 1 if id > 100"],
        ["early ~ level", "level ~ 1 if id > 100"],
        ["level ~ age:early", "level ~ age if id > 100"],
        ["level ~ early", "level ~ nearly"],
        ["level ~ band", "level ~ BAND if id > 20 & id < 179"],
        ["level ~ room", "level ~ room if id > 20"],
        ["level ~ room", "level ~ room if _site != 'site' | id > 20"],
        ["level ~ band", "level ~ 1 if _site == 'site' & id < 61"],
        ["level ~ band * side", "level ~ band * side if id > 3"],
        ["level ~ side * I(id > 100)", "level ~ side * I(id > 104)"],
        ["level ~ side", "level ~ side if id < 100", "level ~ side if id > 103"],
        ["level ~ id", "level ~ pmin(id, 238)"],
        ["level ~ pmin(id, 17)", "level ~ pmax(id, 18)"],
        ["level ~ abs(id - 50)", "level ~ pmax(51 - id, 0)"],
        ["level ~ ifelse(id > 50, id, 0)", "level ~ ifelse(id > 51, id, 0)"],
        ["level ~ bs(id, knots = 50, degree = 1)", "level ~ bs(id, knots = 51, degree = 1)"],
        [cubic(100.2, 100.6), cubic(100.8, 101.2), cubic(50, 101.6)],
        ["level ~ floor(id / 80)", "level ~ I(id %/% 79.4)"],
        ["level ~ I(id %% 100)", "level ~ I((id + 1) %% 100)"],
        ["level ~ whole", "level ~ floor(whole)"],
        ["level ~ C(floor(id / 20))", "level ~ C(floor(id / 20.05))"],
        ["level ~ C(floor(id / 60))", "level ~ 1 if id < 121"],
    ],
    ids=" / ".join,
)
def test_jobs_that_would_show_a_row_are_refused_in_either_order(jobs):
    for order in (jobs, jobs[::-1]):
        sites = network({"site": FRAME}, "default")
        with pytest.raises(PolicyRefusal, match="'difference'"):
            for job in order:
                run(sites, job)


def test_weights_of_zero_and_one_are_a_filter():
    sites = network({"site": FRAME.assign(kept=1.0 * (ID > 20), share=(ID > 30) * FRAME.trials)}, "default")
    run(sites, "level ~ room")
    with pytest.raises(PolicyRefusal, match="levels of room"):
        fit(sites, "level ~ room", weights="kept")
    assert fit(sites, "level ~ age", weights="share").n == 209


def three_sites(lone):
    """Under `WITHOUT_FEW`, the first site loses one row of band a, and each other site `lone` of them."""
    frames = {name: FRAME.assign(out=1.0 * ((lone > ID) | (ID >= 200))) for name in "BC"}
    frames["C"] = frames["C"].assign(band=FRAME.band.str.upper()).rename(columns=str.title).iloc[::-1]
    return {"A": FRAME.assign(out=1.0 * ((ID == 5) | (ID >= 200))), **frames}


WITHOUT_FEW = "level ~ band + age if out == 0"


def test_a_row_that_other_sites_hide_in_the_total_does_not_stop_a_masked_subgroup():
    sites = network(frames := three_sites(lone=1), "default")
    run(sites, "level ~ band + age")
    result, truth = run(sites, WITHOUT_FEW), run(network(frames), WITHOUT_FEW)
    np.testing.assert_allclose(column(result), column(truth), rtol=1e-10)
    assert result.masked
    assert run(sites, "level ~ band + age").communication.rounds == 2
    # Where the site's own sums would show, its row still would.
    for fields in ({"sites": ["A"]}, {"method": "median"}):
        with pytest.raises(PolicyRefusal, match=r"Site A.*'difference'"):
            fit(sites, "level ~ band + age", where="out == 0", **fields)
    with pytest.raises(PolicyRefusal, match=r"Site A.*'difference'"):
        fit(sites, "level ~ band + age + _site", where="out == 0")


def test_a_census_does_not_clear_a_site_that_would_be_a_fold_by_itself():
    sites, lasso = network(three_sites(lone=1), "default"), {"kind": "lasso", "strength": "cv"}
    run(sites, formula := "level ~ C(floor(id / 16))")
    assert fit(sites, formula, where="out == 0").masked
    with pytest.raises(PolicyRefusal, match=r"Site A.*'difference'.*approve"):
        fit(sites, formula, where="out == 0", penalty=lasso)


def test_a_row_that_is_alone_in_the_total_stops_a_masked_subgroup():
    sites = network(three_sites(lone=0), "default")
    run(sites, "level ~ band + age")
    for _ in range(2):
        with pytest.raises(PolicyRefusal, match=r"Site A.*'difference'.*levels of band.*approve"):
            run(sites, WITHOUT_FEW)


def test_ordinary_analyses_of_one_dataset_all_run():
    sites = network({"site": FRAME.assign(age=FRAME.age.round())}, "default")
    for job in [
        "level ~ age + smoke + ward + band",
        "level ~ age + smoke + ward + band + gappy",
        "level ~ room + age",
        "level ~ room + age + gappy",
        "level ~ ward * smoke",
        "sick ~ age + ward",
        *(f"level ~ age + smoke if ward == '{ward}'" for ward in ("east", "north", "west")),
        *(f"level ~ age + ward + smoke if {where}" for where in ("age < 50", "age >= 50", "dose > 2")),
        *(f"age ~ {kind}(level, {df})" for kind in ("ns", "bs") for df in (3, 4, 5, 6)),
        *(f"level ~ ward + I(age > {at})" for at in (40, 45, 55)),
        *(f"level ~ pmax(id - {at}, 0) + pmax({at} - id, 0)" for at in (30, 90, 150)),
        "level ~ floor(age / 10)",
        "level ~ floor(age / 5)",
        "level ~ floor(dose) + abs(dose - 2)",
    ]:
        assert run(sites, job).converged, job


def test_a_wide_penalised_model_is_checked_for_leverage():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 100))).add_prefix("x")
    frame, terms = pd.concat([FRAME, noise], axis=1), " + ".join(noise)
    lasso = {"policy": "default", "penalty": {"kind": "lasso", "strength": 0.3}}
    assert fit({"site": frame}, f"level ~ {terms} + early + ns(id, 4)", **lasso).converged
    for more in ("early + nearly", "bs(dose, 6)"):
        with pytest.raises(PolicyRefusal, match="leverage"):
            fit({"site": frame}, f"level ~ {terms} + {more}", **lasso)


@pytest.mark.parametrize(("rows", "apart", "splits"), [(240, 3, False), (240, 120, True), (12_000, 3, False)])
def test_a_site_joins_one_fold_whole_if_a_fold_would_isolate_a_row(rows, apart, splits):
    site = network({"site": clinic(rows).assign(id=np.arange(rows))}, "default").sites["site"]
    vars(site.guard.state)["dealing_secret"] = b"fixed"
    steps = [Numeric(f"below {at}", call("<", "id", at)) for at in (rows / 4, rows / 4 + apart)]
    selection = Selection("data", "", required=("level", "id"))
    snapshots = {"site": site.survey(selection, "job", "analyst", None, False).snapshot}
    model = site.prepare(
        Context("job", selection, Design.additive(*steps, outcome="level"), None, snapshots), ""
    )
    fold, _ = model.chosen(Part("fold", 5, 0, 3))
    assert (fold is not None) == splits


def test_a_large_subgroup_is_checked_on_its_own_rows():
    random, inside = np.random.default_rng(0), np.arange(80_000) % 2
    x, y = random.normal(size=(2, 80_000))
    tied, faint = np.where(inside, 0.5, x), np.where(inside, 1e-9 * x, x)
    tied[3] = faint[3] = 1
    frame = pd.DataFrame({"y": y, "x": x, "tied": tied, "faint": faint, "inside": inside})
    sites = network({"site": frame}, "default")
    assert run(sites, "y ~ x if inside == 1").n == 40_000
    for name, words in (("tied", "tied sets too few"), ("faint", "faint is dominated")):
        with pytest.raises(PolicyRefusal, match=words):
            run(sites, f"y ~ x + {name} if inside == 1")
