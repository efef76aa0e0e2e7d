"""What the dialler relies on aiohttp for, against peers that the tests write."""

import asyncio
import base64
import gzip
import re
import ssl
from contextlib import AsyncExitStack, aclosing

import pytest

from sitefit_service import dialler as dialling
from sitefit_service import limits
from sitefit_service.dialler import Answer, Dialler, NoAnswer, proxy_for
from tests.processes import free_port

pytestmark = pytest.mark.anyio
CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def reply(body=b"", status=200, *headers):
    lines = [f"HTTP/1.1 {status} Words", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Peers(AsyncExitStack):
    async def serve(self, *replies, read_bodies=True):
        """Gives each request the next reply: None hangs up, and after the last it says nothing."""
        self.heads, left, done = [], list(replies), asyncio.Event()
        self.callback(done.set)

        async def talk(reader, writer):
            self.callback(writer.transport.abort)
            while left:
                self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                if read_bodies and (length := re.search(r"Content-Length: (\d+)", head)):
                    await reader.readexactly(int(length[1]))
                if (answer := left.pop(0)) is None:
                    writer.close()
                    return
                writer.write(answer)
            await done.wait()

        server = await asyncio.start_server(talk, "127.0.0.1", 0)
        self.callback(server.close)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def dialler(self, silence=30, proxy=None):
        return await self.enter_async_context(aclosing(Dialler(CONTEXT, silence, proxy)))

    async def failure(self, url, body=b"abc", **options):
        with pytest.raises(NoAnswer) as caught:
            await (await self.dialler(**options)).request("POST", url, "secret", body)
        return str(caught.value), caught.value.sent, caught.value.received


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
async def peers():
    async with Peers() as peers:
        yield peers


async def test_an_answer_comes_as_it_was_sent_and_leaves_no_trace_on_the_next(peers):
    packed = gzip.compress(b"x" * 1000)
    headers = ("Location: /elsewhere", "Set-Cookie: a=b", "Content-Encoding: gzip", "Sitefit-Message: 1.1.a")
    url, dialler = await peers.serve(reply(packed, 307, *headers), reply()), await peers.dialler()
    assert await dialler.request("POST", url, "secret", b"abc") == Answer(307, "1.1.a", packed)
    assert await dialler.request("POST", url, "secret", bytes(10**5)) == Answer(200, None, b"")
    assert not re.search("cookie|gzip|chunked", peers.heads[1], re.IGNORECASE)


async def test_a_message_is_never_sent_again_uncounted(peers):
    url, dialler = await peers.serve(reply(), None, reply()), await peers.dialler()
    await dialler.request("POST", url, "secret", b"abc")
    with pytest.raises(NoAnswer, match="hung up"):
        await dialler.request("POST", url, "secret", b"abc")
    assert len(peers.heads) == 2


async def test_silence_ends_a_request_at_any_stage(peers, monkeypatch):
    monkeypatch.setattr(dialling, "SLOWEST_LINK", 1e12)
    url = await peers.serve()
    assert await peers.failure(url, silence=0.1) == ("it fell silent", 3, 0)
    assert await peers.failure(url, bytes(2**25), silence=0.1) == ("it fell silent", 2**25, 0)
    assert await peers.failure(url.replace("http", "https"), silence=0.1) == (
        "no connection: timed out",
        0,
        0,
    )
    assert await peers.failure(await peers.serve(reply(b"12345")[:-1]), silence=0.3) == (
        "it fell silent",
        3,
        4,
    )


async def test_a_refusal_is_heard_while_a_large_body_is_still_leaving(peers):
    url = await peers.serve(reply(b"no", 413), read_bodies=False)
    answer = await (await peers.dialler()).request("POST", url, "secret", bytes(2**25))
    assert answer == Answer(413, None, b"no")


async def test_an_answer_over_the_limit_is_dropped(peers, monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE", 4)
    url = await peers.serve(reply(b"12345"))
    assert await (await peers.dialler()).request("POST", url, "secret", b"") == Answer(413, None, b"")


@pytest.mark.parametrize(
    "answer", [b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n"]
)
async def test_what_is_not_http_is_no_answer(peers, answer):
    assert await peers.failure(await peers.serve(answer)) == ("it hung up, or does not speak HTTP", 3, 0)


async def test_a_connection_that_fails_says_why_and_counts_no_bytes(peers):
    assert await peers.failure(f"http://127.0.0.1:{free_port()}") == ("no connection: refused", 0, 0)
    for greet in (
        lambda _, writer: writer.close(),
        lambda _, writer: writer.write(reply()) or writer.close(),
    ):
        async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
            reason, sent, _ = await peers.failure(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        assert (reason.partition(":")[0], sent) == ("TLS failed", 0)


async def test_a_proxy_gets_its_own_password_and_never_the_token(peers, monkeypatch):
    address = await peers.serve(reply(b"", 407))
    monkeypatch.setenv("https_proxy", address.replace("//", "//me:p%40ss%C3%A9@"))
    monkeypatch.setenv("no_proxy", "")
    proxy = proxy_for("https://127.0.0.1:1")
    assert await peers.failure("https://127.0.0.1:1", proxy=proxy) == ("the proxy answered 407 Words", 0, 0)
    assert base64.b64encode("me:p@ssé".encode()).decode() in peers.heads[0]
    assert "secret" not in peers.heads[0]
