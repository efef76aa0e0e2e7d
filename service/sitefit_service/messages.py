"""How a message and its reply cross HTTP, whichever side dials.

Every message has an id, and its reply carries the same one, so a repeated or stale reply is never taken
for another's. A busy site gives a sign of life every `BEAT` seconds, so silence means trouble and a long
computation does not.
"""

import re
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sitefit_service.connections import send_body
from sitefit_shared.errors import InvalidJob

MEDIA_TYPE = "application/vnd.msgpack"
ID_HEADER = "sitefit-message"
ID = r"^[0-9a-f]{1,32}\.[0-9a-f]{1,32}\.[0-9a-z]{1,32}$"
"""The coordinator that sent it, a serial number, and the job."""
BEAT = 1.0
POLL_SECONDS = 20.0
"""How long the coordinator holds the poll of a site that dials out."""
HELLO = b""
"""The message that a site answers with its `Identity`, in JSON."""
SITE_NAME = r"^[^\x00-\x20\x7f/.][^\x00-\x1f\x7f/]{0,99}$"


class Identity(BaseModel, frozen=True):
    name: str = Field(pattern=SITE_NAME)
    version: str = Field(max_length=40, description="The release of Sitefit.")


_ID_HEADER, _ID = ID_HEADER.encode(), re.compile(ID.encode())
_CONTENT_TYPE = (b"content-type", MEDIA_TYPE.encode())


def received(request: Request) -> tuple[str, bytes]:
    """The id and the body of a request that has passed the gate."""
    state = request.scope["state"]
    message_id = state["headers"].get(_ID_HEADER, b"")
    if not _ID.fullmatch(message_id):
        raise InvalidJob(f"The header {ID_HEADER} must hold a message's id, such as 1.1.test.")
    return message_id.decode(), state["body"]


class MessageResponse(Response):
    """A message or a reply. It skips the general work of its base, which every round would pay for."""

    background = None

    def __init__(self, message_id: str, body: bytes) -> None:
        self.body = body
        length = (b"content-length", b"%d" % len(body))
        self.raw_headers = [length, _CONTENT_TYPE, (_ID_HEADER, message_id.encode())]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send_body(send, bytes(self.body))


def describe_id(*, required: bool) -> dict[str, Any]:
    """The header for OpenAPI, since the routes that carry messages read it for themselves."""
    schema = {"type": "string", "pattern": ID}
    return {"parameters": [{"name": ID_HEADER, "in": "header", "required": required, "schema": schema}]}
