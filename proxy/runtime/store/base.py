"""What every kind of store does: keep each owner's bytes by key, for a time."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, TypeVar

from proxy.core.errors import GatewayError

T = TypeVar("T")

OVERHEAD = 400
"""The bytes that the key and the store's own records take for each value."""


class StoreError(GatewayError):
    """The store is down, or holds what this release cannot read. The same request may succeed later."""

    status = 503
    kind = "unavailable_error"


class Store(Protocol):
    """Values that expire some time after they were last put or renewed.

    Where room runs out, the owner who has the most loses the value that has gone longest without either. Each operation
    takes one key at least, and may raise StoreError.
    """

    async def get(self, owner: str, keys: Sequence[str]) -> list[bytes | None]:
        """Return each key's value, or None, without prolonging its life."""

    async def write(self, owner: str, values: Mapping[str, bytes | None], expected: Mapping[str, bytes | None]) -> bool:
        """Put the values in their order, in one step, and return True, unless a key's value is not the `expected` one.

        None stands for no value, so putting it removes a key.
        """

    async def renew(self, owner: str, keys: Sequence[str]) -> None:
        """Treat those of the keys that exist as if they had just been put."""

    async def unless_slow(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Return the result of some work on this store, or None in place of a long wait for it."""

    async def close(self) -> None:
        """Let go of connections and timers."""
