"""What a request may cost: the size of its body, the depth of its JSON, and how often it comes."""

from time import monotonic

import pydantic_core
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from sitefit_shared.errors import InvalidJob, TooLarge, TooMany

MEBIBYTE = 2**20
SMALL_BODY = MEBIBYTE
"""A job, or anything sent without a token."""
BODY = 16 * MEBIBYTE
MESSAGE = 512 * MEBIBYTE
"""A message between coordinator and site."""
HEAD = 2**16
"""A request's line and headers."""
SITE_RATE_FACTOR = 20
BURST_SECONDS = 5
REMEMBERED_CALLERS = 10_000


async def read_body(receive: Receive, declared: int, limit: int) -> bytes:
    chunks, size = [], 0
    while max(declared, size) <= limit:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size <= limit and not message.get("more_body"):
            return b"".join(chunks)
    raise TooLarge(f"The body is over this route's limit of {limit // MEBIBYTE} MiB. Send less at a time.")


def check_json(body: bytes) -> None:
    """Unlike the parser behind the routes, this one stops at 200 levels and at text that is not Unicode."""
    try:
        pydantic_core.from_json(body)
    except ValueError as error:
        raise InvalidJob(f"The body must be valid JSON, at most 200 levels deep: {error}.") from None


class RateLimit:
    """A leaky bucket for each caller, held as the moment when it will be empty."""

    def __init__(self) -> None:
        self._empty_at: dict[str, float] = {}

    def admit(self, caller: str, rate: int) -> None:
        now = monotonic()
        empty_at = max(self._empty_at.get(caller, now), now)
        if empty_at - now >= BURST_SECONDS:
            raise TooMany(f"The limit is {rate} requests a second for each caller. Wait, and try again.")
        if len(self._empty_at) >= REMEMBERED_CALLERS and caller not in self._empty_at:
            del self._empty_at[next(iter(self._empty_at))]
        self._empty_at[caller] = empty_at + 1 / rate
