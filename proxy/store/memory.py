"""The default store: this process's own memory."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

from cachetools import Cache, TTLCache

from proxy.telemetry import metrics

T = TypeVar("T")

OVERHEAD = 400
"""The bytes that the key and the cache's own records take for each value."""

_SWEEP_INTERVAL = 60.0  # seconds


class MemoryStore:
    """A `Store` that makes room by dropping what has gone longest without being put or renewed."""

    def __init__(self, max_bytes: int, ttl: float) -> None:
        self._values: TTLCache[str, bytes] = TTLCache(max_bytes, ttl, time.monotonic, _size_of)
        self._sweeper: asyncio.TimerHandle | None = None
        metrics.store_bytes.set_function(lambda: self._values.currsize)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        # The base class reads a value without moving it up in the order of eviction.
        return [Cache.__getitem__(self._values, key) if key in self._values else None for key in keys]

    async def put(self, values: Mapping[str, bytes]) -> None:
        for key, value in values.items():
            if _size_of(value) <= self._values.maxsize:
                self._values[key] = value
        if not self._sweeper:
            self._sweep()

    async def renew(self, keys: Sequence[str]) -> None:
        await self.put({key: value for key, value in zip(keys, await self.get(keys), strict=True) if value})

    async def replace(self, key: str, old: bytes, new: bytes) -> bool:
        if is_unchanged := await self.get([key]) == [old]:
            await self.put({key: new})
        return is_unchanged

    async def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._values.pop(key, None)

    async def unless_slow(self, work: Callable[[], Awaitable[T]]) -> T | None:
        return await work()

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()

    def _sweep(self) -> None:
        """Free what has expired, which the cache does only when it is used."""
        self._values.expire()
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep) if self._values else None


def _size_of(value: bytes) -> int:
    return len(value) + OVERHEAD
