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
class Gate:
    key: Hashable
    capacity: int


class Seat:
    def __init__(self, admission: "Admission", gate: Gate) -> None:
        self.gate = gate
        self._admission: Admission | None = admission

    def leave(self) -> None:
        """It may be called again."""
        admission, self._admission = self._admission, None
        if admission:
            admission.free(self.gate)

    @contextmanager
    def left_if_slow(self) -> Iterator[None]:
        """Around the gateway's own work, such as on a hard schema, for which no backend should stand idle."""
        timer = asyncio.get_running_loop().call_later(_SLOW, self.leave)
        try:
            yield
        finally:
            timer.cancel()


class Admission:
    """A seat that is left goes straight to the longest waiter that can use it, so nobody can jump the queue."""

    def __init__(self, queue_size: int) -> None:
        self._queue_size = queue_size
        self._taken: Counter[Hashable] = Counter()
        self._queue: dict[asyncio.Future[Seat], Sequence[Gate]] = {}

    @property
    def queued(self) -> int:
        return len(self._queue)

    def refuse_beyond(self, count: int, allowance: int = 0) -> None:
        if count >= self._queue_size + allowance:
            message = f"the queue is full: {self._queue_size} requests may wait"
            raise BusyError(message, code="queue_full", retry_after=_RETRY_AFTER)

    def take(self, gate: Gate) -> Seat | None:
        if self._taken[gate.key] >= gate.capacity:
            return None
        self._taken[gate.key] += 1
        return Seat(self, gate)

    async def wait(self, gates: Sequence[Gate]) -> Seat:
        """For a seat behind any of `gates`."""
        if seat := next(filter(None, map(self.take, gates)), None):
            return seat
        self.refuse_beyond(self.queued)
        waiter: asyncio.Future[Seat] = asyncio.get_running_loop().create_future()
        self._queue[waiter] = gates
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # the seat came just as the client left
                waiter.result().leave()
            raise
        finally:
            self._queue.pop(waiter, None)

    def free(self, gate: Gate) -> None:
        for waiter, gates in self._queue.items():
            if not waiter.done() and (own := next((each for each in gates if each.key == gate.key), None)):
                del self._queue[waiter]
                waiter.set_result(Seat(self, own))
                return
        self._taken[gate.key] -= 1
        if not self._taken[gate.key]:
            del self._taken[gate.key]
