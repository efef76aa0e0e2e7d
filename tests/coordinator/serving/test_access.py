"""Tokens and limits, on every route of both services."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from sitefit_service import limits
from sitefit_service.tokens import Role

pytestmark = pytest.mark.anyio
JSON = {"Content-Type": "application/json"}
PUBLIC = {"/healthz", "/readyz", "/openapi.json", "/docs", "/docs/oauth2-redirect", "/docs/assets"}
FOR_ADMINS = {("POST", "/v1/sites"), ("DELETE", "/v1/sites/{name}"), ("DELETE", "/v1/jobs")}


def routes(app):
    """Those of the API. Pages sign a person in by a form, and have tests of their own."""
    for route in iter_route_contexts(app.routes):
        is_page = getattr(route.endpoint, "__module__", "").startswith("sitefit_coordinator.web")
        if route.path not in PUBLIC and not is_page:
            yield from ((method, route.path) for method in route.methods)


async def statuses(served, method, path, secrets):
    place = re.sub(r"\{\w+\}", "0" * 32, path)
    found = {}
    for name, secret in secrets.items():
        request = served.api.build_request(
            method, place, json={"token": "t" * 30}, headers={"sitefit-message": "?"}
        )
        request.headers.pop("authorization")
        request.headers.update({"authorization": f"Bearer {secret}"} if secret else {})
        found[name] = (await served.api.send(request)).status_code
    return found


async def secrets_of(tokens):
    secrets = {role: await tokens.issue(f"some-{role}", role) for role in Role}
    for role in Role:
        secrets[f"revoked {role}"] = await tokens.issue("gone", role)
        await tokens.revoke("gone")
    return secrets | {"missing": None, "unknown": "x" * 40}


@pytest.mark.parametrize("service", ["coordinator", "worker"])
async def test_every_route_refuses_a_missing_revoked_or_wrong_role_token(rig, service):
    served = (await rig.coordinator())[1] if service == "coordinator" else await rig.worker("a", None)
    secrets = await secrets_of(served.app.state.tokens)
    table = list(routes(served.app))
    assert len(table) >= (18 if service == "coordinator" else 6)
    for method, path in table:
        if path == "/metrics":
            allowed = set(Role)
        elif service == "worker" or path.startswith("/v1/relay"):
            allowed = {Role.SITE}
        else:
            allowed = {Role.ADMIN} if (method, path) in FOR_ADMINS else {Role.ADMIN, Role.ANALYST}
        for name, status in (await statuses(served, method, path, secrets)).items():
            if name in allowed:
                assert status not in (401, 403, 500), (method, path, name)
            else:
                assert status == (403 if name in Role else 401), (method, path, name)


async def test_a_one_time_code_opens_nothing_but_the_way_in(rig):
    coordinator, served = await rig.coordinator()
    code = {"code": await coordinator.roster.invite("a")}
    for method, path in routes(served.app):
        if path != "/v1/relay/join":
            assert await statuses(served, method, path, code) == {"code": 403}, path


async def test_probes_and_docs_need_no_token_and_nothing_from_outside(rig):
    for served in ((await rig.coordinator())[1], await rig.worker("a", None)):
        del served.api.headers["authorization"]
        assets = re.findall(r'(?:src|href)="([^"]+)"', (await served.api.get("/docs")).text)
        assert assets
        for path in ("/healthz", "/readyz", "/openapi.json", *assets):
            assert path.startswith("/")
            assert (await served.api.get(path)).status_code == 200


async def test_an_oversized_body_is_refused_without_being_read(rig):
    _, served = await rig.coordinator()

    async def endless():
        for _ in range(64):
            yield b" " * 2**16

    for content in (b" " * (limits.SMALL_BODY + 1), endless()):
        response = await served.api.post("/v1/jobs", content=content, headers=JSON)
        assert (response.status_code, response.json()["code"]) == (413, "too_large")


@pytest.mark.parametrize(
    ("content", "headers", "words"),
    [
        (b"[" * 500_000, JSON, "200 levels"),
        (b'{"formula": "y ~ \\ud800"}', JSON, "valid JSON"),
        (b'{"formula": "y ~ \xff"}', JSON, "valid JSON"),
        (b'{"formula": ', JSON, "valid JSON"),
        (b"", JSON, "Send a JSON object"),
        (b'{"formula": "y ~ x"}', {}, "Content-Type: application/json"),
    ],
    ids=["deep", "surrogate", "not UTF-8", "cut short", "empty", "no content type"],
)
async def test_a_body_that_is_not_plain_json_is_explained(rig, content, headers, words):
    _, served = await rig.coordinator()
    response = await served.api.post("/v1/jobs", content=content, headers=headers)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert words in response.json()["detail"]


async def test_one_callers_flood_slows_nobody_else(rig, monkeypatch):
    monkeypatch.setattr(limits, "monotonic", lambda: 0.0)
    coordinator, served = await rig.coordinator(rate_limit=1)
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        answers = [await served.api.get("/v1/jobs", headers=headers) for _ in range(limits.BURST_SECONDS + 1)]
        assert [answer.status_code == 429 for answer in answers] == [False] * limits.BURST_SECONDS + [True]
        assert answers[-1].headers["retry-after"] == "1"
    other = {"Authorization": f"Bearer {await coordinator.tokens.issue('bo', Role.ANALYST)}"}
    assert (await served.api.get("/v1/jobs", headers=other)).status_code == 200
    assert (await served.api.get("/healthz")).status_code == 200
    monkeypatch.setattr(limits, "monotonic", lambda: 1.0)
    assert (await served.api.get("/v1/jobs")).status_code == 200


async def test_behind_a_proxy_a_caller_is_counted_under_the_address_that_the_proxy_saw(rig, monkeypatch):
    monkeypatch.setattr(limits, "monotonic", lambda: 0.0)
    _, served = await rig.coordinator(rate_limit=1, behind_proxy=True)

    async def status(forwarded):
        headers = {"Authorization": "Bearer wrong", "X-Forwarded-For": forwarded}
        return (await served.api.get("/v1/jobs", headers=headers)).status_code

    assert [await status(f"192.0.2.{own}, 192.0.2.99") for own in range(6)] == [401] * 5 + [429]
    assert await status("192.0.2.99, 192.0.2.98") == 401
