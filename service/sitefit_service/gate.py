"""The door of both services: who is calling, how often and with how much, all before any route runs."""

from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter
from typing import Annotated, Any

from fastapi import Depends
from fastapi.security import HTTPBearer
from prometheus_client import CollectorRegistry, Histogram
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sitefit_service import limits
from sitefit_service.connections import send_body
from sitefit_service.problems import Problem
from sitefit_service.settings import ServiceSettings
from sitefit_service.tokens import Role, Token, Tokens
from sitefit_shared.errors import Forbidden, SitefitError, Unauthorized

GUARDED = ("/v1/", "/metrics")
JOIN = "/v1/relay/join"
PROBES = ("/healthz", "/readyz")

type Express = Mapping[str, Callable[[Request], Awaitable[ASGIApp]]]
type Headers = dict[bytes, bytes]


class Gate:
    """Leaves `token`, `caller` (its name), `headers` and `body` in the request's state.

    Every round of every job passes through one of two routes, whose work is less than FastAPI's in finding
    them and their arguments. So a site's POST to a path in `express` goes straight to its function.
    """

    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        settings: ServiceSettings,
        registry: CollectorRegistry,
        express: Express,
    ) -> None:
        self._app = app
        self._tokens = tokens
        self._settings = settings
        self._express = express
        self._buckets = limits.RateLimit()
        self._seconds = Histogram(
            "sitefit_http_request_seconds",
            "Time until a response starts.",
            ["route", "status"],
            buckets=(0.005, 0.05, 0.5, 5),
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if scope["type"] != "http" or path in PROBES:
            return await self._app(scope, receive, send)
        started, answer, body = perf_counter(), self._app, b""
        headers, state = dict(scope["headers"]), scope.setdefault("state", {})
        try:
            if token := await self._identify(scope, headers):
                state["token"], state["caller"] = token, token.name
            state["headers"] = headers
            state["body"] = body = await _read(path, headers, token, receive)
            if token and path in self._express and scope["method"] == "POST":
                token.require(Role.SITE)
                response = await self._express[path](Request(scope, receive))
                return await response(scope, receive, send)
        except SitefitError as error:
            answer = Problem.of(error).response()
        except ClientDisconnect:
            return None
        return await answer(scope, _replaying(body, receive), self._sending(scope, send, started))

    async def _identify(self, scope: Scope, headers: Headers) -> Token | None:
        rate = self._settings.rate_limit
        if not scope["path"].startswith(GUARDED):
            self._buckets.admit(self._address(scope, headers), rate)
            return None
        scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        try:
            token = await self._tokens.verify(secret.strip() if scheme.lower() == "bearer" else "")
        except Unauthorized:
            self._buckets.admit(self._address(scope, headers), rate)
            raise
        self._buckets.admit(token.name, rate * (limits.SITE_RATE_FACTOR if token.role == Role.SITE else 1))
        if token.code_expires and scope["path"] != JOIN:
            raise Forbidden("A one-time code is good only for `sitefit worker --join`.")
        return token

    def _address(self, scope: Scope, headers: Headers) -> str:
        if self._settings.behind_proxy and (forwarded := headers.get(b"x-forwarded-for")):
            # The proxy wrote the last entry. Uvicorn takes the first, which the caller chose.
            return f"from {forwarded.rpartition(b',')[2].strip().decode('latin-1')[:60]}"
        return f"from {(scope.get('client') or ['nowhere'])[0]}"

    def _sending(self, scope: Scope, send: Send, started: float) -> Send:
        async def send_part(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", None) or "none"
                self._seconds.labels(route, message["status"]).observe(perf_counter() - started)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                await send_body(send, message.get("body", b""))
            else:
                await send(message)

        return send_part


async def _read(path: str, headers: Headers, token: Token | None, receive: Receive) -> bytes:
    is_json = b"json" in headers.get(b"content-type", b"").lower()
    if token is None or token.code_expires or path == "/v1/jobs":
        limit = limits.SMALL_BODY
    else:
        limit = limits.MESSAGE if token.role == Role.SITE and not is_json else limits.BODY
    body = await limits.read_body(receive, int(headers.get(b"content-length", 0)), limit)
    if body and is_json:
        limits.check_json(body)
    return body


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


class Bearer(HTTPBearer):
    """A dependency that gives the token which the gate checked, and shows the scheme in OpenAPI."""

    def __init__(self, role: Role | None) -> None:
        super().__init__(scheme_name="token")
        self._role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        token: Token = request.state.token
        if self._role:
            token.require(self._role)
        return token


ANY_TOKEN = Depends(Bearer(None))
ADMIN, ANALYST, SITE = (Depends(Bearer(role)) for role in (Role.ADMIN, Role.ANALYST, Role.SITE))

type AsAdmin = Annotated[Token, ADMIN]
type AsAnalyst = Annotated[Token, ANALYST]
type AsSite = Annotated[Token, SITE]
