"""What uvicorn's fast HTTP protocol leaves undone."""

import asyncio
from typing import cast, override

from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sitefit_service import limits

PIECE = 2**20


async def send_body(send: Send, body: bytes) -> None:
    """Uvicorn counts a connection as idle once it has been handed the last byte, however many it still holds.

    With TLS it would then cut a long transfer short. Between pieces it waits for the caller.
    """
    for start in range(0, len(body) or 1, PIECE):
        end = start + PIECE
        await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})


class Connection(HttpToolsProtocol):
    """Bounds a request's head, hangs up on a caller that falls silent, and sends a response in one piece.

    Left alone, uvicorn keeps headers of any length, before any token is checked, and its only time-out
    runs from the end of a response to the next byte.
    """

    _in_head = False
    _head = 0

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_more()

    @override
    def data_received(self, data: bytes | memoryview) -> None:
        # The read in which a head starts may be mostly an earlier request's body, so it does not count.
        self._head += len(data) if self._in_head else 0
        super().data_received(data)
        if self._in_head and self._head > limits.HEAD:
            self.send_400_response("The headers are too large.")
        elif self.cycle is None or self.cycle.more_body or self.cycle.response_complete:
            self._expect_more()

    @override
    def on_message_begin(self) -> None:
        self._in_head, self._head = True, 0
        super().on_message_begin()

    @override
    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()
        if self.scope["method"] != "HEAD":
            self.cycle.transport = cast(asyncio.Transport, _OnePiece(self.transport))

    def _expect_more(self) -> None:
        if not self.transport.is_closing():
            timer = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)
            self.timeout_keep_alive_task = timer


class _OnePiece:
    """Keeps a response's head until its body is written. Sent apart, each would wake the caller."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        # A stream has no length, and its head must not wait for its first event.
        if self._head is None and b"\r\ncontent-length:" in data:
            self._head = data
        else:
            self._transport.writelines([self._head, data] if self._head else [data])
            self._head = b""
