"""One contract, over both stores."""

import asyncio
import math
import sqlite3
import stat
import uuid
from contextlib import AsyncExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
import redis

from sitefit_coordinator.lifecycle import TRANSITIONS, JobRecord, Status
from sitefit_coordinator.stores import open_store, redis_server
from sitefit_coordinator.stores.mailboxes import LocalMailboxes
from sitefit_shared.errors import Conflict, Incompatible, InvalidSetting, StorageFailure
from tests.coordinator.serving.inprocess import blank_fit, soon
from tests.processes import Lab, free_port, needs_redis

pytestmark = pytest.mark.anyio
LEASE = 0.3
only_redis = pytest.mark.parametrize("url", [pytest.param("redis", marks=needs_redis)], indirect=True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("redis")) as lab:
        yield lab.redis()


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=needs_redis)])
def url(request):
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("server").url
    with redis.from_url(url) as client:
        client.flushall()
    return url


@pytest.fixture
async def connect(url, tmp_path):
    async with AsyncExitStack() as stack:

        async def connect():
            store = await stack.enter_async_context(open_store(tmp_path / "state", url))
            await store.join_queue(LEASE)
            return store

        yield connect


@pytest.fixture
async def store(connect):
    return await connect()


def new_job(analyst="ana"):
    request = {"formula": "y ~ x"}
    return JobRecord(
        id=uuid.uuid7().hex, status="queued", request=request, analyst=analyst, created=datetime.now(UTC)
    )


async def added(store, analyst="ana"):
    record = new_job(analyst)
    return await store.add(record, record.id, 100)


async def changed(store, record, event, **parts):
    after = record.after(event)
    assert await store.replace(record, after, parts)
    return after


async def offers_nothing(store, seconds=0.1):
    try:
        await asyncio.wait_for(store.take(), seconds)
    except TimeoutError:
        return True
    return False


def test_an_ended_job_never_changes():
    assert not any(status.ended for status, _ in TRANSITIONS)
    assert set(TRANSITIONS.values()) == set(Status)
    with pytest.raises(Conflict, match="already 'cancelled'"):
        new_job().after("cancel").after("start")


async def test_a_job_reads_back_as_it_was_written(store):
    running = await changed(store, await added(store), "start", rounds=b"[1]")
    result = blank_fit().result.model_copy(
        update={"fit": {"aic": -math.inf, "df_residual": 3, "tiny": 5e-324}}
    )
    done = running.after("succeed", result=result)
    assert await store.replace(running, done, {"fitted": b"{}"})
    assert await store.get(done.id) == done
    assert (await store.part(done.id, "rounds"), await store.part(done.id, "fitted")) == (b"[1]", b"{}")
    assert await store.get("0" * 32) is await store.part("0" * 32, "rounds") is None


async def test_a_key_makes_one_job_however_many_race(store):
    stored = await asyncio.gather(*(store.add(new_job(), "key", 100) for _ in range(10)))
    assert len({record.id for record in stored}) == await store.unfinished() == 1


async def test_a_full_queue_refuses_until_a_job_ends(store):
    first = await store.add(new_job(), "first", 1)
    assert await store.add(new_job(), "second", 1) is None
    assert await store.add(new_job(), "first", 1) == first
    await changed(store, first, "cancel")
    assert await store.add(new_job(), "second", 1)


async def test_pages_run_from_newest_to_oldest(store):
    jobs = [await added(store, analyst) for analyst in "ababa"]
    assert await store.page(None, None, 2) == [jobs[4], jobs[3]]
    assert await store.page(None, jobs[3].id, 10) == jobs[2::-1]
    assert await store.page("b", None, 10) == [jobs[3], jobs[1]]


async def test_jobs_are_taken_in_order_and_once(store):
    jobs = [await added(store) for _ in range(3)]
    assert [await store.take() for _ in jobs] == [job.id for job in jobs]
    assert await offers_nothing(store)


async def test_a_released_job_is_offered_again_unless_it_ended(store):
    kept, ended = await added(store), await added(store)
    await store.take(), await store.take()
    await changed(store, ended, "cancel")
    await store.release(ended.id)
    await store.release(kept.id)
    assert await store.take() == kept.id


async def test_a_superseded_attempt_cannot_write(store):
    first = await changed(store, await added(store), "start")
    second = await changed(store, first, "start")
    assert not await store.replace(first, first.after("succeed"), {"fitted": b"stale"})
    assert await store.part(first.id, "fitted") is None
    cancelled = await changed(store, second, "cancel")
    assert not await store.replace(second, second.after("succeed"), {})
    assert await store.get(first.id) == cancelled


async def test_the_job_of_a_dead_coordinator_goes_to_the_next(store, connect):
    job = await added(store)
    await store.take()
    await changed(store, job, "start")
    await store.close()
    assert await (await connect()).take() == job.id


async def test_pruning_deletes_only_jobs_that_ended_before_the_time(store):
    old = await changed(store, await store.add(new_job(), "key", 9), "cancel", rounds=b"[]")
    waiting = await added(store)
    assert await store.prune(old.finished - timedelta(seconds=1)) == 0
    assert await store.prune(old.finished + timedelta(days=1)) == 1
    assert await store.page(None, None, 9) == await store.page("ana", None, 9) == [waiting]
    assert await store.part(old.id, "rounds") is None
    assert (await store.add(new_job(), "key", 9)).id != old.id


async def test_shelves_keep_records_in_order_of_key(store):
    for key in ("é", "b", "a"):
        await store.sites.put(key, key.encode())
    assert await store.sites.values() == [b"a", b"b", "é".encode()]
    assert await store.tokens.values() == []
    assert sorted(await asyncio.gather(store.sites.remove("a"), store.sites.remove("a"))) == [False, True]
    assert (await store.sites.get("a"), await store.sites.get("b")) == (None, b"b")


async def test_mail_comes_in_order_and_can_be_withdrawn(store):
    boxes = store.mailboxes or LocalMailboxes()
    waiting = asyncio.create_task(boxes.pop("box", 3))
    await boxes.push("box", b"1")
    assert await waiting == b"1"
    for item in (b"2", b"3", b"4"):
        await boxes.push("box", item)
    assert (await boxes.withdraw("box", b"3"), await boxes.withdraw("box", b"1")) == (True, False)
    assert [await boxes.pop("box", 0.01) for _ in range(3)] == [b"2", b"4", None]


async def test_a_newer_format_is_refused(store, connect, url, tmp_path):
    await store.close()
    if url:
        with redis.from_url(url) as client:
            client.set("sitefit:format", 99)
    else:
        with closing(sqlite3.connect(tmp_path / "state/jobs.db")) as database:
            database.execute("PRAGMA user_version = 99")
    with pytest.raises(Incompatible, match="format 99"):
        await connect()


@only_redis
async def test_a_renewed_lease_keeps_other_coordinators_off(store, connect):
    other = await connect()
    await other.join_queue(2)
    job = await added(store)
    await store.take()
    await store.release(job.id)
    await store.renew(job.id)
    assert await offers_nothing(other)


@only_redis
async def test_a_full_redis_refuses_new_jobs_and_can_still_be_pruned(store, url):
    ended = await changed(store, await added(store), "cancel")
    with redis.from_url(url) as client:
        client.config_set("maxmemory", 1)
        try:
            with pytest.raises(StorageFailure, match="has room"):
                await added(store)
            assert await store.prune(ended.finished + timedelta(days=1)) == 1
        finally:
            client.config_set("maxmemory", 0)
    assert await store.unfinished() == 0


@needs_redis
@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"appendonly": "no"}, "'appendonly yes'"),
        ({"appendfsync": "everysec"}, "'appendfsync always'"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "'maxmemory-policy noeviction'"),
    ],
)
async def test_a_redis_that_can_lose_jobs_is_refused_unless_accepted(tmp_path, settings, advice):
    with Lab(tmp_path) as lab, redis.from_url(url := lab.redis().url) as client:
        for name, value in settings.items():
            client.config_set(name, value)
        async with open_store(tmp_path, url) as store:
            with pytest.raises(InvalidSetting, match=f"Set {advice} in"):
                await store.join_queue(LEASE)
            await store.join_queue(LEASE, lossy=True)


@only_redis
async def test_a_stale_connection_is_replaced_but_no_command_is_sent_twice(store, url):
    with redis.from_url(url) as client:
        client.client_kill_filter(_type="normal")
        await asyncio.sleep(0.05)
        assert await store.unfinished() == 0
        waiting = asyncio.create_task(store.mailboxes.pop("box", 3))
        await soon(lambda: client.info("clients")["blocked_clients"])
        client.client_kill_filter(_type="normal")
    with pytest.raises(StorageFailure):
        await waiting


@only_redis
async def test_a_large_value_is_given_longer_than_a_small_one(store, url, monkeypatch):
    job = await added(store)
    monkeypatch.setattr(redis_server, "COMMAND_SECONDS", 0.05)
    monkeypatch.setattr(redis_server, "SLOWEST_LINK", 100_000)
    with redis.from_url(url) as client:
        client.client_pause(500)
    with pytest.raises(StorageFailure, match="no answer"):
        await store.unfinished()
    await changed(store, job, "start", rounds=bytes(3_000_000))


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_a_state_folder_is_private_and_has_one_coordinator(store, connect, tmp_path):
    with pytest.raises(InvalidSetting, match="Another coordinator"):
        await connect()
    for path in (tmp_path / "state", *(tmp_path / "state").glob("*.db*")):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


async def test_a_store_that_cannot_open_says_why_and_keeps_its_password(tmp_path):
    with pytest.raises(StorageFailure, match="Redis is away") as caught:
        async with open_store(tmp_path, f"redis://:hunter2@127.0.0.1:{free_port()}"):
            pass
    assert "hunter2" not in caught.value.detail
    for url in ("jobs.db", f"redis://127.0.0.1:{free_port()}?tls=1"):
        with pytest.raises(InvalidSetting, match="redis://"):
            async with open_store(tmp_path, url):
                pass
    (tmp_path / "jobs.db").write_text("not a database " * 100)
    with pytest.raises(StorageFailure, match=r"jobs\.db"):
        async with open_store(tmp_path, None):
            pass
