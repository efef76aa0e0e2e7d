"""A service's process: its socket, its event loop, and how it stops."""

import asyncio
import gc
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sitefit_service.connections import Connection
from sitefit_service.logs import configure_logs
from sitefit_service.settings import ServiceSettings
from sitefit_service.tls import server_context
from sitefit_shared.errors import InvalidSetting

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    import resource

    from uvloop import new_event_loop

log = logging.getLogger(__name__)

KEEP_ALIVE_SECONDS = 75
CLOSING_SECONDS = 3
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_service(settings: ServiceSettings, main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    configure_logs(settings.log_level)
    # While a fit holds the interpreter, each step of a request waits one such interval.
    sys.setswitchinterval(0.002)
    if sys.platform != "win32":
        # Every running job can hold a connection to every site.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if settings.supervised:
        threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    asyncio.run(main(), loop_factory=new_event_loop)


def _stop_with_supervisor() -> None:
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


class Listener:
    """Takes the port at once, so that a mistake shows before data is loaded. With no port it opens none."""

    def __init__(self, settings: ServiceSettings, port: int | None) -> None:
        self._settings = settings
        self._sockets = []
        self._context = None
        self.url = None
        if port is None:
            return
        self._context = server_context(settings)
        host, family = settings.host, socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        try:
            self._sockets.append(socket.create_server((host, port), family=family))
        except (OSError, OverflowError, TypeError) as error:
            cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].rstrip(".")
            raise InvalidSetting(
                f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
            ) from None
        name = f"[{host}]" if family == socket.AF_INET6 else host
        self.url = f"{'https' if self._context else 'http'}://{name}:{self._sockets[0].getsockname()[1]}"

    async def serve(
        self, app: ASGIApp, first_token: str | None, drain: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Serve until SIGINT or SIGTERM, then `drain` while requests are still answered, and return."""
        context = self._context
        config = uvicorn.Config(
            app,
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=self._settings.behind_proxy,
            forwarded_allow_ips="*",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=CLOSING_SECONDS,
            ssl_context_factory=(lambda *_: context) if context else None,
        )
        # Uvicorn raises the signal again once it has stopped, which would cut the caller's clean-up short.
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        # What has been imported lives for good. Unfrozen, each full collection would stall on it.
        gc.freeze()
        await _Server(config, lambda: self._announce(first_token), drain).serve(self._sockets)

    def _announce(self, first_token: str | None) -> None:
        log.info("Ready%s", f" at {self.url}" if self.url else ". This site dials out, so it opens no port")
        if self._settings.supervised:
            print(json.dumps({"url": self.url, "token": first_token}), flush=True)
        elif first_token:
            print(
                f"This service's first token is shown only once. Keep it secret:\n{first_token}", flush=True
            )


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        announce: Callable[[], None],
        drain: Callable[[], Awaitable[None]] | None,
    ) -> None:
        super().__init__(config)
        self._announce = announce
        self._drain = drain

    async def main_loop(self) -> None:
        self._announce()
        await super().main_loop()
        log.info("Stopping")
        if self._drain:
            await self._drain()
