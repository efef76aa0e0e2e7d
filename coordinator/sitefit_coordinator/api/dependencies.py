"""What a route can ask for, by annotating a parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from sitefit_coordinator.coordinator import Coordinator
from sitefit_coordinator.desk import Desk
from sitefit_coordinator.lifecycle import JobRecord
from sitefit_coordinator.network import Run
from sitefit_coordinator.result import Fitted
from sitefit_service.gate import AsAnalyst

# Each is a coroutine, or FastAPI would send it to a thread.


async def _coordinator(request: Request) -> Coordinator:
    return request.app.state.coordinator


async def _jobs(request: Request) -> Desk:
    return request.app.state.coordinator.jobs


type Hub = Annotated[Coordinator, Depends(_coordinator)]
type Jobs = Annotated[Desk, Depends(_jobs)]


async def _record(job_id: str, jobs: Jobs, caller: AsAnalyst) -> JobRecord:
    return await jobs.get(job_id, caller)


type TheJob = Annotated[JobRecord, Depends(_record)]
"""The job in the path's `{job_id}`, if the caller may see it."""


async def _fitted(record: TheJob, jobs: Jobs) -> Fitted:
    return await jobs.fitted(record)


type TheFit = Annotated[Fitted, Depends(_fitted)]
"""All that the job in the path left behind, if it succeeded."""


@dataclass(frozen=True)
class SiteCaller:
    coordinator: Coordinator
    analyst: str

    async def __call__[T](self, function: Callable[[Run], T]) -> T:
        return await self.coordinator.ask_sites(function, self.analyst)


async def _site_caller(coordinator: Hub, caller: AsAnalyst) -> SiteCaller:
    return SiteCaller(coordinator, caller.name)


type AskSites = Annotated[SiteCaller, Depends(_site_caller)]
"""`await ask(function)` runs a synchronous `function(Run)` against the sites, in the caller's name."""
