"""A worker that only dials out: it joins with a one-time code, then long-polls its coordinator."""

import asyncio
import hashlib
import logging
import random
import re
from contextlib import closing, suppress
from time import monotonic
from typing import Any

import msgspec

from sitefit_service import messages
from sitefit_service.dialler import Answer, Dialler, NoAnswer, proxy_for
from sitefit_service.shelf import SqliteShelf
from sitefit_service.tls import checked_address, client_context
from sitefit_service.tokens import SECRET, new_secret
from sitefit_shared.errors import InvalidSetting, Unauthorized
from sitefit_worker.inbox import CALLER, Inbox
from sitefit_worker.settings import WorkerSettings

log = logging.getLogger(__name__)

SILENCE = 10.0
LONGEST_PAUSE = 2.0
SPARE_LANES = 2
LARGE_REPLY = 2**16
"""Bytes that may take longer than a beat to send over a poor link."""


class Membership(msgspec.Struct, frozen=True):
    name: str
    token: str


class Uplink:
    """Requests to the coordinator."""

    def __init__(self, url: str, settings: WorkerSettings) -> None:
        self._url = checked_address(url, settings.private_network)
        self._dialler = Dialler(client_context(settings.ca), SILENCE, proxy_for(self._url))
        self._down_since: float | None = None

    async def post(self, route: str, token: str, body: bytes, **options: Any) -> Answer:
        answer = await self._dialler.request("POST", f"{self._url}/v1/relay/{route}", token, body, **options)
        if answer.status == 401:
            raise Unauthorized(
                f"The coordinator at {self._url} refuses this site's code or token. Ask its admin "
                "for a new code (`sitefit site add NAME`), and give it as --code."
            )
        if answer.status not in (200, 204):
            raise NoAnswer(f"it answered with HTTP {answer.status}")
        if self._down_since is not None:
            log.info("Reached the coordinator again")
            self._down_since = None
        return answer

    async def post_json(self, route: str, token: str, body: object) -> bytes:
        return (await self.post(route, token, msgspec.json.encode(body), media_type="application/json")).body

    async def back_off(self, reason: NoAnswer) -> None:
        """Pause for longer as an outage goes on, and out of step with other sites."""
        if self._down_since is None:
            log.warning("Cannot reach the coordinator at %s (%s). Trying again.", self._url, reason)
            self._down_since = monotonic()
        await asyncio.sleep(
            min(0.05 + monotonic() - self._down_since, LONGEST_PAUSE) * random.uniform(0.5, 1)
        )

    async def aclose(self) -> None:
        await self._dialler.aclose()


async def join(uplink: Uplink, settings: WorkerSettings) -> Membership:
    """The membership that the code gave or now gives; with no code, the latest one."""
    with closing(SqliteShelf(settings.state / "membership.db")) as shelf:
        stored = await shelf.get("current")
        current = msgspec.json.decode(stored, type=Membership) if stored else None
        if settings.code is None:
            if current is None:
                raise InvalidSetting("The first --join needs --code. `sitefit site add NAME` makes one.")
            return current
        if not re.fullmatch(SECRET, settings.code):
            raise InvalidSetting("--code is not a one-time code. `sitefit site add NAME` makes one.")
        # The secret is stored before it is sent, so that a crash or a lost reply does not waste the code.
        key = hashlib.sha256(settings.code.encode()).hexdigest()
        if (secret := await shelf.get(key)) is None:
            await shelf.put(key, secret := new_secret().encode())
        if current and current.token == secret.decode():
            return current
        membership = await _redeem(uplink, settings.code, secret.decode())
        await shelf.put("current", msgspec.json.encode(membership))
        log.info("Joined", extra={"site": membership.name})
        return membership


async def _redeem(uplink: Uplink, code: str, secret: str) -> Membership:
    while True:
        try:
            try:
                reply = await uplink.post_json("join", code, {"token": secret})
            except Unauthorized:
                reply = await uplink.post_json("join", secret, {"token": secret})
            return Membership(messages.Identity.model_validate_json(reply).name, secret)
        except NoAnswer as reason:
            await uplink.back_off(reason)
        except ValueError:
            raise InvalidSetting(
                "What answers at --join is not a Sitefit coordinator. Check the URL."
            ) from None


class Poller:
    """Each lane hands in a reply and waits for the next message in one request, so a round is one trip.

    A lane that takes a message starts another if none is left waiting: a long job holds up no other.
    """

    def __init__(self, uplink: Uplink, token: str, inbox: Inbox) -> None:
        self._uplink = uplink
        self._token = token
        self._inbox = inbox
        self._lanes = asyncio.TaskGroup()
        self._waiting = 0
        self._in_hand: set[str] = set()

    async def run(self) -> None:
        """Poll until cancelled, or until the coordinator refuses the token."""
        try:
            async with self._lanes:
                self._add_lane()
                await self._report_work()
        except* Unauthorized as refusals:
            raise refusals.exceptions[0] from None

    def _add_lane(self) -> None:
        self._waiting += 1
        self._lanes.create_task(self._lane())

    async def _lane(self) -> None:
        answer = None
        while True:
            try:
                taken = await self._poll(answer)
            except NoAnswer as reason:
                # The coordinator sends again whatever it has no reply to.
                taken = None
                await self._uplink.back_off(reason)
            if taken is None:
                answer = None
                if self._waiting > SPARE_LANES:
                    self._waiting -= 1
                    return
                continue
            self._waiting -= 1
            if not self._waiting:
                self._add_lane()
            answer = await self._work_on(*taken)
            self._waiting += 1

    async def _poll(self, answer: tuple[str, bytes] | None) -> tuple[str, bytes] | None:
        answered, reply = answer or (None, b"")
        arriving: list[str] = []

        def on_start(message_id: str) -> None:
            arriving.append(message_id)
            self._in_hand.add(message_id)

        try:
            found = await self._uplink.post(
                "poll", self._token, reply, message_id=answered, held=messages.POLL_SECONDS, on_start=on_start
            )
        finally:
            self._in_hand.difference_update(arriving)
        if found.status == 204:
            return None
        if found.message_id is None:
            raise NoAnswer("its answer is not a coordinator's")
        return found.message_id, found.body

    async def _work_on(self, message_id: str, message: bytes) -> tuple[str, bytes] | None:
        """The answer, unless it has been handed in already."""
        self._in_hand.add(message_id)
        try:
            reply = await self._inbox.accept(CALLER, message_id, message)
            if len(reply) < LARGE_REPLY:
                return message_id, reply
            with suppress(NoAnswer):
                await self._uplink.post("reply", self._token, reply, message_id=message_id)
            return None
        finally:
            self._in_hand.discard(message_id)
            self._inbox.forget(CALLER, message_id)

    async def _report_work(self) -> None:
        while True:
            await asyncio.sleep(messages.BEAT)
            if self._in_hand:
                with suppress(NoAnswer, TimeoutError):
                    async with asyncio.timeout(2 * messages.BEAT):
                        await self._uplink.post_json("working", self._token, {"messages": self._in_hand})
