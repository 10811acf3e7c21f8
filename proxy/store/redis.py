"""A store in Redis or Valkey, which replicas share and which outlives a restart.

Its URL may hold a password, and the library's errors may quote the URL. So only their types are ever reported.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from proxy.core.errors import SetupError
from proxy.store.base import StoreError
from proxy.telemetry import metrics

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT = 5.0  # seconds for an operation
_PATIENCE = 1.0  # seconds for which a request waits that can do without
_CONNECTIONS = 16
_MOST_UNAWAITED = 64
_RENEW = "for _, key in ipairs(KEYS) do redis.call('PEXPIRE', key, ARGV[1]) end"
# The value is `new` already where the connection broke after a first try.
_REPLACE = """
local value = redis.call('GET', KEYS[1])
if value ~= ARGV[1] and value ~= ARGV[2] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
"""


class RedisStore:
    """A `Store` whose size is bounded by the server's own `maxmemory`. Raises SetupError for a faulty URL."""

    def __init__(self, url: str, ttl: float) -> None:
        once_more = Retry(NoBackoff(), 1, (redis.ConnectionError,))  # a restart leaves dead connections in the pool
        try:
            pool = redis.BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS, retry=once_more)
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, redis.RedisError):
            raise SetupError("store: the URL has an option or a value that redis-py does not take") from None
        self._client = redis.Redis.from_pool(pool)
        self._milliseconds = round(ttl * 1000)
        self._tasks: set[asyncio.Future[Any]] = set()
        self._is_up = True
        self._is_slow = False

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        (values,) = await self._run([("MGET", *keys)])
        return list(values)

    async def put(self, values: Mapping[str, bytes]) -> None:
        await self._run([("SET", key, value, "PX", self._milliseconds) for key, value in values.items()])

    async def renew(self, keys: Sequence[str]) -> None:
        await self._run([("EVAL", _RENEW, len(keys), *keys, self._milliseconds)])

    async def replace(self, key: str, old: bytes, new: bytes) -> bool:
        return await self._run([("EVAL", _REPLACE, 1, key, old, new, self._milliseconds)]) == [1]

    async def delete(self, keys: Sequence[str]) -> None:
        await self._run([("DEL", *keys)])

    async def unless_slow(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Wait briefly, and not at all while the server is slow. The work goes on, and shows when it is quick again."""
        if self._is_slow and len(self._tasks) >= _MOST_UNAWAITED:
            metrics.store_failures.inc()
            return None
        self._tasks.add(task := asyncio.ensure_future(work()))
        task.add_done_callback(self._tasks.discard)
        if not self._is_slow and (await asyncio.wait([task], timeout=_PATIENCE))[1]:
            self._is_slow = True
        return task.result() if task.done() else None

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._client.aclose()

    async def _run(self, commands: list[tuple[Any, ...]]) -> list[Any]:
        """Return the replies to some commands, which take one round trip together."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(_TIMEOUT), self._client.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                replies: list[Any] = await pipeline.execute()
        except (redis.RedisError, OSError) as error:
            metrics.store_failures.inc()
            if self._is_up:
                log.warning("the store has failed with %s", type(error).__name__)
            self._is_up = False
            raise StoreError("the gateway's store of conversations is down", code="store_unavailable") from None
        finally:
            self._is_slow = time.monotonic() - began > _PATIENCE
        if not self._is_up:
            log.info("the store works again")
        self._is_up = True
        return replies
