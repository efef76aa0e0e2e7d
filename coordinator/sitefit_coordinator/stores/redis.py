"""The store that several coordinators share.

| key | holds |
| --- | --- |
| `job:ID` | a hash: the record, its parts, and its fence (status and attempts) |
| `queue` | a stream with an entry for each unfinished job; an entry's idle time is the age of its lease |
| `jobs`, `jobs:ANALYST`, `ended` | sorted sets, for paging and pruning |
| `keys`, `tokens`, `sites` | hashes |
| `box:NAME` | a mailbox |
"""

from collections.abc import Mapping
from datetime import datetime
from time import monotonic
from typing import Any, Self

from sitefit_coordinator.lifecycle import JobRecord
from sitefit_coordinator.stores.contract import FORMAT, OLDER_FORMATS, Part, encode
from sitefit_coordinator.stores.redis_server import PREFIX, Connection, RedisMailboxes, RedisShelf
from sitefit_service.database import check_format

QUEUE = f"{PREFIX}queue"
# All coordinators read as one consumer: idle time ends a lease, and the fence says who may write.
GROUP = CONSUMER = "coordinators"

# With a shebang, a full Redis refuses a script before it starts, and never halfway.
_SCRIPT = f"""#!lua
local p, queue, group = '{PREFIX}', '{QUEUE}', '{GROUP}'
"""
ADD = (
    _SCRIPT
    + """
local id, key, analyst, fence, record, limit = unpack(ARGV)
local earlier = redis.call('HGET', p .. 'keys', key)
if earlier then return redis.call('HGET', p .. 'job:' .. earlier, 'record') end
if redis.call('XLEN', queue) >= tonumber(limit) then return false end
local entry = redis.call('XADD', queue, '*', 'job', id)
redis.call('HSET', p .. 'job:' .. id,
    'record', record, 'fence', fence, 'entry', entry, 'key', key, 'analyst', analyst)
redis.call('HSET', p .. 'keys', key, id)
redis.call('ZADD', p .. 'jobs', 0, id)
redis.call('ZADD', p .. 'jobs:' .. analyst, 0, id)
return record
"""
)
REPLACE = (
    _SCRIPT
    + """
local id, expected, finished = unpack(ARGV, 1, 3)
local fence, entry = unpack(redis.call('HMGET', p .. 'job:' .. id, 'fence', 'entry'))
if fence ~= expected then return 0 end
redis.call('HSET', p .. 'job:' .. id, unpack(ARGV, 4))
if finished ~= '' then
    redis.call('XACK', queue, group, entry)
    redis.call('XDEL', queue, entry)
    redis.call('ZADD', p .. 'ended', finished, id)
end
return 1
"""
)
SET_IDLE = (
    _SCRIPT
    + """
local entry = redis.call('HGET', p .. 'job:' .. ARGV[1], 'entry')
if entry then redis.call('XCLAIM', queue, group, group, 0, entry, 'IDLE', ARGV[2], 'JUSTID') end
"""
)
PRUNE = (
    _SCRIPT.replace("#!lua", "#!lua flags=allow-oom")
    + """
local ids = redis.call('ZRANGE', p .. 'ended', '-inf', '(' .. ARGV[1], 'BYSCORE', 'LIMIT', 0, 500)
for _, id in ipairs(ids) do
    local key, analyst = unpack(redis.call('HMGET', p .. 'job:' .. id, 'key', 'analyst'))
    redis.call('HDEL', p .. 'keys', key)
    for _, index in ipairs({'jobs', 'jobs:' .. analyst, 'ended'}) do redis.call('ZREM', p .. index, id) end
    redis.call('DEL', p .. 'job:' .. id)
end
return #ids
"""
)


def _fence(record: JobRecord) -> str:
    return f"{record.status} {record.attempts}"


class RedisStore:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self.tokens = RedisShelf(redis, "tokens")
        self.sites = RedisShelf(redis, "sites")
        self.mailboxes = RedisMailboxes(redis)
        self._lease_ms = 0
        self._next_sweep = 0.0
        self._sweep_from = b"0-0"

    @classmethod
    async def connect(cls, url: str) -> Self:
        redis = Connection(url)
        try:
            if found := await redis("GET", f"{PREFIX}format"):
                check_format("The Redis store", int(found), FORMAT, OLDER_FORMATS)
            store = cls(redis)
            await store._prepare()
        except BaseException:
            await redis.close()
            raise
        return store

    async def _prepare(self) -> None:
        script = f"""local key = '{PREFIX}format'
            if tonumber(redis.call('GET', key) or 0) < {FORMAT} then redis.pcall('SET', key, {FORMAT}) end
            redis.pcall('XGROUP', 'CREATE', '{QUEUE}', '{GROUP}', 0, 'MKSTREAM')"""
        await self._redis("EVAL", script, 0)

    async def add(self, record: JobRecord, key: str, limit: int) -> JobRecord | None:
        fields = (record.id, key, record.analyst, _fence(record), encode(record), limit)
        stored = await self._redis("EVAL", ADD, 0, *fields)
        return JobRecord.model_validate_json(stored) if stored else None

    async def get(self, job_id: str) -> JobRecord | None:
        stored = await self._redis("HGET", f"{PREFIX}job:{job_id}", "record")
        return JobRecord.model_validate_json(stored) if stored else None

    async def part(self, job_id: str, name: Part) -> bytes | None:
        place = (f"{PREFIX}job:{job_id}", name)
        return await self._redis("HGET", *place, receiving=await self._redis("HSTRLEN", *place))

    async def page(self, analyst: str | None, before: str | None, limit: int) -> list[JobRecord]:
        index = f"{PREFIX}jobs" if analyst is None else f"{PREFIX}jobs:{analyst}"
        ids = await self._redis("ZREVRANGEBYLEX", index, f"({before or '~'}", "-", "LIMIT", 0, limit)
        return [record for job_id in ids if (record := await self.get(job_id.decode()))]

    async def replace(self, old: JobRecord, new: JobRecord, parts: Mapping[Part, bytes]) -> bool:
        fields: list[str | bytes] = ["fence", _fence(new), "record", encode(new)]
        for name, content in parts.items():
            fields += [name, content]
        finished = new.finished.timestamp() if new.finished else ""
        return bool(await self._redis("EVAL", REPLACE, 0, old.id, _fence(old), finished, *fields))

    async def prune(self, ended_before: datetime) -> int:
        total = 0
        while deleted := await self._redis("EVAL", PRUNE, 0, ended_before.timestamp()):
            total += deleted
        return total

    async def unfinished(self) -> int:
        return await self._redis("XLEN", QUEUE)

    async def join_queue(self, lease: float, lossy: bool = False) -> None:
        await self._redis.check(lossy)
        self._lease_ms = round(lease * 1000)

    async def take(self) -> str:
        while True:
            if entries := await self._abandoned() or await self._new():
                return entries[0][1][b"job"].decode()

    async def _abandoned(self) -> Any:
        if monotonic() < self._next_sweep:
            return None
        # A Redis that keeps nothing on disk comes back without the group.
        await self._prepare()
        self._sweep_from, entries, _ = await self._redis(
            "XAUTOCLAIM", QUEUE, GROUP, CONSUMER, self._lease_ms, self._sweep_from, "COUNT", 1
        )
        if self._sweep_from == b"0-0":
            self._next_sweep = monotonic() + min(self._lease_ms / 2000, 1)
        return entries

    async def _new(self) -> Any:
        wait_ms = round((self._next_sweep - monotonic()) * 1000)
        block = ("BLOCK", wait_ms) if wait_ms > 0 else ()
        found = await self._redis(
            "XREADGROUP", "GROUP", GROUP, CONSUMER, "COUNT", 1, *block, "STREAMS", QUEUE, ">"
        )
        return found and found[0][1]

    async def renew(self, job_id: str) -> None:
        await self._redis("EVAL", SET_IDLE, 0, job_id, 0)

    async def release(self, job_id: str) -> None:
        await self._redis("EVAL", SET_IDLE, 0, job_id, 24 * 3600 * 1000 + self._lease_ms)

    async def close(self) -> None:
        await self._redis.close()
