"""Requests from one service to another: bytes out, bytes back, and no redirects, cookies or decompression."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from sitefit_service import limits, messages
from sitefit_service.tls import checked_address
from sitefit_shared.errors import InvalidSetting

IDLE_SECONDS = 60
"""Less than a service keeps a connection open, so that the caller is first to close it."""
SLOWEST_LINK = 32_000
"""Bytes a second. A body that has left this process may still be on its way."""
PIECE = 2**15
"""Under what a transport buffers, so a body of one piece is never kept waiting."""
TLS_FAILED = "TLS failed"


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    message_id: str | None
    body: bytes


class NoAnswer(Exception):
    def __init__(self, reason: str, sent: int = 0, received: int = 0) -> None:
        super().__init__(reason)
        self.sent = sent
        self.received = received


@dataclass(frozen=True, slots=True)
class Proxy:
    address: str
    login: str | None = field(default=None, repr=False)
    """As a header's value. From an address, aiohttp would send a password in Latin-1."""


def proxy_for(url: str) -> Proxy | None:
    """The proxy that HTTPS_PROXY and NO_PROXY name. Plain HTTP takes none, as it would show the token."""
    target, proxy = urlsplit(url), getproxies().get("https")
    if target.scheme != "https" or not proxy or proxy_bypass(target.netloc):
        return None
    try:
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        address = checked_address(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", private_network=True)
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        return Proxy(address, aiohttp.encode_basic_auth(user, password) if user else None)
    except ValueError, InvalidSetting:
        raise InvalidSetting(
            "HTTPS_PROXY must look like http://host:port or http://user:password@host:port"
        ) from None


class Dialler:
    """Made on the event loop. It keeps connections to any number of peers."""

    def __init__(self, context: ssl.SSLContext, silence: float, proxy: Proxy | None = None) -> None:
        """`silence` is how many seconds a peer may go without sending or accepting a byte."""
        self._silence = silence
        self._proxy_headers = {"Proxy-Authorization": proxy.login} if proxy and proxy.login else None
        # A container that restarts keeps its name and not its address, so names are not cached.
        pool = aiohttp.TCPConnector(ssl=context, limit=0, keepalive_timeout=IDLE_SECONDS, use_dns_cache=False)
        self._session = aiohttp.ClientSession(
            connector=pool,
            proxy=proxy.address if proxy else None,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def request(
        self,
        method: str,
        url: str,
        token: str,
        body: bytes,
        *,
        media_type: str = messages.MEDIA_TYPE,
        message_id: str | None = None,
        held: float = 0,
        on_start: Callable[[str], object] | None = None,
    ) -> Answer:
        """The peer may keep it for `held` seconds. `on_start` gets the id of an answer before its body."""
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept-Encoding": "identity",
            "Content-Type": media_type,
            "Content-Length": str(len(body)),
        }
        if message_id:
            headers[messages.ID_HEADER] = message_id
        patience = self._silence + held + len(body) / SLOWEST_LINK
        chunks, size = [], 0
        try:
            async with (
                asyncio.timeout(None) as stall,
                self._session.request(
                    method,
                    url,
                    headers=headers,
                    proxy_headers=self._proxy_headers,
                    data=body if len(body) <= PIECE else _in_pieces(body, stall, patience),
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(connect=self._silence, sock_read=patience),
                ) as response,
            ):
                stall.reschedule(None)
                answered = response.headers.get(messages.ID_HEADER) or None
                if on_start and answered:
                    on_start(answered)
                while chunk := await response.content.readany():
                    chunks.append(chunk)
                    size += len(chunk)
                    if size > limits.MESSAGE:
                        return Answer(413, None, b"")
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            if reason := _why_unsent(error):
                raise NoAnswer(reason) from None
            silent = isinstance(error, TimeoutError)
            reason = "it fell silent" if silent else "it hung up, or does not speak HTTP"
            raise NoAnswer(reason, len(body), size) from None
        return Answer(response.status, answered, b"".join(chunks))

    async def aclose(self) -> None:
        await self._session.close()


async def _in_pieces(body: bytes, stall: asyncio.Timeout, seconds: float) -> AsyncIterator[memoryview]:
    """aiohttp starts its clock only once a body is written, so it would wait for ever on a full socket."""
    for start in range(0, len(body), PIECE):
        stall.reschedule(asyncio.get_running_loop().time() + seconds)
        yield memoryview(body)[start : start + PIECE]


def _why_unsent(error: Exception) -> str | None:
    """None if a connection was made."""
    match error:
        case (
            aiohttp.ClientConnectorCertificateError(certificate_error=cause)
            | aiohttp.ClientConnectorSSLError(os_error=cause)
            | aiohttp.ClientConnectorError(os_error=ConnectionResetError() as cause)
        ):
            reason = getattr(cause, "verify_message", None) or getattr(cause, "reason", None)
            words = (reason or "no handshake").rstrip(".")
            return f"{TLS_FAILED}: {words}; check https://, the host's name and --ca"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status} {error.message}"
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            return "no connection: refused"
        case aiohttp.ClientConnectorError():
            return f"no connection: {error.os_error}"
        case aiohttp.ConnectionTimeoutError():
            return "no connection: timed out"
        case ValueError():
            return "no connection: the address is not valid"
    return None
