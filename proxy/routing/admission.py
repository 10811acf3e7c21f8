"""How many requests a backend works on at once, and the queue of the rest."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from proxy.core.errors import BusyError

UNKNOWN_SLOTS = 512
_RETRY_AFTER = "5"  # seconds
_SLOW = 0.2


@dataclass(frozen=True, slots=True)
class Capacity:
    """How many requests something works on at once. `key` says what: a backend, or one of its models."""

    key: Hashable
    size: int


class Permit:
    """One request's right to a slot."""

    def __init__(self, admission: "Admission", capacity: Capacity) -> None:
        self.capacity = capacity
        self._admission: Admission | None = admission

    def release(self) -> None:
        """Give the slot back. This may be called again."""
        admission, self._admission = self._admission, None
        if admission:
            admission.free(self.capacity)

    @contextmanager
    def released_if_slow(self) -> Iterator[None]:
        """Give the slot back if the gateway's own work takes long, since no backend should stand idle for that."""
        timer = asyncio.get_running_loop().call_later(_SLOW, self.release)
        try:
            yield
        finally:
            timer.cancel()


class Admission:
    """The slots that are taken, and the queue. A free slot goes straight to the longest waiter that can use it."""

    def __init__(self, queue_size: int) -> None:
        self._queue_size = queue_size
        self._taken: Counter[Hashable] = Counter()
        self._queue: dict[asyncio.Future[Permit], Sequence[Capacity]] = {}

    @property
    def queued(self) -> int:
        """The number of requests that wait."""
        return len(self._queue)

    def refuse_beyond(self, count: int, allowance: int = 0) -> None:
        """Raise BusyError if `count` has reached the queue's size, plus `allowance`."""
        if count >= self._queue_size + allowance:
            message = f"the queue is full: {self._queue_size} requests may wait"
            raise BusyError(message, code="queue_full", retry_after=_RETRY_AFTER)

    def try_acquire(self, capacity: Capacity) -> Permit | None:
        """Return a permit if a slot is free."""
        if self._taken[capacity.key] >= capacity.size:
            return None
        self._taken[capacity.key] += 1
        return Permit(self, capacity)

    async def wait(self, capacities: Sequence[Capacity]) -> Permit:
        """Return a permit for the first of `capacities` to have a free slot. Raises BusyError if the queue is full."""
        if permit := next(filter(None, map(self.try_acquire, capacities)), None):
            return permit
        self.refuse_beyond(self.queued)
        waiter: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        self._queue[waiter] = capacities
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # the permit came just as the client left
                waiter.result().release()
            raise
        finally:
            self._queue.pop(waiter, None)

    def free(self, capacity: Capacity) -> None:
        """Hand a slot on to a waiter, or else mark it as free."""
        for waiter, capacities in self._queue.items():
            if not waiter.done() and (own := next((each for each in capacities if each.key == capacity.key), None)):
                del self._queue[waiter]
                waiter.set_result(Permit(self, own))
                return
        self._taken[capacity.key] -= 1
        if not self._taken[capacity.key]:
            del self._taken[capacity.key]
