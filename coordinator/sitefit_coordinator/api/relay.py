"""The routes that a site calls when it may only dial out."""

from time import monotonic
from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from sitefit_coordinator.api.dependencies import Hub
from sitefit_coordinator.roster import site_of
from sitefit_service import messages
from sitefit_service.app import VERSION
from sitefit_service.gate import AsSite
from sitefit_service.tokens import SECRET

router = APIRouter(prefix="/v1/relay", tags=["for sites that dial out"])

type MessageId = Annotated[str, Field(pattern=messages.ID)]


class Joining(BaseModel, frozen=True, extra="forbid"):
    token: str = Field(pattern=SECRET, description="The secret that the site will use from now on.")


class Working(BaseModel, frozen=True, extra="forbid"):
    messages: list[MessageId] = Field(max_length=10_000)


@router.post("/join")
async def join(joining: Joining, code: AsSite, coordinator: Hub) -> messages.Identity:
    """Swap a one-time code for a lasting token, and learn the site's name. A lasting token only learns it."""
    if code.code_expires:
        await coordinator.tokens.redeem(code, joining.token)
    return messages.Identity(name=site_of(code), version=VERSION)


@router.post(
    "/poll",
    response_class=Response,
    responses={200: {"content": {messages.MEDIA_TYPE: {}}}, 204: {"description": "No message came in time."}},
    openapi_extra=messages.describe_id(required=False),
)
async def poll(request: Request) -> Response:
    """Hand in the reply to a message, if there is one, and wait for the next message."""
    coordinator, site = request.app.state.coordinator, site_of(request.state.token)
    relay = coordinator.roster.relay
    if messages.ID_HEADER in request.headers:
        await reply(request)
    deadline = monotonic() + messages.POLL_SECONDS
    while monotonic() < deadline and not coordinator.jobs.closed:
        found = await relay.next_for(site)
        if await request.is_disconnected():
            if found:
                await relay.put_back(site, *found)
            break
        if found:
            return messages.MessageResponse(*found)
        # A poll is held for long, and must not outlive its token.
        await coordinator.tokens.live(request.state.token.digest)
    return Response(status_code=204)


@router.post("/reply", status_code=204, openapi_extra=messages.describe_id(required=True))
async def reply(request: Request) -> None:
    """Hand in the reply to a message, without waiting for another."""
    relay = request.app.state.coordinator.roster.relay
    await relay.hear(site_of(request.state.token), *messages.received(request))


@router.post("/working", status_code=204)
async def report_work(working: Working, token: AsSite, coordinator: Hub) -> None:
    """Say which messages the site is still working on."""
    for message_id in working.messages:
        await coordinator.roster.relay.hear(site_of(token), message_id, None)
