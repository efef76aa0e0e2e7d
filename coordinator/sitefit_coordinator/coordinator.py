"""The parts of a running coordinator, wired together."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from sitefit_coordinator.desk import Desk
from sitefit_coordinator.metrics import Metrics
from sitefit_coordinator.network import Run
from sitefit_coordinator.roster import Roster
from sitefit_coordinator.runner import Fit, Runner
from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_coordinator.stores import open_store
from sitefit_coordinator.stores.contract import Store
from sitefit_service.tokens import Tokens
from sitefit_shared.errors import StorageFailure


class Coordinator:
    def __init__(self, store: Store, settings: CoordinatorSettings, fit: Fit) -> None:
        self._store = store
        self.settings = settings
        self.metrics = Metrics()
        self.tokens = Tokens(store.tokens)
        self.roster = Roster(store, self.tokens, settings)
        self.runner = Runner(store, self.roster, settings, self.metrics, fit)
        self.jobs = Desk(store, self.runner, settings.max_queued)
        self._errands = ThreadPoolExecutor(settings.concurrent_jobs, "errand")
        self._taking = asyncio.create_task(self.runner.take_jobs())
        self._collecting = asyncio.create_task(self.roster.relay.collect())

    async def ask_sites[T](self, function: Callable[[Run], T], analyst: str) -> T:
        """Run `function` against the enrolled sites in a thread, outside the queue and the store."""
        run_id = uuid.uuid7().hex
        network = await self.roster.network(run_id)
        run = Run(network, run_id, analyst, on_round=self.metrics.count_round)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._errands, function, run)
        finally:
            network.cancel()

    async def check_ready(self) -> None:
        if self.runner.stopping:
            raise StorageFailure("This coordinator is shutting down.")
        await self._store.unfinished()

    async def drain(self) -> None:
        """Stop work while the API is still up, since sites that dial out answer through it."""
        self._taking.cancel()
        await self.runner.drain()
        self._collecting.cancel()
        self.jobs.closed = True


@asynccontextmanager
async def open_coordinator(settings: CoordinatorSettings, fit: Fit) -> AsyncIterator[Coordinator]:
    async with open_store(settings.state, settings.store) as store:
        await store.join_queue(settings.lease, settings.lossy_store)
        coordinator = Coordinator(store, settings, fit)
        try:
            yield coordinator
        finally:
            await coordinator.drain()
            await coordinator.roster.close()
