"""A worker's HTTP service."""

import asyncio
import os
import re
import signal
import socket
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from threadpoolctl import threadpool_limits

from sitefit_service import messages
from sitefit_service.app import create_service
from sitefit_service.database import own_folder
from sitefit_service.gate import SITE
from sitefit_service.serving import Listener, run_service
from sitefit_service.shelf import SqliteShelf
from sitefit_service.tokens import Role, Tokens
from sitefit_shared.errors import InvalidSetting
from sitefit_worker import direct
from sitefit_worker.catalogue import Catalogue
from sitefit_worker.inbox import CALLER, Inbox
from sitefit_worker.policy.settings import load_policy
from sitefit_worker.settings import PORT, WorkerSettings, parse_size
from sitefit_worker.site import Site

# Its HTTP client takes a tenth of a second to import, and a worker that listens has no use for it.
lazy from sitefit_worker import outbound

DESCRIPTION = "One site of a Sitefit network. Only what its policy allows ever leaves it."

router = APIRouter(prefix="/v1/operations", tags=["for the coordinator"])
OPERATION: dict[str, Any] = {
    "response_class": Response,
    "responses": {
        200: {"content": {messages.MEDIA_TYPE: {}}, "description": "The reply, which may hold an error."},
        202: {"description": "Still working. Come back with GET."},
    },
    "openapi_extra": messages.describe_id(required=True),
}


@router.post("", **OPERATION)
async def operate(request: Request) -> Response:
    """Answer one MessagePack message of a job. An empty one asks for the site's name and release."""
    inbox: Inbox = request.app.state.inbox
    caller, (message_id, message) = request.scope["state"]["caller"], messages.received(request)
    return await _reply(inbox, caller, message_id, inbox.accept(caller, message_id, message))


@router.get("", **OPERATION)
async def collect(request: Request) -> Response:
    """Wait again for the reply to a slow message. 410 means that it must be sent again."""
    inbox: Inbox = request.app.state.inbox
    caller, (message_id, _) = request.state.caller, messages.received(request)
    if (work := inbox.find(caller, message_id)) is None:
        raise HTTPException(410, "This site does not hold that message. Send it again.")
    return await _reply(inbox, caller, message_id, work)


async def _reply(inbox: Inbox, caller: str, message_id: str, work: asyncio.Future[bytes]) -> Response:
    if not work.done():
        await asyncio.wait([work], timeout=messages.BEAT)
        if not work.done():
            return Response(status_code=202)
    inbox.forget(caller, message_id)
    return messages.MessageResponse(message_id, work.result())


def create_app(site: Site, inbox: Inbox, tokens: Tokens, settings: WorkerSettings) -> FastAPI:
    express = {router.prefix: operate}
    app = create_service("Sitefit worker", DESCRIPTION, settings, tokens, inbox.registry, tokens.all, express)
    app.state.site, app.state.inbox = site, inbox
    app.include_router(router, dependencies=[SITE])
    app.include_router(direct.router, dependencies=[SITE])
    return app


def open_site(name: str, settings: WorkerSettings) -> Site:
    if not re.fullmatch(r"([1-9]\d{0,3})?", os.environ.get("SITEFIT_THREADS", "")):
        raise InvalidSetting("SITEFIT_THREADS must be a number of cores, such as 4.")
    policy = load_policy(settings.policy)
    memory_limit = parse_size(settings.memory_limit) if settings.memory_limit else None
    catalogue = Catalogue.from_specs(settings.data, memory_limit=memory_limit, dask=settings.dask)
    return Site(name, catalogue, policy, settings.state)


def site_name(settings: WorkerSettings) -> str:
    first = settings.data[0]
    # A database's URL can hold a password.
    fallback = socket.gethostname() if "://" in first else Path(first.rpartition("=")[2]).resolve().stem
    name = settings.name or fallback
    if not re.fullmatch(messages.SITE_NAME, name):
        raise InvalidSetting(f"'{name}' cannot name a site. Give --name: no slash, no leading dot or space.")
    return name


def serve(settings: WorkerSettings) -> None:
    """Run a worker until SIGINT or SIGTERM, or until the coordinator that it dials refuses it."""

    async def main() -> None:
        listener = Listener(settings, PORT if settings.port is None and not settings.join else settings.port)
        async with AsyncExitStack() as stack:
            # Two sites in one folder would share a masking key, tokens and an audit log.
            stack.enter_context(own_folder(settings.state, "worker"))
            tokens = Tokens(stack.enter_context(closing(SqliteShelf(settings.state / "tokens.db"))))
            if settings.join:
                uplink = await stack.enter_async_context(aclosing(outbound.Uplink(settings.join, settings)))
                membership = await outbound.join(uplink, settings)
            name = membership.name if settings.join else site_name(settings)
            site = stack.enter_context(closing(open_site(name, settings)))
            inbox = stack.enter_context(closing(Inbox(name, site.handle, site.is_quick)))
            app = create_app(site, inbox, tokens, settings)
            first_token = None
            if settings.site_token or not settings.join:
                first_token = await tokens.start_with(CALLER, Role.SITE, settings.site_token)
            if settings.join:
                await _serve_polling(
                    listener, app, first_token, outbound.Poller(uplink, membership.token, inbox)
                )
            else:
                await listener.serve(app, first_token)

    # The row engine brings its own threads, and BLAS's would only fight them for the cores.
    threadpool_limits(1)
    run_service(settings, main)


async def _serve_polling(
    listener: Listener, app: FastAPI, token: str | None, poller: outbound.Poller
) -> None:
    polling = asyncio.create_task(poller.run())
    polling.add_done_callback(lambda _: None if polling.cancelled() else signal.raise_signal(signal.SIGTERM))
    await listener.serve(app, token)
    if polling.done():
        polling.result()
    polling.cancel()
    await asyncio.wait([polling])
