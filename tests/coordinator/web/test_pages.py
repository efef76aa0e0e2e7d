"""The pages, in a real browser and over plain HTTP, on sites whose names for things are hostile."""

import csv
import re
import shutil
import signal

import httpx2
import pytest
import statsmodels.formula.api as smf
from fastapi.routing import iter_route_contexts
from playwright.sync_api import expect, sync_playwright

from sitefit.cluster import local_cluster
from sitefit_coordinator.web import router
from sitefit_coordinator.web.forms import form_of, job_of, names_in
from tests.fitting import clinic, split
from tests.processes import Api, sitefit

SCRIPT, SUM, MATH = "<script>alert(1)</script>", "=1+1", r"$\nonsense{$ --> ]]>"
FRAME = clinic()
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PUBLIC = {"/sign-in", "/static/{name}"}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    frame = FRAME.assign(ward=FRAME.ward.replace({"east": "0 east", "north": SCRIPT, "west": "w" + MATH}))
    for site, rows in split(frame.rename(columns={"age": SUM, "dose": SCRIPT})).items():
        rows.to_csv(folder / f"{site}.csv", index=False)
    with local_cluster(sorted(folder.iterdir())) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, cluster):
    """Signed in. Any dialog, script error, breach of the content policy or outside request fails the test."""
    faults = []
    with browser.new_context(base_url=cluster.url) as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on(
            "request",
            lambda sent: sent.url.startswith((cluster.url, "data:", "file:")) or faults.append(sent.url),
        )
        page.goto("/jobs")
        page.get_by_label("Token").fill(cluster.token)
        press(page, "Sign in")
        expect(page.get_by_role("heading", name="Sites", exact=True)).to_be_visible()
        yield page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def shows(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def pictures_load(page, count):
    expect(page.locator("main img")).to_have_count(count)
    page.evaluate("Promise.all([...document.images].map(image => image.decode()))")


def download(page, name, folder):
    with page.expect_download() as started:
        page.get_by_role("link", name=name, exact=True).click()
    started.value.save_as(path := folder / started.value.suggested_filename)
    return path


def test_from_signing_in_to_a_report_every_name_stays_text(page, tmp_path):
    expect(page.get_by_text("up", exact=True)).to_have_count(3)
    shows(page, SCRIPT)
    page.get_by_role("link", name="Explore").click()
    page.get_by_label("Columns of your model").fill(f"{SUM}, ward")
    press(page, "Summarise")
    shows(page, f"{FRAME.age.mean():.2f}")
    shows(page, SCRIPT)
    for label, text in {"Down": "sick", "Across": "smoke", "Complete on": "ward, absent"}.items():
        page.get_by_label(label).fill(text)
    press(page, "Count")
    shows(page, "no column 'absent'")
    page.get_by_label("Complete on").fill("ward")
    press(page, "Count")
    expect(page.get_by_role("row", name="Total").last).to_contain_text(str(len(FRAME)))

    page.get_by_role("link", name="New job").click()
    page.get_by_label("Formula").fill(f"sick ~ `{SUM}` + `{SCRIPT}` + ward")
    page.locator("[name=family]").select_option("binomial")
    press(page, "Dry run")
    shows(page, "Ready to fit")
    press(page, "Fit")
    slope = smf.logit("sick ~ age + dose + ward", FRAME).fit(disp=0).params["age"]
    expect(page.get_by_role("row", name=SUM).first).to_contain_text(f"{slope:.5f}")
    shows(page, f"ward[T.{SCRIPT}]")
    pictures_load(page, 3)
    press(page, "Evaluate")
    shows(page, "AUC")
    press(page, "Compare sites")
    shows(page, f"By site: {SCRIPT}")
    pictures_load(page, 3 + 5)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not page.evaluate("document.cookie")

    with download(page, "CSV", tmp_path).open() as file:
        assert [row["term"] for row in csv.DictReader(file)][:3] == ["Intercept", f"'{SUM}", SCRIPT]
    report = download(page, "Report", tmp_path)
    assert not re.search(r"<script|(src|href)=\"(?!data:)", report.read_text())
    page.goto(report.as_uri())
    shows(page, f"ward[T.w{MATH}]")
    pictures_load(page, 3)


def test_a_mistake_is_explained_and_mended_without_typing_again(page):
    page.goto("/new")
    page.get_by_label("Formula").fill("level ~ smoke + trails")
    page.locator("summary").click()
    page.get_by_label("Strength").fill("bic")
    press(page, "Fit")
    shows(page, "A strength belongs to a penalty")
    page.locator("[name=penalty]").select_option("lasso")
    press(page, "Fit")
    shows(page, "Did you mean 'trials'?")
    page.get_by_role("link", name="Edit and fit again").click()
    page.get_by_label("Formula").fill("level ~ smoke + trials")
    press(page, "Fit")
    expect(page.get_by_role("img", name="Penalty path")).to_be_visible()
    press(page, "Sign out")
    page.goto("/jobs")
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize("cancel", [True, False])
def test_a_running_job_is_followed_to_its_end(page, cluster, cancel):
    paused = cluster.workers["site1"].process
    paused.send_signal(signal.SIGSTOP)
    try:
        with Api(cluster.url, cluster.token) as api:
            page.goto(f"/jobs/{api.submit({'formula': 'level ~ smoke'})}")
        with page.expect_response(lambda response: "hx-request" in response.request.headers):
            shows(page, "running")
        expect(page.locator("#progress")).to_have_count(1)
        if cancel:
            press(page, "Cancel")
            shows(page, "cancelled")
    finally:
        paused.send_signal(signal.SIGCONT)
    shows(page, "Edit and fit again" if cancel else "R-squared")


class Visit(httpx2.Client):
    def __init__(self, cluster, token=None):
        cookies = {"sitefit": token} if token else {}
        super().__init__(base_url=cluster.url, cookies=cookies, trust_env=False, timeout=60)

    def proof(self):
        return re.search(r'name="proof" value="(\w+)"', self.get("/new").text)[1]


def pages(job_id):
    for route in iter_route_contexts(router.routes):
        if route.path not in PUBLIC:
            path = route.path.format(job_id=job_id, name="coefficients")
            yield from ((method, path) for method in route.methods)


def test_every_page_needs_a_live_token_and_shows_only_its_holders_jobs(cluster):
    state = f"--state={cluster.state / 'coordinator'}"
    analyst = sitefit("token", "issue", "bo", state).stdout.strip()
    with Api(cluster.url, cluster.token) as api:
        table, code = list(pages(api.run({"formula": "level ~ smoke"})["id"])), api.enrol("dialler")
        with Visit(cluster, code) as site:
            assert {site.request(method, path).status_code for method, path in table} == {403}
            assert site.post("/sign-in", data={"token": code}).status_code == 401
        api.delete("/v1/sites/dialler")
    assert len(table) >= 17
    with Visit(cluster, analyst) as other:
        form = {"proof": other.proof()}
        assert {
            other.request(method, path, data=form).status_code for method, path in table if "/jobs/" in path
        } == {404}
        assert other.get("/v1/jobs").status_code == 401
    sitefit("token", "revoke", "bo", state).check_returncode()
    for token in (None, "x" * 40, analyst):
        with Visit(cluster, token) as stranger:
            assert {stranger.request(method, path).headers["location"] for method, path in table} == {
                "/sign-in"
            }


def test_a_forged_form_is_refused(cluster):
    with Visit(cluster) as visit:
        signed = visit.post("/sign-in", data={"token": cluster.token})
        assert {"httponly", "samesite=strict"} <= set(signed.headers["set-cookie"].lower().split("; "))
        assert "default-src 'none'" in signed.headers["content-security-policy"]
        form = {"proof": visit.proof(), "formula": "level ~ smoke", "token": cluster.token, "key": "k"}
        posts = [path for method, path in pages("0" * 32) if method == "POST"]
        assert {visit.post(path, data=form | {"proof": "é"}).status_code for path in posts} == {403}
        for headers in (
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "null"},
            {"Origin": "http://other.invalid"},
        ):
            assert {
                visit.post(path, data=form, headers=headers).status_code for path in [*posts, "/sign-in"]
            } == {403}
        first, second = (visit.post("/new", data=form, headers={"Origin": cluster.url}) for _ in range(2))
        assert first.headers["location"] == second.headers["location"]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"formula": "~"},
        {"more": "[" * 5000},
        {"more": "[]"},
        {"quantile": "nan"},
        {"where": "(", "columns": ",(`"},
        {"rows": "\0", "columns": "1"},
    ],
)
def test_a_bad_form_gets_an_explanation(cluster, fields):
    with Visit(cluster, cluster.token) as visit:
        form = {"proof": visit.proof(), **fields}
        for path in ("/new", "/explore/cross-table"):
            answer = visit.post(path, data=form)
            assert (answer.status_code, 'role="alert"' in answer.text) == (422, True)
        assert visit.post("/new", content=b"\xff=\xfe").status_code == 422
        assert visit.get("/static/..%2Fvisits.py").status_code == 404


def test_a_form_carries_a_job_there_and_back():
    job = job_of(
        {
            "formula": "y ~ x",
            "family": "quantile",
            "quantile": "0.9",
            "penalty": "scad",
            "strength": "0.1",
            "method": "pooled",
        }
    )
    assert job_of(form_of(job.model_dump(mode="json", exclude_unset=True))) == job
    assert names_in('a b, log(x, 2) ,`c, d`, g == "e, f",') == ["a b", "log(x, 2)", "`c, d`", 'g == "e, f"']
