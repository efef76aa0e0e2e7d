"""The FastAPI application that both services start from: gate, problems, probes, metrics and docs."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from sitefit_service.gate import ANY_TOKEN, Express, Gate
from sitefit_service.problems import MEDIA_TYPE, Problem, answer_with_problems
from sitefit_service.settings import ServiceSettings
from sitefit_service.tokens import Tokens

VERSION = version("sitefit")
PROBLEM: dict[str, Any] = {"content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}


def create_service(
    title: str,
    description: str,
    settings: ServiceSettings,
    tokens: Tokens,
    registry: CollectorRegistry,
    check_ready: Callable[[], Awaitable[object]],
    express: Express,
) -> FastAPI:
    """`check_ready` raises a `SitefitError` while the service cannot take work."""
    app = FastAPIOffline(
        title=title,
        description=description,
        version=VERSION,
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        # Traces would copy requests, which can hold rows, to whatever collector the environment names.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={
            "4XX": PROBLEM | {"description": "The request was refused."},
            503: PROBLEM | {"description": "The service's storage is away or full."},
        },
    )
    app.state.tokens = tokens
    answer_with_problems(app)
    # Outermost, where `add_middleware` would put it behind three layers that a round has no use for.
    app.middleware_stack = Gate(app.build_middleware_stack(), tokens, settings, registry, express)
    ProcessCollector(registry=registry)

    @app.get("/healthz", tags=["probes"])
    async def alive() -> dict[str, str]:
        """Answers as long as the process does."""
        return {"status": "alive"}

    @app.get("/readyz", tags=["probes"])
    async def ready() -> dict[str, str]:
        """Answers 200 while the service can take work."""
        await check_ready()
        return {"status": "ready"}

    @app.get("/metrics", tags=["probes"], dependencies=[ANY_TOKEN], response_class=Response)
    async def metrics() -> Response:
        """Prometheus metrics, for a token of any role."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return app
