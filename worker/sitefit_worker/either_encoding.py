"""Lets routes that are written for JSON take and give MessagePack too."""

from collections.abc import Callable, Coroutine
from typing import Any

import msgspec
from fastapi import Request, Response
from fastapi.routing import APIRoute

from sitefit_service.messages import MEDIA_TYPE
from sitefit_shared.errors import InvalidJob
from sitefit_shared.wire.codec import decode


class EitherEncoding(APIRoute):
    """A MessagePack body is read as the JSON that it stands for, and answered in kind."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_json = super().get_route_handler()

        async def handle(request: Request) -> Response:
            if request.headers.get("content-type") != MEDIA_TYPE:
                return await handle_json(request)
            try:
                body = msgspec.json.encode(decode(await request.body(), dict))
            except TypeError:
                raise InvalidJob("The body must hold only what JSON could.") from None

            async def receive() -> dict[str, Any]:
                return {"type": "http.request", "body": body}

            scope = {**request.scope, "headers": [(b"content-type", b"application/json")]}
            response = await handle_json(Request(scope, receive))
            return Response(msgspec.msgpack.encode(msgspec.json.decode(response.body)), media_type=MEDIA_TYPE)

        return handle
