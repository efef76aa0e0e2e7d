"""Takes jobs from the store's queue, runs each in a thread, and sees that its end is recorded."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from sitefit_coordinator.ledger import Round
from sitefit_coordinator.lifecycle import JobRecord
from sitefit_coordinator.metrics import Metrics
from sitefit_coordinator.network import Run
from sitefit_coordinator.result import Fitted
from sitefit_coordinator.roster import Roster
from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_coordinator.stores.contract import Part, Store, encode
from sitefit_coordinator.transports.remote import RemoteNetwork
from sitefit_service.problems import Problem
from sitefit_shared.errors import InvalidJob, SitefitError, StorageFailure

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 20
"""A job that keeps bringing its coordinator down must not do so for ever."""
RETRY_SECONDS = 0.25
LEDGER = TypeAdapter(list[Round])

type Fit = Callable[[JobRecord, Run, Fitted | None], Fitted]


@dataclass
class Attempt:
    """A job that this coordinator holds. Its thread adds rounds and fingerprints; the loop stores them."""

    record: JobRecord
    network: RemoteNetwork
    rounds: list[Round] = field(default_factory=list)

    def pin(self, fingerprints: Mapping[str, str]) -> None:
        self.record = self.record.model_copy(update={"fingerprints": dict(fingerprints)})


class Runner:
    def __init__(
        self, store: Store, roster: Roster, settings: CoordinatorSettings, metrics: Metrics, fit: Fit
    ) -> None:
        self._store = store
        self._roster = roster
        self._settings = settings
        self._metrics = metrics
        self._fit = fit
        self._born = datetime.now(UTC)
        self._threads = ThreadPoolExecutor(settings.concurrent_jobs, "job")
        self._slots = asyncio.Semaphore(settings.concurrent_jobs)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._attempts: dict[str, Attempt] = {}
        self._endings = WeakValueDictionary[str, asyncio.Future[JobRecord]]()
        self.stopping = False
        metrics.running.set_function(lambda: len(self._attempts))

    def rounds_so_far(self, job_id: str) -> list[Round] | None:
        return list(attempt.rounds) if (attempt := self._attempts.get(job_id)) else None

    def ending(self, job_id: str) -> asyncio.Future[JobRecord]:
        """Gets the job's record if it ends at this coordinator. All who wait share it: do not cancel it."""
        return self._endings.setdefault(job_id, asyncio.get_running_loop().create_future())

    async def take_jobs(self) -> None:
        while True:
            await self._slots.acquire()
            job_id = await self._persist(self._store.take)
            # After an outage of the store, a lease can lapse while its holder is still at work.
            if job_id in self._tasks:
                self._slots.release()
            else:
                self._tasks[job_id] = asyncio.create_task(self._hold(job_id))

    async def drain(self) -> None:
        """Give running jobs their grace, then put them back in the queue. No new ones must be taken."""
        self.stopping = True
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=self._settings.grace)
        unfinished = list(self._attempts.values())
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        # Without the store, the jobs' leases simply lapse.
        with suppress(StorageFailure):
            for record in (attempt.record for attempt in unfinished):
                if await self._store.replace(record, record.after("suspend"), {}):
                    await self._store.release(record.id)
                    log.info("Job suspended", extra={"job": record.id})

    def ended(self, record: JobRecord) -> None:
        """Act on an end that this coordinator has just stored."""
        if attempt := self._attempts.get(record.id):
            attempt.network.cancel()
        if ending := self._endings.pop(record.id, None):
            ending.set_result(record)
        seconds = ((record.finished or record.created) - record.created).total_seconds()
        code, site = (record.error.code, record.error.site) if record.error else (None, None)
        self._metrics.ended.labels(record.status, code or "").inc()
        self._metrics.job_seconds.observe(seconds)
        log.info(
            "Job %s", record.status, extra={"job": record.id, "seconds": seconds, "code": code, "site": site}
        )

    async def _hold(self, job_id: str) -> None:
        try:
            if record := await self._persist(lambda: self._start(job_id)):
                resumed = record.attempts > 1 or record.created < self._born
                network = await self._persist(lambda: self._roster.network(job_id, resumed))
                self._attempts[job_id] = attempt = Attempt(record, network)
                heartbeat = asyncio.create_task(self._keep_lease(attempt))
                try:
                    await self._finish(attempt)
                finally:
                    heartbeat.cancel()
                    network.cancel()
                    del self._attempts[job_id]
        finally:
            del self._tasks[job_id]
            self._slots.release()

    async def _start(self, job_id: str) -> JobRecord | None:
        record = await self._store.get(job_id)
        if record is None or record.status.ended:
            return None
        started = record.after("start")
        if not await self._store.replace(record, started, {"rounds": b"[]"}):
            return None
        if started.attempts > 1:
            self._metrics.resumed.inc()
        log.info(
            "Job %s",
            "resumed" if record.attempts else "started",
            extra={"job": job_id, "caller": record.analyst},
        )
        return started

    async def _finish(self, attempt: Attempt) -> None:
        earlier_id = attempt.record.request.get("start_from")
        earlier = await self._persist(lambda: self._store.part(earlier_id, "fitted")) if earlier_id else None
        loop = asyncio.get_running_loop()
        record, parts = await loop.run_in_executor(self._threads, self._compute, attempt, earlier)
        # A run that was cancelled or taken over ends as a failure, and the store's fence turns that away.
        if await self._persist(lambda: self._store.replace(attempt.record, record, parts)):
            self.ended(record)

    def _compute(self, attempt: Attempt, earlier: bytes | None) -> tuple[JobRecord, dict[Part, bytes]]:
        def on_round(entry: Round) -> None:
            attempt.rounds.append(entry)
            self._metrics.count_round(entry)

        record = attempt.record
        run = Run(attempt.network, record.id, record.analyst, record.fingerprints, attempt.pin, on_round)
        parts: dict[Part, bytes] = {}
        try:
            if record.attempts > MAX_ATTEMPTS:
                raise SitefitError(
                    f"The job was cut short {MAX_ATTEMPTS} times. The coordinator may lack memory."
                )
            if record.request.get("start_from") and earlier is None:
                raise InvalidJob(
                    "The job in `start_from` has been deleted. Submit this one again without it."
                )
            fitted = self._fit(record, run, Fitted.model_validate_json(earlier) if earlier else None)
            parts["fitted"] = encode(fitted)
            record = attempt.record.after("succeed", result=fitted.result)
        except SitefitError as error:
            record = attempt.record.after("fail", error=Problem.of(error))
        except Exception:
            log.exception("Job met a fault", extra={"job": record.id})
            fault = SitefitError(
                f"Sitefit met a fault of its own. The coordinator's log has it, under {record.id}."
            )
            record = attempt.record.after("fail", error=Problem.of(fault))
        return record, parts | {"rounds": LEDGER.dump_json(attempt.rounds)}

    async def _keep_lease(self, attempt: Attempt) -> None:
        """Renew the lease and store progress. A refused write means a cancellation or a takeover."""
        stored = 0
        while True:
            await asyncio.sleep(min(self._settings.lease / 4, 1))
            record, rounds = attempt.record, list(attempt.rounds)
            parts: dict[Part, bytes] = {"rounds": LEDGER.dump_json(rounds)} if len(rounds) > stored else {}
            with suppress(StorageFailure):
                if not await self._store.replace(record, record, parts):
                    return attempt.network.cancel()
                await self._store.renew(record.id)
                stored = len(rounds)

    async def _persist[T](self, action: Callable[[], Awaitable[T]]) -> T:
        """Wait out a full disk or an absent Redis, so that neither costs a job or its result."""
        reported = False
        while True:
            try:
                return await action()
            except StorageFailure as error:
                if not reported:
                    log.error("Waiting for the store. %s", error.detail, extra={"code": error.code})
                reported = True
                await asyncio.sleep(RETRY_SECONDS)
