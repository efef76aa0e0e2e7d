"""One contract over the three transports, and what the two remote ones add to it."""

import asyncio
import os
import threading
import time
from dataclasses import dataclass, replace

import pytest

from sitefit_coordinator.transports.local import LocalNetwork
from sitefit_coordinator.transports.remote import Exchanges, Patience, RemoteNetwork
from sitefit_service import messages
from sitefit_shared.errors import BadReply, Cancelled, SiteUnavailable, Unauthorized
from tests.coordinator.serving.inprocess import soon
from tests.processes import SITE_TOKEN, Lab, needs_redis
from tests.proxies import Reply

pytestmark = pytest.mark.anyio
every_transport = pytest.mark.parametrize("kind", ["local", "direct", "outbound"])
remote = pytest.mark.parametrize("kind", ["direct", "outbound"])
TIMEOUT = 1.5


def signed(name):
    return lambda body, caller="": name.encode() + body[::-1]


@dataclass
class Sites:
    network: object
    proxies: dict
    coordinator: object = None

    async def exchange(self, **messages):
        return await asyncio.to_thread(self.network.exchange, messages)


@pytest.fixture
def connect(rig, kind):
    async def connect(handlers, **settings):
        if kind == "local":
            return Sites(LocalNetwork(handlers), {})
        coordinator, served = await rig.coordinator(site_timeout=TIMEOUT, **settings)
        proxies = {}
        for name, handle in handlers.items():
            if kind == "direct":
                proxies[name] = rig.proxy((await rig.worker(name, handle)).url)
                await coordinator.roster.enrol(proxies[name].url, SITE_TOKEN, name)
            else:
                proxies[name] = rig.proxy(served.url)
                await rig.outbound_worker(
                    proxies[name].url, await coordinator.roster.invite(name), handle, name
                )
        return Sites(await coordinator.roster.network("job"), proxies, coordinator)

    return connect


@every_transport
async def test_each_named_site_answers_its_own_message(connect):
    sites = await connect({name: signed(name) for name in ("a", "b", "é")})
    assert list(sites.network.names) == ["a", "b", "é"]
    for number in range(5):
        replies = await sites.exchange(**{"é": b"12", "a": b"%d3" % number})
        assert {name: reply.body for name, reply in replies.items()} == {
            "é": "é21".encode(),
            "a": b"a3%d" % number,
        }
    assert await sites.exchange() == {}


@every_transport
@pytest.mark.parametrize("size", [1, 3_000_000])
async def test_bytes_arrive_whole_and_are_counted(connect, size):
    sites, message = await connect({"abc": signed("abc")}), os.urandom(size)
    delivery = (await sites.exchange(abc=message))["abc"]
    assert delivery.body == b"abc" + message[::-1]
    assert (delivery.bytes_down, delivery.bytes_up) == (size, size + 3)


@every_transport
async def test_a_slow_message_holds_up_no_other(connect):
    together = threading.Barrier(4, timeout=30)
    sites = await connect({"a": lambda body, caller="": together.wait() * b"" + body})
    replies = await asyncio.gather(*(sites.exchange(a=b"%d" % number) for number in range(4)))
    assert [reply["a"].body for reply in replies] == [b"0", b"1", b"2", b"3"]


@remote
async def test_a_long_computation_is_neither_a_failure_nor_done_twice(connect):
    calls = []

    def slow(body, caller):
        calls.append(caller)
        time.sleep(1.5 * TIMEOUT)
        return body

    sites = await connect({"a": slow}, start_deadline=0, site_deadline=0)
    delivery = (await sites.exchange(a=b"xyz"))["a"]
    assert (delivery.body, delivery.bytes_down, calls) == (b"xyz", 3, ["coordinator"])


@remote
async def test_a_lost_or_repeated_reply_is_not_mistaken_for_the_answer(connect):
    sites = await connect({"a": signed("a")})
    seen = []

    def meddle(body, forward):
        seen.append(forward())
        return {2: None, 3: seen[0]}.get(len(seen), seen[-1])

    sites.proxies["a"].meddle = meddle
    for number in range(6):
        assert (await sites.exchange(a=b"%d" % number))["a"].body == b"a%d" % number
    assert len(seen) > 3


@remote
async def test_cancelling_frees_a_job_that_waits_for_a_site(connect):
    entered, leave = threading.Event(), threading.Event()
    sites = await connect({"a": lambda body, caller: entered.set() or leave.wait(30) * b"late"})
    waiting = asyncio.create_task(sites.exchange(a=b"x"))
    await soon(entered.is_set)
    sites.network.cancel()
    for attempt in (waiting, sites.exchange(a=b"x")):
        with pytest.raises(Cancelled):
            await attempt
    leave.set()


@pytest.mark.parametrize("kind", ["direct"])
async def test_a_site_is_waited_for_only_once_it_has_answered_some_job(connect):
    sites = await connect({"a": signed("a")}, start_deadline=0)
    proxy, refused = sites.proxies["a"], []
    proxy.meddle = lambda body, forward: None
    with pytest.raises(SiteUnavailable, match="Site a: No answer") as caught:
        await sites.exchange(a=b"x")
    assert caught.value.site == "a"
    proxy.release()
    await (await sites.coordinator.roster.network("another")).ask("a", b"x")
    proxy.meddle = lambda body, forward: forward() if len(refused) == 4 else refused.append(body)
    delivery = (await sites.exchange(a=b"xy"))["a"]
    assert (delivery.body, delivery.bytes_down) == (b"ayx", 5 * 2)


@pytest.mark.parametrize("kind", ["direct"])
async def test_a_site_that_said_it_was_working_is_waited_for(connect):
    sites, mishaps = (
        await connect({"a": signed("a")}, start_deadline=0),
        [Reply(202, {}, b""), None, None, None],
    )
    sites.proxies["a"].meddle = lambda body, forward: mishaps.pop(0) if mishaps else forward()
    assert (await sites.exchange(a=b"xy"))["a"].body == b"ayx"


async def test_rounds_that_are_due_together_start_in_turn():
    loop, events = asyncio.get_running_loop(), []

    class Link:
        async def send(self, message_id, message, traffic):
            events.append("sent")
            loop.call_soon(events.append, "loop went on")
            return message

    network = RemoteNetwork({"a": Link()}, Patience(0, 0), "job", Exchanges())
    await asyncio.gather(*(network._fan_out({"a": b"x"}) for _ in range(3)))
    assert events == ["sent", "loop went on"] * 3


@pytest.mark.parametrize("kind", ["direct"])
@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (lambda reply: Reply(200, {}, b"<html>"), BadReply, "not a Sitefit worker"),
        (lambda reply: replace(reply, status=404), BadReply, "HTTP 404"),
        (lambda reply: replace(reply, status=401), SiteUnavailable, "token"),
        (lambda reply: replace(reply, status=502), SiteUnavailable, "HTTP 502"),
    ],
)
async def test_an_answer_that_is_not_a_workers_is_explained(connect, spoil, error, words):
    sites = await connect({"a": signed("a")}, start_deadline=0)
    sites.proxies["a"].meddle = lambda body, forward: spoil(forward())
    with pytest.raises(error, match=f"Site a: .*{words}"):
        await sites.exchange(a=b"x")


async def test_a_site_that_never_dialled_in_fails_and_is_left_no_stale_work(rig):
    coordinator, _ = await rig.coordinator(site_timeout=TIMEOUT, start_deadline=0)
    await coordinator.roster.invite("a")
    with pytest.raises(SiteUnavailable, match="has not dialled in"):
        await (await coordinator.roster.network("job")).ask("a", b"x")
    assert await coordinator.roster.relay.next_for("a") is None


async def test_a_code_works_once_and_a_removed_site_stops(rig):
    coordinator, served = await rig.coordinator()
    code = await coordinator.roster.invite("a")
    polling = await rig.outbound_worker(served.url, code, signed("a"))
    with pytest.raises(Unauthorized, match="new code"):
        await rig.outbound_worker(served.url, code, signed("a"), folder="thief")
    network = await coordinator.roster.network("job")
    await network.ask("a", b"x")
    await coordinator.roster.remove("a")
    with pytest.raises(Unauthorized):
        await asyncio.wait_for(polling, messages.POLL_SECONDS / 2)


async def test_a_join_whose_reply_is_lost_does_not_waste_the_code(rig):
    coordinator, served = await rig.coordinator()
    proxy = rig.proxy(served.url)
    proxy.meddle = lambda body, forward: forward() and proxy.release()
    await rig.outbound_worker(proxy.url, await coordinator.roster.invite("a"), signed("a"))
    assert [site.reachable for site in await coordinator.roster.health()] == [True]


@needs_redis
async def test_a_site_that_polls_one_coordinator_serves_another(rig):
    store = rig.enter_context(Lab(rig.folder)).redis().url
    (asking, _), (_, polled) = await rig.coordinator(store=store), await rig.coordinator(store=store)
    await rig.outbound_worker(polled.url, await asking.roster.invite("a"), signed("a"))
    assert (await (await asking.roster.network("job")).ask("a", b"xy")).body == b"ayx"
