"""The default store: this process's own memory."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import islice
from typing import NamedTuple, TypeVar

from proxy.runtime.store.base import OVERHEAD
from proxy.runtime.telemetry import metrics

T = TypeVar("T")

_SWEEP_INTERVAL = 60.0  # seconds
_COMPARED = 256  # Without keys, each credential that a client makes up is an owner, so there may be very many.


class _Kept(NamedTuple):
    value: bytes
    expiry: float


@dataclass(slots=True)
class _Share:
    """One owner's values, in the order in which they were put or renewed."""

    values: OrderedDict[str, _Kept] = field(default_factory=OrderedDict)
    size: int = 0


class MemoryStore:
    """A `Store` that holds `max_bytes`."""

    def __init__(self, max_bytes: int, ttl: float) -> None:
        self._max_bytes = max_bytes
        self._ttl = ttl
        self._size = 0
        self._shares: OrderedDict[str, _Share] = OrderedDict()  # the one that was written to last comes last
        self._sweeper: asyncio.TimerHandle | None = None
        metrics.store_bytes.set_function(lambda: self._size)

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        return [self._value(owner, key) for key in keys]

    async def write(self, owner: str, values: Mapping[str, bytes | None], expected: Mapping[str, bytes | None]) -> bool:
        if any(self._value(owner, key) != value for key, value in expected.items()):
            return False
        for key, value in values.items():
            self._drop(owner, key)
            if value is not None:
                self._keep(owner, key, value)
        if self._size > self._max_bytes:
            self._make_room(owner)
        if not self._sweeper:
            self._sweep()
        return True

    async def renew(self, owner: str, keys: Sequence[str]) -> None:
        await self.write(owner, {key: self._value(owner, key) for key in keys}, {})

    async def unless_slow(self, work: Callable[[], Awaitable[T]]) -> T | None:
        return await work()

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()

    def _value(self, owner: str, key: str) -> bytes | None:
        kept = self._shares[owner].values.get(key) if owner in self._shares else None
        return kept.value if kept and kept.expiry > time.monotonic() else None

    def _keep(self, owner: str, key: str, value: bytes) -> None:
        share = self._shares.setdefault(owner, _Share())
        self._shares.move_to_end(owner)
        share.values[key] = _Kept(value, time.monotonic() + self._ttl)
        self._charge(share, len(value) + OVERHEAD)

    def _drop(self, owner: str, key: str) -> None:
        share = self._shares.get(owner)
        if share and (kept := share.values.pop(key, None)):
            self._charge(share, -len(kept.value) - OVERHEAD)
            if not share.values:
                del self._shares[owner]

    def _charge(self, share: _Share, size: int) -> None:
        share.size += size
        self._size += size

    def _make_room(self, writer: str) -> None:
        """Evict from the largest shares among the writer's and those that were written to longest ago."""
        owners = {writer, *islice(self._shares, _COMPARED)}
        by_size = sorted((-self._shares[owner].size, owner) for owner in owners)  # a sorted list is a heap
        while self._size > self._max_bytes:
            _, largest = heappop(by_size)
            share = self._shares[largest]
            self._drop(largest, next(iter(share.values)))
            if share.values:
                heappush(by_size, (-share.size, largest))

    def _sweep(self) -> None:
        """Free what has expired, and do so again in a while if anything is left."""
        for owner, share in list(self._shares.items()):
            while share.values and self._value(owner, oldest := next(iter(share.values))) is None:
                self._drop(owner, oldest)
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_INTERVAL, self._sweep) if self._shares else None
