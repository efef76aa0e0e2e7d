"""The Python client and an analyst's commands, on own files and through real services."""

import json
import re
import signal
import subprocess
import sys
import typing

import httpx2
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import sitefit
from sitefit.admin import Admin
from sitefit.cli import command
from sitefit.cli.groups import app
from sitefit.cluster import PROGRAM, local_cluster
from sitefit.fields import JobFields
from sitefit_coordinator.job import Job
from sitefit_shared.errors import InvalidJob, InvalidSetting, NotFound, PolicyRefusal, Unauthorized
from tests import processes
from tests.fitting import clinic, split

FRAME = clinic()
FORMULA = "sick ~ age + smoke + ward"
TRUTH = smf.logit(FORMULA, FRAME).fit(disp=0)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for site, rows in split(FRAME).items():
        rows.to_csv(folder / f"{site}.csv", index=False)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def cluster(files):
    with local_cluster(files) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def remote(cluster):
    with sitefit.connect(cluster.url, cluster.token) as remote:
        yield remote


def invoke(*arguments, **variables):
    """A command's output, in this process. Its errors are raised."""
    command()
    return CliRunner().invoke(app, [*map(str, arguments)], env=variables, catch_exceptions=False)


def test_a_result_reads_as_statsmodels_does(remote):
    fitted = remote.fit(FORMULA, family="binomial")
    assert fitted.params == pytest.approx(TRUTH.params.to_dict())
    assert fitted.std_errors == pytest.approx(TRUTH.bse.to_dict(), 1e-5)
    assert fitted.p_values == pytest.approx(TRUTH.pvalues.to_dict(), 1e-4)
    for level in (None, 0.8):
        expected = TRUTH.conf_int(1 - (level or 0.95))
        assert_allclose(pd.DataFrame(fitted.conf_int(level)).T.loc[expected.index], expected, 1e-4)
    assert (
        fitted.to_polars()["estimate"].to_list()
        == fitted.to_pandas().estimate.tolist()
        == [*fitted.params.values()]
    )
    assert repr(fitted.summary()) == repr(fitted) and "<td>smoke</td>" in fitted._repr_html_()
    assert remote.result(fitted.id).params == fitted.params
    assert [label.get_text() for label in fitted.plot().axes[0].get_yticklabels()] == [*fitted.params][1:]


@pytest.mark.parametrize(
    "ask",
    [
        lambda sites, fit: sites.describe("age", "ward", by_site=True),
        lambda sites, fit: sites.crosstab("ward", "smoke"),
        lambda sites, fit: sites.dry_run("sick ~ agee"),
        lambda sites, fit: fit.evaluate(where="age > 45", by_site=True),
        lambda sites, fit: fit.heterogeneity(),
        lambda sites, fit: fit.predict(FRAME[:5]),
        lambda sites, fit: fit.vif(),
    ],
)
def test_a_coordinator_and_own_files_answer_alike(remote, files, ask):
    one, other = (
        ask(sites, sites.fit(FORMULA, family="binomial"))
        for sites in (remote, sitefit.local(files, policy="default"))
    )
    assert str(one) == str(other)
    assert one.to_polars().shape == other.to_pandas().shape


def test_the_routes_give_what_the_client_works_out(remote, cluster):
    small, fitted = (remote.fit(formula, family="binomial") for formula in ("sick ~ age", FORMULA))
    rows = FRAME[:3].to_dict("records")
    with processes.Api(f"{cluster.url}/v1/jobs/{fitted.id}", cluster.token) as api:
        for response, finding in [
            (api.post("/predictions", json={"rows": rows}), fitted.predict(FRAME[:3])),
            (api.post("/evaluation"), fitted.evaluate()),
            (api.get("/ratios"), fitted.ratios()),
            (api.get("/wald", params={"terms": ["age", "ward"]}), fitted.wald("age", "ward")),
            (api.get("/likelihood-ratio", params={"against": small.id}), fitted.likelihood_ratio(small)),
            (api.get("/vif"), fitted.vif()),
        ]:
            assert str(type(finding).model_validate(response.raise_for_status().json())) == str(finding)
        unknown = api.post("/predictions", json={"rows": [rows[0] | {"ward": "south"}]})
        assert (unknown.status_code, unknown.json()["code"]) == (422, "invalid_data")


def test_methods_are_compared_through_a_coordinator(remote):
    table = remote.compare("level ~ age", methods=["pooled", "average"]).to_pandas()
    assert table.method.tolist() == ["pooled", "average"]


def test_sites_may_be_paths_or_any_kind_of_frame(files):
    first, second, third = split(FRAME).values()
    mixed = sitefit.fit(FORMULA, [files[0], pl.DataFrame(second.to_dict("list")), third], family="binomial")
    named = sitefit.fit(FORMULA, {"a": first.to_dict("list"), "b": FRAME[200:]}, family="binomial")
    alone = sitefit.fit(FORMULA, FRAME.to_dict("list"), family="binomial", confidence=np.float32(0.5))
    for fitted, names in [(mixed, ["site1", "site2", "site3"]), (named, ["a", "b"]), (alone, ["site1"])]:
        assert fitted.params == pytest.approx(TRUTH.params.to_dict())
        assert [site.name for site in fitted.result.sites] == names
    for data, words in [([], "at least one"), ([files[0], files[0]], "twice"), (["absent.csv"], "no file")]:
        with pytest.raises(InvalidSetting, match=words):
            sitefit.fit(FORMULA, data)


def test_failures_are_raised_as_what_they_are(remote, cluster, files):
    for sites in (remote, sitefit.local(files, policy="default")):
        with pytest.raises(InvalidJob, match="Did you mean 'family'"):
            sites.fit(FORMULA, famliy="binomial")
        with pytest.raises(PolicyRefusal) as refusal:
            sites.fit(f"level ~ I(age == {float(FRAME.age[0])!r})")
        assert refusal.value.site == "site1"
        for job_id in ("nothing", "../sites", ""):
            with pytest.raises(NotFound):
                sites.result(job_id)
    with pytest.raises(Unauthorized), sitefit.connect(cluster.url, "x" * 30) as stranger:
        stranger.fit(FORMULA)


def test_a_job_is_waited_for_through_an_outage_but_a_stranger_is_not_trusted(remote, monkeypatch):
    real, stand_ins = (
        remote._api.http.request,
        [None, httpx2.ConnectError("away"), httpx2.Response(502, text="Bad")],
    )

    def request(*arguments, **options):
        if isinstance(stand_in := stand_ins.pop(0) if stand_ins else None, Exception):
            raise stand_in
        return stand_in or real(*arguments, **options)

    monkeypatch.setattr("sitefit.remote.POLL_SECONDS", 0)
    monkeypatch.setattr(remote._api.http, "request", request)
    assert remote.fit(FORMULA, family="binomial").result.fit["aic"] == pytest.approx(TRUTH.aic)
    assert not stand_ins
    stand_ins.append(httpx2.Response(200, json={"hello": 1}))
    with pytest.raises(InvalidSetting, match="No coordinator answers"):
        remote.fit(FORMULA)


def test_a_report_never_overwrites_an_input(files):
    with pytest.raises(InvalidJob, match="would overwrite"):
        invoke("fit", "level ~ age", "--report", files[0], "--data", *files)


def test_the_typed_fields_are_those_of_a_job():
    assert {"formula", *typing.get_type_hints(JobFields)} == set(Job.model_fields)


def test_importing_the_client_and_asking_for_help_load_nothing_heavy():
    listing = "print(*sys.modules)"
    code = f"import sitefit.cli, sys; sitefit.cli.command(); {listing}; sitefit.connect; {listing}"
    for_help, for_connecting = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert not {"pydantic", "httpx2", "numpy"} & set(for_help.split())
    assert not {"numpy", "polars", "matplotlib", "fastapi", "jinja2"} & set(for_connecting.split())


def test_flags_override_a_job_file_and_lists_take_several_values(files, tmp_path):
    job = {
        "formula": "level ~ age + dose",
        "where": "age > 99",
        "penalty": {"kind": "elastic_net", "l1_ratio": 0.3},
    }
    (tmp_path / "job.json").write_text(json.dumps(job))
    flags = [
        "--job",
        tmp_path / "job.json",
        "--where",
        "age > 40",
        "--strength",
        "0.02",
        "--sites",
        "site1",
        "site3",
    ]
    printed = json.loads(invoke("fit", "--data", *files, *flags, "--json").stdout)
    job |= {"where": "age > 40", "sites": ["site1", "site3"], "penalty": job["penalty"] | {"strength": 0.02}}
    expected = sitefit.fit(data=files, **job).result
    assert printed["coefficients"] == expected.model_dump()["coefficients"]
    assert "quantile" in invoke("fit", "--data", *files, "level ~ age", "--quantile", 0.9).stdout
    assert invoke("fit", "level ~ agee", "--data", *files, "--dry-run").exit_code == 1


def test_a_job_is_used_again_by_its_id(cluster, files, tmp_path):
    access = ["--url", cluster.url, "--token", cluster.token]
    (job_id,) = re.findall(
        r"^Job: (\w+)$", invoke("fit", FORMULA, "--family", "binomial", *access).stdout, re.M
    )
    predictions = pl.read_csv(invoke("predict", job_id, files[0], *access).stdout.encode())
    assert_allclose(predictions["estimate"], TRUTH.predict(FRAME[:200]), 1e-6)
    scores = json.loads(invoke("evaluate", job_id, "--json", *access).stdout)["scores"]
    assert scores[0]["log_loss"] == pytest.approx(-TRUTH.llf / len(FRAME))
    invoke("report", job_id, tmp_path / "table.csv", *access)
    assert dict(pd.read_csv(tmp_path / "table.csv")[["term", "estimate"]].values) == pytest.approx(
        dict(TRUTH.params)
    )


def test_control_characters_in_names_never_reach_the_terminal(tmp_path):
    frame = FRAME.assign(ward=FRAME.ward.replace("west", "w\x1b[2J\u202est"))
    pl.DataFrame(frame.rename(columns={"age": "age\x1b]0;x\x07"}).to_dict("list")).write_parquet(
        path := tmp_path / "a\x9b.parquet"
    )
    outputs = [
        invoke(*arguments, "--data", path).stdout
        for arguments in (
            ["fit", "level ~ ."],
            ["fit", "level ~ .", "--json"],
            ["describe", "--by-site"],
            ["crosstab", "smoke", "ward"],
        )
    ]
    failed = processes.sitefit("fit", "level ~ `age]0;x`", "--data", path)
    assert (failed.returncode, failed.stdout) == (1, "") and "Traceback" not in failed.stderr
    for text in [*outputs, failed.stderr]:
        assert text.replace("\n", "").isprintable()
        assert re.search(r"\\x1b|\\u001b", text)


def test_ctrl_c_cancels_a_job_whose_progress_was_showing(cluster):
    paused = cluster.workers["site2"].process
    arguments = ["fit", "level ~ dose", "--url", cluster.url, "--token", cluster.token, "--progress"]
    paused.send_signal(signal.SIGSTOP)
    try:
        with subprocess.Popen(
            [*PROGRAM, *arguments],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as client:
            assert b"Ctrl-C cancels" in client.stderr.read1()
            client.send_signal(signal.SIGINT)
            (job_id,) = re.findall(r"Job (\w+) was cancelled", client.stderr.read().decode())
    finally:
        paused.send_signal(signal.SIGCONT)
    assert client.returncode == 130
    with processes.Api(cluster.url, cluster.token) as api:
        assert api.job(job_id)["status"] == "cancelled"


def test_a_site_without_the_dataset_is_named_in_every_answer(tmp_path):
    for site, dataset in {"north": "visits", "south": "visits", "west": "other"}.items():
        (tmp_path / site).mkdir()
        FRAME.to_csv(tmp_path / site / f"{dataset}.csv", index=False)
    sites = sitefit.local(sorted(tmp_path.iterdir()))
    for answer in (
        sites.describe(["age", "dose"], dataset="visits"),
        sites.crosstab("sick", "ward", dataset="visits"),
        sites.fit("level ~ age", dataset="visits").evaluate(),
    ):
        assert answer.notes.count("These sites have no dataset 'visits', and take no part: west.") == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"covariance": "HC3"},
            """covariance: It must be 'classical', 'HC0' or 'HC1', or {"cluster": COLUMN}.""",
        ),
        ({"covariance": {}}, "covariance.cluster: Field required."),
        ({"bandwidth": "wide"}, "bandwidth: It must be a number, or 'auto'."),
        ({"inference": "yes"}, "inference: It must be 'debiased', or an object of options."),
    ],
)
def test_a_field_of_several_kinds_says_once_what_it_takes(fields, words):
    with pytest.raises(InvalidJob) as raised:
        sitefit.fit("level ~ age", FRAME, **fields)
    assert raised.value.detail == words


def test_a_quantile_implies_its_family():
    implied = sitefit.fit("level ~ age", FRAME, quantile=0.9)
    assert implied.params == sitefit.fit("level ~ age", FRAME, quantile=0.9, family="quantile").params


def test_a_report_of_a_kind_that_is_not_offered_is_refused(files, tmp_path):
    with pytest.raises(InvalidSetting, match="HTML or CSV"):
        invoke("fit", "level ~ age", "--report", tmp_path / "out.pdf", "--data", *files)
    assert not list(tmp_path.iterdir())


def test_jobs_and_datasets_are_listed(cluster, remote):
    fitted, reach = remote.fit(FORMULA), {"SITEFIT_URL": cluster.url, "SITEFIT_TOKEN": cluster.token}
    assert re.fullmatch(
        rf"{fitted.id}\tsucceeded\t.*\tsick ~ .*\n", invoke("jobs", "--limit", 1, **reach).output
    )
    assert invoke("datasets", **reach).output.count("age") == 3


def test_an_admin_hears_the_coordinators_own_complaint(cluster):
    with pytest.raises(InvalidJob, match=r"^token"):
        Admin(cluster.url, cluster.token).enrol("north", cluster.url, "wrong")


def test_a_report_is_refused_before_the_fit_if_it_would_be_lost_or_become_data(files, tmp_path):
    with pytest.raises(InvalidSetting, match="no folder"):
        invoke("fit", "level ~ age", "--report", tmp_path / "absent" / "out.html", "--data", *files)
    for data in (files[0].parent, f"visits={files[0]}"):
        with pytest.raises(InvalidJob, match="would overwrite"):
            invoke("fit", "level ~ age", "--report", files[0], "--data", data)


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("https_proxy", "gopher://ann:secret@127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InvalidSetting, match="HTTPS_PROXY") as raised:
        sitefit.connect("https://127.0.0.1:1", "token")
    assert "secret" not in raised.value.detail


def test_a_redirect_is_reported_and_not_followed(remote, monkeypatch):
    moved = httpx2.MockTransport(lambda _: httpx2.Response(308, headers={"location": "https://127.0.0.1:1"}))
    monkeypatch.setattr(remote._api.http, "_transport", moved)
    with pytest.raises(InvalidSetting, match="redirects to https"):
        remote.datasets()
