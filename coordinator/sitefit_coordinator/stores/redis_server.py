"""The connection to Redis, and the two plain structures that it keeps: shelves and mailboxes."""

import asyncio
from contextlib import suppress
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from sitefit_shared.errors import InvalidSetting, StorageFailure

PREFIX = "sitefit:"
OLDEST_VERSION = 7
COMMAND_SECONDS = 5
SLOWEST_LINK = 2_000_000
"""Bytes a second, by which a large value is given longer."""
LARGE_MAIL = 2**26
MAIL_SECONDS = 60
PUSH = f"#!lua\nredis.call('RPUSH', KEYS[1], ARGV[1]) redis.call('EXPIRE', KEYS[1], {MAIL_SECONDS})"


class Connection:
    """A command is sent once: repeated after a lost reply, a write would report that it had not happened."""

    def __init__(self, url: str) -> None:
        try:
            self._client = Redis.from_url(
                url,
                protocol=2,
                # It would cover a whole value, however large.
                socket_timeout=None,
                socket_connect_timeout=2,
                # Each waiting poll of a site holds a connection.
                max_connections=10_000,
                retry=Retry(NoBackoff(), 0),
            )
            # Only this finds an unknown option in the URL.
            self._client.connection_pool.make_connection()
        except ValueError, TypeError:
            raise InvalidSetting("--store takes a URL such as redis://:PASSWORD@host:6379/0") from None

    async def __call__(self, *command: str | bytes | float, receiving: int = 0) -> Any:
        """`receiving` is about how many bytes the reply may have."""
        size = receiving + sum(len(part) for part in command if isinstance(part, bytes))
        try:
            async with asyncio.timeout(COMMAND_SECONDS + size / SLOWEST_LINK):
                return await self._client.execute_command(*command)
        except (RedisError, OSError) as error:
            raise StorageFailure(
                f"Redis is away or refuses the request ({str(error).rstrip('.') or 'no answer'}). "
                "Check that it is running and has room, then try again."
            ) from error

    async def check(self, lossy: bool) -> None:
        """Refuse a server that cannot run the scripts, or, unless it may be `lossy`, that can lose a job."""
        info = await self("INFO")
        if int(str(info["redis_version"]).partition(".")[0]) < OLDEST_VERSION or info.get("cluster_enabled"):
            raise InvalidSetting(f"--store needs one Redis server of version {OLDEST_VERSION} or later.")
        if lossy:
            return
        wanted = [] if info.get("aof_enabled") else ["appendonly yes"]
        # A hosted Redis may keep its configuration to itself.
        with suppress(StorageFailure):
            if (await self("CONFIG GET", "appendfsync")).get("appendfsync") in ("everysec", "no"):
                wanted.append("appendfsync always")
        if info.get("maxmemory") and info["maxmemory_policy"].startswith("allkeys"):
            wanted.append("maxmemory-policy noeviction")
        if wanted:
            raise InvalidSetting(
                "This Redis can lose accepted jobs, and forget that a token was revoked. "
                f"Set {' and '.join(map(repr, wanted))} in its configuration, or give --lossy-store."
            )

    async def close(self) -> None:
        await self._client.aclose()


class RedisShelf:
    def __init__(self, redis: Connection, name: str) -> None:
        self._redis = redis
        self._name = PREFIX + name

    async def get(self, key: str) -> bytes | None:
        return await self._redis("HGET", self._name, key)

    async def values(self) -> list[bytes]:
        return [value for _, value in sorted((await self._redis("HGETALL", self._name)).items())]

    async def put(self, key: str, value: bytes) -> None:
        await self._redis("HSET", self._name, key, value)

    async def remove(self, key: str) -> bool:
        return bool(await self._redis("HDEL", self._name, key))


class RedisMailboxes:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    async def push(self, box: str, item: bytes) -> None:
        await self._redis("EVAL", PUSH, 1, f"{PREFIX}box:{box}", item)

    async def pop(self, box: str, timeout: float) -> bytes | None:
        found = await self._redis("BLPOP", f"{PREFIX}box:{box}", timeout, receiving=LARGE_MAIL)
        return found[1] if found else None

    async def withdraw(self, box: str, item: bytes) -> bool:
        return bool(await self._redis("LREM", f"{PREFIX}box:{box}", 0, item))
