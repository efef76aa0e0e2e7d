"""Both services on the test's event loop, over real sockets, with a site and a fit that the test writes."""

import asyncio
import dataclasses
import socket
from contextlib import AsyncExitStack, aclosing, closing, suppress

import httpx2
import uvicorn

from sitefit_coordinator import app as coordinator_app
from sitefit_coordinator.coordinator import open_coordinator
from sitefit_coordinator.ledger import Communication
from sitefit_coordinator.result import Fitted, Result
from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_service.connections import Connection
from sitefit_service.serving import KEEP_ALIVE_SECONDS
from sitefit_service.shelf import SqliteShelf
from sitefit_service.tokens import Role, Tokens
from sitefit_worker import app as worker_app
from sitefit_worker.inbox import Inbox
from sitefit_worker.outbound import Poller, Uplink, join
from sitefit_worker.settings import WorkerSettings
from tests.processes import ADMIN_TOKEN, SITE_TOKEN
from tests.proxies import Proxy


def blank_fit(record=None, run=None, earlier=None):
    texts = dict.fromkeys(["formula", "family", "link", "method", "test", "version"], "")
    lists = {"coefficients": [], "sites": [], "notes": [], "fit": {}, "communication": Communication.of([])}
    result = Result(n=0, converged=True, masked=False, confidence=0.95, **texts, **lists)
    return Fitted(result=result, dataset="data", design={}, covariance=None, path=None, trace=[])


async def soon(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@dataclasses.dataclass
class Served:
    app: object
    url: str
    api: httpx2.AsyncClient


class Rig(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.idle_seconds = KEEP_ALIVE_SECONDS

    async def coordinator(self, fit=blank_fit, **settings):
        settings = CoordinatorSettings(**{"state": self.folder / "coordinator", "grace": 0} | settings)
        coordinator = await self.enter_async_context(open_coordinator(settings, fit))
        await coordinator.tokens.start_with("admin", Role.ADMIN, ADMIN_TOKEN)
        return coordinator, await self._serve(coordinator_app.create_app(coordinator), ADMIN_TOKEN)

    async def worker(self, name, handle):
        shelf = self.enter_context(closing(SqliteShelf(self.folder / name / "tokens.db")))
        tokens = Tokens(shelf)
        await tokens.start_with("coordinator", Role.SITE, SITE_TOKEN)
        app = worker_app.create_app(None, Inbox(name, handle), tokens, WorkerSettings(data=["unread"]))
        return await self._serve(app, SITE_TOKEN)

    async def outbound_worker(self, url, code, handle, folder="outbound"):
        """The task that polls."""
        settings = WorkerSettings(data=["unread"], join=url, code=code, state=self.folder / folder)
        uplink = await self.enter_async_context(aclosing(Uplink(url, settings)))
        membership = await join(uplink, settings)
        polling = asyncio.create_task(Poller(uplink, membership.token, Inbox(membership.name, handle)).run())
        self.push_async_callback(_cancel, polling)
        return polling

    def proxy(self, url):
        proxy = self.enter_context(Proxy(url))
        self.callback(proxy.release)
        return proxy

    async def _serve(self, app, token):
        config = uvicorn.Config(
            app,
            http=Connection,
            lifespan="off",
            log_config=None,
            ws="none",
            timeout_keep_alive=self.idle_seconds,
        )
        config.load()
        server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        self.push_async_callback(_abort, server)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = {"Authorization": f"Bearer {token}"}
        api = httpx2.AsyncClient(base_url=url, headers=headers, trust_env=False, verify=False, timeout=60)
        return Served(app, url, await self.enter_async_context(api))


async def _cancel(task):
    task.cancel()
    with suppress(asyncio.CancelledError, Exception):
        await task


async def _abort(server):
    server.servers[0].close()
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    for task in list(server.server_state.tasks):
        await _cancel(task)
