"""The job routes and the runner, around fits that the tests write."""

import asyncio
import csv
import io
import json
import threading

import pytest

from sitefit_coordinator import runner
from sitefit_coordinator.ledger import Exchange, Round
from sitefit_coordinator.result import Coefficient, Covariance
from sitefit_service.tokens import Role
from sitefit_shared.errors import PolicyRefusal
from tests.coordinator.serving.inprocess import blank_fit, soon
from tests.processes import Lab, needs_redis

pytestmark = pytest.mark.anyio
JOB = {"formula": "y ~ x"}


def round_number(number):
    part = Exchange(site="a", bytes_up=10, bytes_down=number, seconds=0.5)
    return Round(number=number, operation="probe", masked=False, seconds=0.5, sites=[part])


class PausingFit:
    """Pins its data, makes a round, idles until `go` or a cancellation, and makes another."""

    def __init__(self):
        self.runs, self.stopped, self.go = [], [], threading.Event()

    def __call__(self, record, run, earlier):
        run.on_pinned({"a": "snapshot"})
        run.on_round(round_number(1))
        self.runs.append(run)
        try:
            while not self.go.wait(0.005):
                run.network.exchange({})
        finally:
            self.stopped.append(run)
        run.on_round(round_number(2))
        return blank_fit()


async def submit(api, job=JOB, wait=0, **options):
    return (await api.post(f"/v1/jobs?wait={wait}", json=job, **options)).raise_for_status().json()


async def ended(api, job):
    return (await api.get(f"/v1/jobs/{job['id']}?wait=30")).json()


async def test_a_job_is_accepted_and_then_has_its_result_and_ledger(rig):
    _, served = await rig.coordinator(fit := PausingFit())
    accepted = await served.api.post("/v1/jobs?wait=0.05", json=JOB)
    place = accepted.headers["location"]
    assert (accepted.status_code, accepted.json()["request"]) == (202, JOB)
    assert (await served.api.get(f"{place}/result")).json()["code"] == "conflict"
    fit.go.set()
    job = await ended(served.api, accepted.json())
    assert (job["status"], job["fingerprints"]) == ("succeeded", {"a": "snapshot"})
    assert (await served.api.get(f"{place}/result")).json() == job["result"]
    cost = (await served.api.get(f"{place}/communication")).json()
    assert (cost["rounds"], cost["bytes_up"], cost["bytes_down"]) == (2, 20, 3)
    assert cost["ledger"] == [round_number(1).model_dump(), round_number(2).model_dump()]
    assert (await served.api.post("/v1/jobs?wait=30", json=JOB)).status_code == 200
    assert 'sitefit_jobs_total{code="",status="succeeded"} 2' in (await served.api.get("/metrics")).text


@pytest.mark.parametrize(
    ("error", "code", "site"),
    [
        (PolicyRefusal("Too few rows.").at("a"), "policy_refusal", "a"),
        (KeyError("Ada"), "internal_error", None),
    ],
)
async def test_a_failed_job_gives_its_reason_and_never_a_stray_exceptions_words(rig, error, code, site):
    def fit(record, run, earlier):
        raise error

    _, served = await rig.coordinator(fit)
    job = await submit(served.api, wait=30)
    assert (job["status"], job["error"]["code"], job["error"]["site"]) == ("failed", code, site)
    assert "Ada" not in json.dumps(job)
    assert job["error"]["detail"] in (await served.api.get(f"/v1/jobs/{job['id']}/result")).json()["detail"]


async def test_a_mistyped_field_is_refused_with_the_nearest_name(rig):
    _, served = await rig.coordinator()
    for job, nearest in (({"famly": "binomial"}, "'family'"), ({"family": "binomal"}, "'binomial'")):
        response = await served.api.post("/v1/jobs", json=JOB | job)
        assert (response.status_code, response.json()["code"]) == (422, "invalid_job")
        assert nearest in response.json()["detail"]
    assert (await served.api.get("/v1/jobs")).json() == {"jobs": [], "next": None}


async def test_the_csv_holds_exact_numbers_and_no_formula_for_a_spreadsheet(rig):
    terms = ["Intercept", '=HYPERLINK("x")', "@a", " +1", "-2", "\tb", 'g[T.a,"b"\nc]']
    rows = [Coefficient(term=term, estimate=-1 / 3) for term in terms]
    result = blank_fit().result.model_copy(update={"coefficients": rows})
    covariance = Covariance(terms=["x"], matrix=[[0.1]])
    fitted = blank_fit().model_copy(update={"result": result, "covariance": covariance})
    _, served = await rig.coordinator(lambda *_: fitted)
    place = f"/v1/jobs/{(await submit(served.api, wait=30))['id']}"
    text = (await served.api.get(f"{place}/result?format=csv")).text
    assert (await served.api.get(f"{place}/result", headers={"Accept": "text/csv"})).text == text
    table = list(csv.DictReader(io.StringIO(text)))
    assert [row["term"] for row in table] == [terms[0], *(f"'{term}" for term in terms[1:-1]), terms[-1]]
    assert (float(table[0]["estimate"]), table[0]["std_error"]) == (-1 / 3, "")
    assert (await served.api.get(f"{place}/covariance")).json() == covariance.model_dump()
    assert (await served.api.get(f"{place}/path")).status_code == 404


async def test_events_tell_of_each_round_as_it_happens_and_close_with_the_job(rig):
    _, served = await rig.coordinator(fit := PausingFit())
    job, events = await submit(served.api), []
    async with served.api.stream("GET", f"/v1/jobs/{job['id']}/events") as stream:
        async for line in stream.aiter_lines():
            if line.startswith("data: "):
                data = json.loads(line.removeprefix("data: "))
                events.append(data.get("number") or data["status"])
                if events[-1] == 1:
                    fit.go.set()
    assert [event for event in events if event not in ("queued", "running")] == [1, 2, "succeeded"]
    assert (await served.api.get("/v1/jobs/unknown/events")).status_code == 404


async def test_jobs_run_side_by_side_and_queue_up_to_the_limit(rig):
    _, served = await rig.coordinator(fit := PausingFit(), concurrent_jobs=2, max_queued=4)
    jobs = [await submit(served.api) for _ in range(4)]
    refused = await served.api.post("/v1/jobs", json=JOB)
    assert (refused.status_code, refused.json()["code"]) == (429, "too_many_requests")
    await soon(lambda: len(fit.runs) == 2)
    for job in (jobs[2], jobs[0]):
        assert (await served.api.delete(f"/v1/jobs/{job['id']}")).json()["status"] == "cancelled"
    await soon(lambda: len(fit.runs) == 3)
    assert [run.job_id for run in fit.stopped] == [jobs[0]["id"]]
    fit.go.set()
    assert [(await ended(served.api, job))["status"] for job in jobs] == ["cancelled", "succeeded"] * 2
    assert (await served.api.delete(f"/v1/jobs/{jobs[1]['id']}")).status_code == 409


async def test_an_idempotency_key_gives_one_job_for_each_caller(rig):
    coordinator, served = await rig.coordinator()
    key = {"Idempotency-Key": "monday"}
    other = key | {"Authorization": f"Bearer {await coordinator.tokens.issue('bo', Role.ANALYST)}"}
    first, again, others = [await submit(served.api, headers=headers) for headers in (key, key, other)]
    assert first["id"] == again["id"] != others["id"]
    assert (await served.api.post("/v1/jobs", json={"formula": "y ~ z"}, headers=key)).status_code == 409


async def test_an_analyst_reaches_only_their_own_jobs(rig):
    coordinator, served = await rig.coordinator()
    ana, bo = [
        {"Authorization": f"Bearer {await coordinator.tokens.issue(n, Role.ANALYST)}"} for n in ("ana", "bo")
    ]
    job = await submit(served.api, wait=30, headers=ana)
    for method, tail in (("GET", ""), ("DELETE", ""), ("GET", "/result"), ("GET", "/communication")):
        assert (
            await served.api.request(method, f"/v1/jobs/{job['id']}{tail}", headers=bo)
        ).status_code == 404
    assert (
        await served.api.post("/v1/jobs", json=JOB | {"start_from": job["id"]}, headers=bo)
    ).status_code == 422
    lists = [(await served.api.get("/v1/jobs", headers=headers)).json()["jobs"] for headers in (ana, bo, {})]
    assert lists == [[job], [], [job]]


async def test_pages_cover_every_job_once_and_pruning_empties_them(rig):
    _, served = await rig.coordinator()
    ids = [(await submit(served.api, wait=30))["id"] for _ in range(4)]
    first = (await served.api.get("/v1/jobs?limit=2")).json()
    second = (await served.api.get(f"/v1/jobs?limit=2&before={first['next']}")).json()
    assert ([job["id"] for job in first["jobs"] + second["jobs"]], second["next"]) == (ids[::-1], None)
    assert (await served.api.delete("/v1/jobs?older_than_days=1")).json() == {"deleted": 0}
    assert (await served.api.delete("/v1/jobs?older_than_days=0")).json() == {"deleted": 4}


async def test_a_warm_start_gets_the_earlier_fit(rig):
    given = []
    _, served = await rig.coordinator(lambda record, run, earlier: given.append(earlier) or blank_fit())
    first = await submit(served.api, wait=30)
    await submit(served.api, JOB | {"start_from": first["id"]}, wait=30)
    assert given == [None, blank_fit()]


async def test_a_job_that_is_cut_short_too_often_fails(rig, monkeypatch):
    monkeypatch.setattr(runner, "MAX_ATTEMPTS", 0)
    _, served = await rig.coordinator()
    assert "cut short" in (await submit(served.api, wait=30))["error"]["detail"]


@needs_redis
async def test_coordinators_hand_over_and_cancel_each_others_jobs(rig):
    store = rig.enter_context(Lab(rig.folder)).redis().url
    leaving, first = await rig.coordinator(fit := PausingFit(), store=store, lease=0.5)
    job = await submit(first.api)
    await soon(lambda: fit.runs)
    await leaving.drain()
    assert (await first.api.get("/readyz")).status_code == 503
    assert (await first.api.get(f"/v1/jobs/{job['id']}")).json()["status"] == "queued"

    await rig.coordinator(fit, store=store, lease=0.5)
    await soon(lambda: len(fit.runs) == 2)
    assert (fit.runs[0].pinned, fit.runs[1].pinned) == (None, {"a": "snapshot"})
    while not (await first.api.get(f"/v1/jobs/{job['id']}/communication")).json()["rounds"]:
        await asyncio.sleep(0.02)
    await first.api.delete(f"/v1/jobs/{job['id']}")
    await soon(lambda: len(fit.stopped) == 2)
