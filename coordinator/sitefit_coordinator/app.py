"""The coordinator's HTTP service."""

from fastapi import FastAPI
from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from sitefit_coordinator import web
from sitefit_coordinator.api import afterwards, choosing, jobs, looking, relay, results, sites
from sitefit_coordinator.coordinator import Coordinator, open_coordinator
from sitefit_coordinator.fitting import run_job
from sitefit_coordinator.job import Job
from sitefit_coordinator.lifecycle import JobRecord
from sitefit_coordinator.network import Run
from sitefit_coordinator.result import Fitted
from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_service.app import create_service
from sitefit_service.gate import ANALYST, SITE
from sitefit_service.problems import describe
from sitefit_service.serving import Listener, run_service
from sitefit_service.tokens import Role
from sitefit_shared.errors import InvalidJob

DESCRIPTION = "Fits one regression over rows that stay at their sites. Start with `POST /v1/jobs`."


def create_app(coordinator: Coordinator) -> FastAPI:
    app = create_service(
        "Sitefit coordinator",
        DESCRIPTION,
        coordinator.settings,
        coordinator.tokens,
        coordinator.metrics.registry,
        coordinator.check_ready,
        {"/v1/relay/poll": relay.poll},
    )
    app.state.coordinator = coordinator
    for routes in (jobs, results, sites, looking, afterwards, choosing):
        app.include_router(routes.router, dependencies=[ANALYST])
    app.include_router(relay.router, dependencies=[SITE])
    app.include_router(web.router)
    return app


def fit_stored(record: JobRecord, run: Run, earlier: Fitted | None) -> Fitted:
    try:
        job = Job.model_validate(record.request)
    except ValidationError as error:
        # Another release may have accepted it.
        raise InvalidJob(describe(error.errors())) from None
    return run_job(job, run, earlier)


def serve(settings: CoordinatorSettings) -> None:
    """Run a coordinator until SIGINT or SIGTERM."""

    async def main() -> None:
        listener = Listener(settings, settings.port)
        async with open_coordinator(settings, fit_stored) as coordinator:
            app = create_app(coordinator)
            first_token = await coordinator.tokens.start_with("admin", Role.ADMIN, settings.admin_token)
            await listener.serve(app, first_token, coordinator.drain)

    # Its matrices are small, and idle BLAS threads spin on cores that workers on the same machine need.
    threadpool_limits(1)
    run_service(settings, main)
