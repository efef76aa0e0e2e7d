"""When a service hangs up, and when it does not."""

import asyncio
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.processes import SITE_TOKEN

pytestmark = pytest.mark.anyio
IDLE = 0.2
HEAD = (
    f"POST /v1/operations HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {SITE_TOKEN}\r\n"
    "Sitefit-Message: 1.1.a\r\nContent-Length: 4\r\n\r\n"
)


async def heard_until_closed(served, *requests):
    """Sends the requests with a long pause after each, and only then starts to read."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(served.url).port)
    with closing(writer):
        for request in requests:
            writer.write(request.encode())
            await asyncio.sleep(2 * IDLE)
        return await asyncio.wait_for(reader.read(), 30)


async def test_a_caller_that_falls_silent_is_hung_up_on_and_one_that_waits_is_not(rig):
    rig.idle_seconds = IDLE
    served = await rig.worker("a", lambda body, caller: time.sleep(2 * IDLE) or body)
    requests = ("", HEAD[:20], f"{HEAD}ec", f"{HEAD}echo", "HEAD /openapi.json HTTP/1.1\r\nHost: a\r\n\r\n")
    *cut_short, whole, bodiless = await asyncio.gather(*(heard_until_closed(served, one) for one in requests))
    assert cut_short == [b""] * 3
    assert whole.startswith(b"HTTP/1.1 20")
    assert bodiless.startswith(b"HTTP/1.1 200")


async def test_a_connection_is_not_idle_while_a_large_reply_is_leaving(rig):
    rig.idle_seconds = IDLE
    served = await rig.worker("a", lambda body, caller: bytes(2**25) if body == b"bulk" else body)
    heard = await heard_until_closed(served, f"{HEAD}bulk", f"{HEAD}echo")
    assert len(heard) > 2**25
    assert heard.endswith(b"echo")
