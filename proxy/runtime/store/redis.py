"""A store in Redis or Valkey, which replicas share and which outlives a restart.

Its URL may hold a password, and the library's errors may quote the URL. So only their types are ever reported.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeVar

import redis.asyncio as redis

from proxy.core.errors import SetupError
from proxy.runtime.store.base import OVERHEAD, StoreError
from proxy.runtime.telemetry import metrics

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT = 5.0  # seconds for an operation
_PATIENCE = 1.0  # seconds for which a request waits that can do without
_CONNECTIONS = 16
_MOST_UNAWAITED = 64
_WRITE = files(__package__).joinpath("write.lua").read_bytes()

_Step = tuple[str, bytes, str]
"""What `write.lua` is told about one key."""


class RedisStore:
    """A `Store` whose size is half of the server's `maxmemory`. Raises SetupError for a faulty URL."""

    def __init__(self, url: str, ttl: float) -> None:
        try:
            pool = redis.BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS)
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, redis.RedisError):
            raise SetupError("store: the URL has an option or a value that redis-py does not take") from None
        self._client = redis.Redis.from_pool(pool)
        self._milliseconds = round(ttl * 1000)
        self._tasks: set[asyncio.Future[Any]] = set()
        self._is_up = True
        self._is_slow = False

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        return list(await self._run("MGET", *keys))

    async def write(self, owner: str, values: Mapping[str, bytes | None], expected: Mapping[str, bytes | None]) -> bool:
        hashes = {key: "none" if value is None else hashlib.sha1(value).hexdigest() for key, value in expected.items()}
        steps = {
            key: ("delete" if value is None else "set", value or b"", hashes.pop(key, "any"))
            for key, value in values.items()
        }
        return await self._write(owner, steps | {key: ("check", b"", digest) for key, digest in hashes.items()})

    async def renew(self, owner: str, keys: Sequence[str]) -> None:
        await self._write(owner, dict.fromkeys(keys, ("renew", b"", "any")))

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

    async def _write(self, owner: str, steps: Mapping[str, _Step]) -> bool:
        arguments = (argument for step in steps.values() for argument in step)
        return bool(
            await self._run("EVAL", _WRITE, len(steps), *steps, owner, self._milliseconds, OVERHEAD, *arguments)
        )

    async def _run(self, *command: bytes | str | int) -> Any:
        """Return the reply to a command. Raises StoreError."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(_TIMEOUT):
                reply = await self._with_second_try(*command)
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
        return reply

    async def _with_second_try(self, *command: bytes | str | int) -> Any:
        """Connect anew after any error. A restart leaves dead connections, and a failover ones to a mere replica."""
        try:
            return await self._client.execute_command(*command)  # type: ignore[no-untyped-call]
        except redis.RedisError:
            await self._client.connection_pool.disconnect(inuse_connections=False)
        return await self._client.execute_command(*command)  # type: ignore[no-untyped-call]
