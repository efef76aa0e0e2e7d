"""A job's view of remote sites: each round fans out on the event loop while the job's thread waits."""

import asyncio
import itertools
import logging
import math
import secrets
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass
from time import monotonic

from sitefit_coordinator.network import Delivery
from sitefit_coordinator.transports.link import Link, Lost, Traffic
from sitefit_service.dialler import TLS_FAILED
from sitefit_service.messages import HELLO
from sitefit_shared.errors import Cancelled, SitefitError, SiteUnavailable

log = logging.getLogger(__name__)

LONGEST_PAUSE = 1.0


@dataclass(frozen=True, slots=True)
class Patience:
    """Seconds to keep trying a site, before and after it has shown that it was up during this job."""

    at_first: float
    later: float


class Exchanges:
    """What all of a coordinator's jobs share: a series of ids, when each site last answered, and a turn."""

    def __init__(self) -> None:
        self.coordinator = secrets.token_hex(6)
        self.last_answer: dict[str, float] = {}
        self.turn = asyncio.Lock()
        self._serial = itertools.count()

    def new_id(self, job_id: str) -> str:
        return f"{self.coordinator}.{next(self._serial):x}.{job_id}"


def _advice(loss: Lost, message: bytes) -> str:
    if str(loss).startswith(TLS_FAILED):
        return (
            "Its certificate must name the host in its address, and come from an authority that the "
            "coordinator's --ca trusts. `sitefit certificate HOST` makes one."
        )
    if message == HELLO:
        return "Start its worker, or check its address."
    return "Start its worker, or name the other sites in `sites`."


class RemoteNetwork:
    """Made on the event loop. `exchange` is for the job's thread, and `ask` for the loop."""

    def __init__(
        self, links: Mapping[str, Link], patience: Patience, job_id: str, exchanges: Exchanges
    ) -> None:
        self._links = links
        self._patience = patience
        self._job_id = job_id
        self._exchanges = exchanges
        self._loop = asyncio.get_running_loop()
        self._born = monotonic()
        self._lock = threading.Lock()
        self._cancelled = False
        self._round: Future[dict[str, Delivery]] | None = None

    @property
    def names(self) -> Sequence[str]:
        return list(self._links)

    def exchange(self, messages: Mapping[str, bytes]) -> Mapping[str, Delivery]:
        try:
            with self._lock:
                if self._cancelled:
                    raise CancelledError
                self._round = pending = asyncio.run_coroutine_threadsafe(self._fan_out(messages), self._loop)
            return pending.result()
        except CancelledError:
            raise Cancelled("The job was cancelled.") from None

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._round:
                self._round.cancel()

    async def _fan_out(self, messages: Mapping[str, bytes]) -> dict[str, Delivery]:
        asks = []
        try:
            # One round starts in each pass of the event loop. Thousands of messages at once would hold the
            # loop up for seconds, and the sites would be blamed for the silence.
            async with self._exchanges.turn:
                # Started eagerly, the first site is at work while the last one's message is being written.
                asks = [
                    self._loop.create_task(self.ask(*each), eager_start=True) for each in messages.items()
                ]
                await asyncio.sleep(0)
            return dict(zip(messages, await asyncio.gather(*asks), strict=True))
        finally:
            for ask in asks:
                ask.cancel()

    async def ask(self, site: str, message: bytes) -> Delivery:
        started = monotonic()
        traffic = Traffic(heard=started)
        message_id = self._exchanges.new_id(self._job_id)
        pause = 0.0
        while True:
            try:
                reply = await self._links[site].send(message_id, message, traffic)
            except SitefitError as error:
                raise error.at(site) from None
            except Lost as loss:
                silence = monotonic() - traffic.heard
                # One loss proves nothing: the connection may only have gone stale.
                if not pause:
                    log.warning("Sending again: %s", loss, extra={"job": self._job_id, "site": site})
                elif silence >= self._patience_with(site, traffic.heard > started):
                    raise SiteUnavailable(
                        f"No answer in {silence:.0f} s ({loss}). {_advice(loss, message)}"
                    ).at(site) from None
                await asyncio.sleep(pause)
                pause = min(2 * pause or 0.05, LONGEST_PAUSE)
            else:
                self._exchanges.last_answer[site] = monotonic()
                return Delivery(reply, traffic.bytes_up, traffic.bytes_down, monotonic() - started)

    def _patience_with(self, site: str, heard_from: bool) -> float:
        # An answer to another job counts too: a site that is merely swamped is not down.
        was_up = heard_from or self._exchanges.last_answer.get(site, -math.inf) > self._born
        return self._patience.later if was_up else self._patience.at_first
