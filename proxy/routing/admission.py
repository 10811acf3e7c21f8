"""How many requests a backend works on at once, and the queue of the rest, in which the API keys take turns."""

import asyncio
import sys
from bisect import insort
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from proxy.core.errors import BusyError
from proxy.runtime.settings import Settings

UNKNOWN_SLOTS = 512
_RETRY_AFTER = "5"  # seconds
_SLOW = 0.2
_OVERTAKING = 4  # arrivals for each replica; among so many, there is nearly always one that prefers a given replica


@dataclass(frozen=True, slots=True)
class Capacity:
    """How many requests something works on at once. `key` says what: a backend, or one of its models."""

    key: Hashable
    size: int


BOUNDLESS = Capacity(None, sys.maxsize)
"""The capacity of which a permit counts only against its caller's own limit."""


@dataclass(slots=True)
class Ticket:
    """One request's place among those of its caller, which it keeps if it has to queue again."""

    caller: bytes
    number: int
    has_begun: bool = False
    """Whether it has had a permit. A full queue still lets it wait for the next one."""


class Permit:
    """The right to one slot."""

    def __init__(self, admission: "Admission", capacity: Capacity, ticket: Ticket) -> None:
        self.capacity = capacity
        self.ticket = ticket
        self._admission = admission
        self._is_held = True

    def release(self) -> None:
        """Give the slot back. This may be called again."""
        if self._is_held:
            self._is_held = False
            self._admission.free(self)

    async def reclaim(self) -> None:
        """Queue for the slot again if it has been given back. Raises BusyError."""
        while not self._is_held:
            self._is_held = bool(await self._admission.wait([self.capacity], self.ticket))

    @contextmanager
    def released_if_slow(self) -> Iterator[None]:
        """Give the slot back if the gateway's own work takes long, since no backend should stand idle for that."""
        timer = asyncio.get_running_loop().call_later(_SLOW, self.release)
        try:
            yield
        finally:
            timer.cancel()


_Lane = tuple[bytes, Capacity, frozenset[Capacity]]


@dataclass(frozen=True, slots=True, eq=False)
class _Waiter:
    ticket: Ticket
    capacities: Sequence[Capacity]
    answer: asyncio.Future[Permit | BusyError | None]

    @property
    def lane(self) -> _Lane:
        """What it shares with those that can go on when it can and prefer the same, so that only the first counts."""
        return self.ticket.caller, self.capacities[0], frozenset(self.capacities)


class Admission:
    """The slots that are taken, and the queue.

    A free slot goes straight to the caller that has gone longest without one, and there to the oldest request. One
    that is a little newer goes first if the slot is its first choice, which has its conversation in the prompt cache.
    """

    def __init__(self, settings: Settings) -> None:
        self.queued = 0
        """The number of requests that wait."""
        self._taken: Counter[Hashable] = Counter()  # by a capacity's key, and by a caller
        self._lanes: dict[_Lane, list[_Waiter]] = {}
        self._last_turns: dict[bytes, int] = {}
        self._turns, self._arrivals = count(1), count()
        self.adopt(settings)

    def adopt(self, settings: Settings) -> None:
        """Take the limits from `settings`, also for the requests that already wait."""
        self._queue_size = settings.queue_size
        self._limits = {caller.id: caller.rights.max_in_flight for caller in settings.callers.values()}
        self._last_turns = {caller: turn for caller, turn in self._last_turns.items() if caller in self._limits}
        self.reconsider()

    def reconsider(self) -> None:
        """End every wait without a permit, since there may be other capacities by now."""
        waiters = (waiter for lane in self._lanes.values() for waiter in lane)
        for waiter in sorted(waiters, key=lambda each: self._rank(each, each.capacities[0])):
            self._answer(waiter, None)

    def ticket(self, caller: bytes) -> Ticket:
        """Return the place of a request that has just arrived."""
        return Ticket(caller, next(self._arrivals))

    def load_of(self, capacity: Capacity) -> tuple[int, int]:
        """Return how many requests have one of a capacity's slots, and how many would take one."""
        waiting = sum(len(lane) for (*_, capacities), lane in self._lanes.items() if capacity in capacities)
        return self._taken[capacity.key], waiting

    def refuse_beyond(self, count: int, allowance: int) -> None:
        """Raise BusyError if `count` has reached the queue's size, plus `allowance`."""
        if count >= self._queue_size + allowance:
            raise self._refusal()

    def try_acquire(self, capacity: Capacity, ticket: Ticket) -> Permit | None:
        """Return a permit if a slot is free, and the caller is below its limit."""
        if not self._has_room(capacity, ticket.caller):
            return None
        self._taken.update((capacity.key, ticket.caller))
        self._last_turns[ticket.caller] = next(self._turns)
        ticket.has_begun |= capacity != BOUNDLESS
        return Permit(self, capacity, ticket)

    def try_exchange(self, boundless: Permit, capacity: Capacity) -> Permit | None:
        """Return a permit in place of one for `BOUNDLESS` if a slot is free, before the caller's next can take it."""
        caller = boundless.ticket.caller
        self._taken[caller] -= 1
        permit = self.try_acquire(capacity, boundless.ticket)
        self._taken[caller] += 1
        boundless.release()
        return permit

    async def wait(self, capacities: Sequence[Capacity], ticket: Ticket) -> Permit | None:
        """Return a permit for the first of `capacities` to have a free slot, or None after `reconsider`.

        If the queue is full, the newest request of the caller with the most gets a BusyError, which may be this one.
        """
        for capacity in capacities:
            if permit := self.try_acquire(capacity, ticket):
                return permit
        waiter = _Waiter(ticket, capacities, asyncio.get_running_loop().create_future())
        insort(self._lanes.setdefault(waiter.lane, []), waiter, key=lambda each: each.ticket.number)
        self.queued += 1
        if self.queued > self._queue_size and not ticket.has_begun:
            self._answer(self._most_dispensable(), self._refusal())
        try:
            answer = await asyncio.shield(waiter.answer)
        except asyncio.CancelledError:
            if not waiter.answer.done():
                self._answer(waiter, None)
            elif isinstance(late := waiter.answer.result(), Permit):  # it came just as the client left
                late.release()
            raise
        if isinstance(answer, BusyError):
            raise answer
        return answer

    def free(self, permit: Permit) -> None:
        """Hand on a slot, and its caller's right to one."""
        for key in (permit.capacity.key, permit.ticket.caller):
            self._taken[key] -= 1
            if not self._taken[key]:
                del self._taken[key]
        while ready := [
            (lane[0], capacity)
            for (caller, *_), lane in self._lanes.items()
            for capacity in lane[0].capacities
            if self._has_room(capacity, caller)
        ]:
            waiter, capacity = min(ready, key=lambda pair: self._rank(*pair))
            self._answer(waiter, self.try_acquire(capacity, waiter.ticket))

    def _has_room(self, capacity: Capacity, caller: bytes) -> bool:
        limit = self._limits.get(caller)
        return self._taken[capacity.key] < capacity.size and not (limit and self._taken[caller] >= limit)

    def _rank(self, waiter: _Waiter, capacity: Capacity) -> tuple[int, int]:
        handicap = 0 if capacity == waiter.capacities[0] else _OVERTAKING * len(waiter.capacities)
        return self._last_turns.get(waiter.ticket.caller, 0), waiter.ticket.number + handicap

    def _most_dispensable(self) -> _Waiter:
        waiting: Counter[bytes] = Counter()
        for (caller, *_), lane in self._lanes.items():
            waiting[caller] += len(lane)
        newest = (lane[-1] for lane in self._lanes.values())
        return max(
            newest, key=lambda each: (not each.ticket.has_begun, waiting[each.ticket.caller], each.ticket.number)
        )

    def _answer(self, waiter: _Waiter, answer: Permit | BusyError | None) -> None:
        lane = self._lanes[key := waiter.lane]
        lane.remove(waiter)
        if not lane:
            del self._lanes[key]
        self.queued -= 1
        waiter.answer.set_result(answer)

    def _refusal(self) -> BusyError:
        message = f"the queue is full: {self._queue_size} requests may wait"
        return BusyError(message, code="queue_full", retry_after=_RETRY_AFTER)
