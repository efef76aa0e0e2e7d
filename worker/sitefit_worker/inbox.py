"""The messages that a site is working on, whichever way they came."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from prometheus_client import CollectorRegistry, Counter, Gauge

from sitefit_service.app import VERSION
from sitefit_service.messages import HELLO, Identity

log = logging.getLogger(__name__)

CALLER = "coordinator"
"""The name of a worker's first token, and of whoever it dials."""
THREADS = 16
"""More than there are cores, so that a few long computations do not hold up every small job."""
QUICK_BYTES = 16_384
"""No longer message is answered on the event loop."""
UNCLAIMED_SECONDS = 30
"""How long the reply to a slow message waits for the coordinator to come back for it."""

type Handler = Callable[[bytes, str], bytes]


class Inbox:
    """A message that comes again while it is being worked on joins that work."""

    def __init__(
        self, name: str, handle: Handler, is_quick: Callable[[bytes], bool] = lambda message: False
    ) -> None:
        self._hello = Identity(name=name, version=VERSION).model_dump_json().encode()
        self._handle, self._is_quick = handle, is_quick
        self._threads = ThreadPoolExecutor(THREADS, "message")
        self._work: dict[tuple[str, str], asyncio.Future[bytes]] = {}
        self.registry = registry = CollectorRegistry()
        self._handled = Counter("sitefit_messages", "Messages that this site answered.", registry=registry)
        self._seconds = Counter("sitefit_work_seconds", "Time spent on them.", registry=registry)
        Gauge("sitefit_messages_open", "Messages in hand.", registry=registry).set_function(
            lambda: len(self._work)
        )

    def accept(self, caller: str, message_id: str, message: bytes) -> asyncio.Future[bytes]:
        if work := self._work.get((caller, message_id)):
            return work
        loop = asyncio.get_running_loop()
        # In a thread, a greeting would queue behind long computations.
        if message == HELLO or (len(message) <= QUICK_BYTES and self._is_quick(message)):
            work = loop.create_future()
            work.set_result(self._hello if message == HELLO else self._answer(caller, message_id, message))
            return work
        work = loop.run_in_executor(self._threads, self._answer, caller, message_id, message)
        work.add_done_callback(lambda _: loop.call_later(UNCLAIMED_SECONDS, self.forget, caller, message_id))
        self._work[caller, message_id] = work
        return work

    def find(self, caller: str, message_id: str) -> asyncio.Future[bytes] | None:
        return self._work.get((caller, message_id))

    def forget(self, caller: str, message_id: str) -> None:
        """Drop a reply. Work that is under way stays: the message may have come a second time."""
        if (work := self._work.get((caller, message_id))) and work.done():
            del self._work[caller, message_id]

    def close(self) -> None:
        """Finish the messages that have begun, so that the audit log is whole, and drop the rest."""
        self._threads.shutdown(cancel_futures=True)

    def _answer(self, caller: str, message_id: str, message: bytes) -> bytes:
        started = perf_counter()
        reply = self._handle(message, caller)
        seconds = perf_counter() - started
        self._handled.inc()
        self._seconds.inc(seconds)
        if log.isEnabledFor(logging.DEBUG):
            job = message_id.rpartition(".")[2]
            log.debug("Answered", extra={"job": job, "caller": caller, "seconds": seconds})
        return reply
