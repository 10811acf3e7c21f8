"""One client's share of the store, and the format of what is in it.

A key is a hash of the owner, the kind of entry and its id, so no client can name another's entry. A value is a JSON
object with a `version`. Entries in Redis outlive a release, so every later one must find and read these.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import ClassVar, TypeVar

import msgspec

from proxy.core.errors import TooLargeError
from proxy.runtime.offload import pacing
from proxy.runtime.settings import Settings
from proxy.runtime.store.base import OVERHEAD, Store, StoreError
from proxy.runtime.telemetry import metrics

VERSION = 2

BATCH = 256
"""The number of entries in one operation."""


class Entry(msgspec.Struct, kw_only=True):
    """The base of all that is stored. Each `kind` has ids of its own."""

    kind: ClassVar[str]
    version: int = VERSION


E = TypeVar("E", bound=Entry)
T = TypeVar("T")
Changes = TypeVar("Changes", bound=Mapping[str, Entry | None])


class Entries:
    """The entries of one owner. Each operation may raise StoreError, and a write TooLargeError."""

    def __init__(self, store: Store, owner: bytes, settings: Settings) -> None:
        self.is_on = settings.store != "off"
        self.ttl = settings.store_ttl
        self._store = store
        self._secret = owner
        self._owner = self._digest("")
        self._max_bytes = settings.store_max_bytes - OVERHEAD

    async def get(self, shape: type[E], ids: Iterable[str]) -> dict[str, E]:
        """Return those of the entries that exist, in the order of their ids."""
        found: dict[str, bytes] = {}
        async for names in _in_batches(ids):
            values = await self._store.get(self._owner, self._keys(shape, names))
            found |= {name: value for name, value in zip(names, values, strict=True) if value}
            metrics.store_reads["found"].inc(len(values) - values.count(None))
            metrics.store_reads["missing"].inc(values.count(None))
        pacing.weigh(sum(map(len, found.values())))
        return await pacing.paced(lambda: {name: _decoded(shape, value) for name, value in found.items()})

    async def put(self, entries: Mapping[str, Entry]) -> None:
        """Keep the entries by their ids. Where room runs out, the first goes first."""

        def encoded(names: list[str]) -> dict[str, bytes]:
            return {self._key(entries[name].kind, name): self._encoded(entries[name]) for name in names}

        async for names in _in_batches(entries):
            await self._store.write(self._owner, await pacing.paced(partial(encoded, names)), {})
            metrics.store_writes.inc(len(names))

    async def update(self, shape: type[E], ids: Sequence[str], change: Callable[[dict[str, E]], Changes]) -> Changes:
        """Change a few entries in one step, and return the changes.

        `change` gets those that exist, and returns those to put, with None for one to remove. It runs again if another
        request has come between.
        """

        def changed(old: list[bytes | None]) -> tuple[Changes, dict[str, bytes | None]]:
            changes = change({name: _decoded(shape, value) for name, value in zip(ids, old, strict=True) if value})
            values = (self._encoded(entry) if entry else None for entry in changes.values())
            return changes, dict(zip(self._keys(shape, changes), values, strict=True))

        keys = self._keys(shape, ids)
        while True:
            old = await self._store.get(self._owner, keys)
            pacing.weigh(sum(map(len, filter(None, old))))
            changes, new = await pacing.paced(partial(changed, old))
            if not new or await self._store.write(self._owner, new, dict(zip(keys, old, strict=True))):
                metrics.store_writes.inc(sum(map(bool, new.values())))
                return changes

    async def renew(self, shape: type[Entry], ids: Iterable[str]) -> None:
        """Begin the entries' lives anew."""
        async for names in _in_batches(ids):
            await self._store.renew(self._owner, self._keys(shape, names))

    async def delete(self, shape: type[Entry], ids: Iterable[str]) -> None:
        """Remove those of the entries that exist."""
        async for names in _in_batches(ids):
            await self._store.write(self._owner, dict.fromkeys(self._keys(shape, names)), {})

    async def if_possible(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Do some work that the request can do without. Return None if the store is off, down, slow or too small."""

        async def attempt() -> T | None:
            with suppress(StoreError, TooLargeError):
                return await work()
            return None

        return await self._store.unless_slow(attempt) if self.is_on else None

    def check_size(self, size: int) -> None:
        """Raise TooLargeError if so many bytes cannot be stored together."""
        if size > self._max_bytes:
            metrics.store_failures.inc()
            message = f"{size} bytes are to be stored, and store_max_bytes allows {self._max_bytes}"
            raise TooLargeError(message, code="too_large_to_store")

    def _keys(self, shape: type[Entry], ids: Iterable[str]) -> list[str]:
        return [self._key(shape.kind, name) for name in ids]

    def _key(self, kind: str, name: str) -> str:
        return f"truestream:{kind}:{self._digest(name)}"

    def _digest(self, name: str) -> str:
        return hashlib.blake2b(name.encode(errors="replace"), key=self._secret, digest_size=20).hexdigest()

    def _encoded(self, entry: Entry) -> bytes:
        value = msgspec.json.encode(entry)
        self.check_size(len(value))
        return value


async def _in_batches(ids: Iterable[str]) -> AsyncIterator[list[str]]:
    """Yield the ids a few at a time, and let other requests run between, since one request can name very many."""
    rest = iter(ids)
    while batch := list(islice(rest, BATCH)):
        yield batch
        if len(batch) == BATCH:
            await asyncio.sleep(0)


def _decoded(shape: type[E], value: bytes) -> E:
    with suppress(msgspec.DecodeError):
        entry = msgspec.json.decode(value, type=shape)
        if entry.version <= VERSION:
            return entry
    metrics.store_failures.inc()
    raise StoreError("a stored entry is damaged, or was written by a later release of the gateway", code="unreadable")
