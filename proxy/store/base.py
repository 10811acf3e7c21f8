"""What every kind of store does: keep bytes by key, for a time."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from proxy.core.errors import GatewayError

T = TypeVar("T")


class StoreError(GatewayError):
    """The store is down, or holds what this release cannot read. The same request may succeed later."""

    status = 503
    kind = "unavailable_error"


class Store(Protocol):
    """Values that expire some time after they were last put or renewed.

    Each operation takes one key at least, and may raise StoreError.
    """

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return each key's value, or None, without prolonging its life."""

    async def put(self, values: Mapping[str, bytes]) -> None:
        """Keep the values. Where room runs out, the first goes first."""

    async def renew(self, keys: Sequence[str]) -> None:
        """Treat those of the keys that exist as if they had just been put."""

    async def replace(self, key: str, old: bytes, new: bytes) -> bool:
        """Put `new` if the value is still `old`, in one step, and return whether it was."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Remove those of the keys that exist."""

    async def unless_slow(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Return the result of some work on this store, or None in place of a long wait for it."""

    async def close(self) -> None:
        """Let go of connections and timers."""
