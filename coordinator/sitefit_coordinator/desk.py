"""What a caller can do with jobs. An analyst sees only their own, and an admin sees all."""

import asyncio
import hashlib
import re
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from time import monotonic

from pydantic import BaseModel

from sitefit_coordinator.ledger import Round
from sitefit_coordinator.lifecycle import JobRecord, Status
from sitefit_coordinator.result import Fitted, Result
from sitefit_coordinator.runner import LEDGER, Runner
from sitefit_coordinator.stores.contract import Part, Store
from sitefit_service.tokens import Role, Token
from sitefit_shared.errors import Conflict, InvalidJob, NotFound, StorageFailure, TooMany

JOB_ID = r"^[0-9a-f]{32}$"
FIRST_POLL, LONGEST_POLL = 0.05, 0.5
"""Seconds between looks at the store, for a job that another coordinator may be running."""


class Desk:
    def __init__(self, store: Store, runner: Runner, max_queued: int) -> None:
        self._store = store
        self._runner = runner
        self._max_queued = max_queued
        self.closed = False
        """Set at shutdown, when those who wait get the job as it stands."""

    async def submit(self, job: BaseModel, caller: Token, key: str | None = None) -> JobRecord:
        """Accept a validated job. A repeated idempotency key gives the job that it made before."""
        request = job.model_dump(mode="json", by_alias=True, exclude_unset=True)
        if earlier := request.get("start_from"):
            try:
                result_of(await self.get(earlier, caller))
            except (NotFound, Conflict) as error:
                raise InvalidJob(f"start_from: {error.detail}") from None
        record = JobRecord(
            id=uuid.uuid7().hex,
            status=Status.QUEUED,
            request=request,
            analyst=caller.name,
            created=datetime.now(UTC),
        )
        scoped = hashlib.sha256(f"{caller.name}\n{key}".encode()).hexdigest() if key else record.id
        stored = await self._store.add(record, scoped, self._max_queued)
        if stored is None:
            raise TooMany(
                f"The limit of {self._max_queued} unfinished jobs is reached. Wait, or cancel some."
            )
        if stored.id != record.id and stored.request != request:
            raise Conflict(f"This Idempotency-Key belongs to job {stored.id}, which differs. Use a new key.")
        return stored

    async def get(self, job_id: str, caller: Token) -> JobRecord:
        record = await self._store.get(job_id) if re.fullmatch(JOB_ID, job_id) else None
        if record is None or (caller.role != Role.ADMIN and record.analyst != caller.name):
            raise NotFound(f"You have no job '{job_id[:40]}'. `sitefit jobs` and GET /v1/jobs list yours.")
        return record

    async def page(self, caller: Token, before: str | None = None, limit: int = 50) -> list[JobRecord]:
        return await self._store.page(None if caller.role == Role.ADMIN else caller.name, before, limit)

    async def wait(self, record: JobRecord, seconds: float) -> JobRecord:
        """The job as it stands when it ends, or after `seconds`."""
        deadline, poll = monotonic() + seconds, FIRST_POLL
        ending = self._runner.ending(record.id)
        while not (record.status.ended or self.closed) and (left := deadline - monotonic()) > 0:
            await asyncio.wait([ending], timeout=min(poll, left))
            if ending.done():
                return ending.result()
            poll = min(2 * poll, LONGEST_POLL)
            # The job is accepted all the same, and an error would say otherwise.
            with suppress(StorageFailure):
                record = await self._store.get(record.id) or record
        return record

    async def cancel(self, job_id: str, caller: Token) -> JobRecord:
        while True:
            record = await self.get(job_id, caller)
            cancelled = record.after("cancel")
            rounds = self._runner.rounds_so_far(job_id)
            parts: dict[Part, bytes] = {"rounds": LEDGER.dump_json(rounds)} if rounds else {}
            if await self._store.replace(record, cancelled, parts):
                self._runner.ended(cancelled)
                return cancelled

    async def rounds(self, record: JobRecord) -> list[Round]:
        """The ledger of the latest attempt, so far."""
        if not record.status.ended and (live := self._runner.rounds_so_far(record.id)) is not None:
            return live
        return LEDGER.validate_json(await self._store.part(record.id, "rounds") or b"[]")

    async def fitted(self, record: JobRecord) -> Fitted:
        result_of(record)
        stored = await self._store.part(record.id, "fitted")
        if stored is None:
            raise NotFound(f"Job {record.id} has just been deleted.")
        return await asyncio.to_thread(Fitted.model_validate_json, stored)

    async def prune(self, age: timedelta) -> int:
        return await self._store.prune(datetime.now(UTC) - age)


def result_of(record: JobRecord) -> Result:
    if record.result is None:
        reason = record.error.detail if record.error else "" if record.status.ended else "Wait for it to end."
        raise Conflict(f"Job {record.id} has no result: its status is '{record.status}'. {reason}".strip())
    return record.result
