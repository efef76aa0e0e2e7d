"""The client of a coordinator."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, override

from pydantic import BaseModel

from sitefit.api import Api, NoAnswer, Problem, segment
from sitefit.federation import Federation
from sitefit.progress import Progress
from sitefit.results import FitResult
from sitefit_coordinator.analysis.stored import StoredFit
from sitefit_coordinator.ledger import Round
from sitefit_coordinator.network import Run
from sitefit_coordinator.result import Result
from sitefit_shared.errors import Cancelled, SitefitError, StorageFailure, TooMany

POLL_SECONDS = 0.5
OUTAGE_SECONDS = 120
"""How long a job is waited for while its coordinator is away, as it is in a restart."""


# The few fields of the coordinator's records that a client reads. The whole ones would load a web framework.


class _Record(BaseModel, frozen=True, defer_build=True):
    id: str
    status: str
    result: Result | None = None
    error: Problem | None = None


class ListedJob(BaseModel, frozen=True, defer_build=True):
    id: str
    status: str
    created: datetime
    request: dict[str, Any]


class _Page(BaseModel, frozen=True, defer_build=True):
    jobs: list[ListedJob]


class _Ledger(BaseModel, frozen=True, defer_build=True):
    ledger: list[Round]


def connect(url: str | None = None, token: str | None = None, *, ca: str | Path | None = None) -> Connection:
    """The defaults are SITEFIT_URL, SITEFIT_TOKEN and SITEFIT_CA. `ca` is a private authority's file."""
    return Connection(Api(url, token, ca))


class Connection(Federation):
    keeps_jobs = True

    def __init__(self, api: Api) -> None:
        self._api, self._call, self.url = api, api.call, api.url

    def __repr__(self) -> str:
        return f"Connection({self.url!r})"

    @override
    def close(self) -> None:
        self._api.close()

    @override
    def result(self, job_id: str) -> FitResult:
        """Waits for a job that has not ended. Ctrl-C ends only the wait."""
        with Progress(None) as progress:
            return self._await(self._call("GET", _place(job_id), _Record), progress)

    def jobs(self, limit: int = 50) -> list[ListedJob]:
        """Your latest jobs, newest first. An admin gets everyone's."""
        return self._call("GET", "/v1/jobs", _Page, params={"limit": limit}).jobs

    def cancel(self, job_id: str) -> None:
        self._call("DELETE", _place(job_id), _Record, patience=5)

    @override
    def _run(self, job: dict[str, Any], progress: Progress) -> FitResult:
        # With the key, a job whose acceptance was not heard can still be found, and cancelled.
        key = {"Idempotency-Key": uuid.uuid4().hex}
        submit, record = partial(self._call, "POST", kind=_Record, json=job, headers=key), None
        try:
            record = submit(f"/v1/jobs?wait={POLL_SECONDS}", patience=60)
            return self._await(record, progress)
        except KeyboardInterrupt as interrupt:
            with suppress(SitefitError):
                record = record or submit("/v1/jobs", patience=5)
                self.cancel(record.id)
                interrupt.add_note(f"Job {record.id} was cancelled.")
            raise

    def _await(self, record: _Record, progress: Progress) -> FitResult:
        place, heard = _place(record.id), time.monotonic()
        while record.status in ("queued", "running"):
            try:
                if progress.shown:
                    progress.show(self._call("GET", f"{place}/communication", _Ledger, patience=30).ledger)
                record = self._call("GET", f"{place}?wait={POLL_SECONDS}", _Record, patience=30)
                heard = time.monotonic()
            except (NoAnswer, StorageFailure, TooMany) as error:
                if time.monotonic() - heard > OUTAGE_SECONDS:
                    raise type(error)(f"{error.detail} Job {record.id} is kept there.") from None
                time.sleep(POLL_SECONDS)
        if record.error:
            raise record.error.exception()
        if record.result is None:
            raise Cancelled(f"Job {record.id} was cancelled.")
        load = partial(self._call, "GET", f"{place}/model", StoredFit)
        return FitResult(record.id, record.result, load, self._ask)

    @override
    def _ask[A](self, route: str, body: Any, kind: type[A], answer: Callable[[Run], A]) -> A:
        return self._call("GET" if route == "datasets" else "POST", f"/v1/{route}", kind, json=body)


def _place(job_id: str) -> str:
    return f"/v1/jobs/{segment(job_id)}"
