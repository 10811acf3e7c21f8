"""The places that a request's choices take on a replica."""

import asyncio
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from proxy.backends import Backend, Route
from proxy.core.turn import Turn
from proxy.pipeline.context import RequestContext
from proxy.routing import Demand, Pool, in_order_for
from proxy.routing.admission import Permit


class Booking:
    """What a request's choices share: one place in the queue, and the replica that the first of them has got."""

    def __init__(self, pool: Pool, demand: Demand, turn: Turn) -> None:
        self.demand = demand
        self.running = asyncio.Semaphore(1)
        """It lets the first choice find a replica, and then as many run as that says it has slots."""
        self._pool = pool
        self._turn = turn
        self._ticket = pool.admission.ticket(demand.caller.id)
        self._replica: Backend | None = None

    @property
    def has_begun(self) -> bool:
        return self._replica is not None

    def replicas(self, failed: Collection[Backend]) -> list[Backend]:
        """Return the replicas that are not among `failed`, with the one that has the conversation first."""
        return list(in_order_for(self._turn, [each for each in self.demand.service.replicas if each not in failed]))

    async def admit(self, failed: Collection[Backend]) -> tuple[Route, Permit]:
        """Queue for one slot on a replica that is not among `failed`. Raises GatewayError."""
        route, permit = await self._pool.admit(self.demand, partial(self._candidates, failed), self._ticket)
        if not self.has_begun:
            for _ in range(min(route.model.adapter.slots, self._turn.choices) - 1):
                self.running.release()
        self._replica = route.backend
        return route, permit

    def _candidates(self, failed: Collection[Backend]) -> list[Backend]:
        replicas, taken = self.replicas(failed), self._replica
        return [taken] if taken and taken.is_up and taken in replicas else replicas


class Seat:
    """One choice's route and permit. It stays on one replica until a try fails there."""

    route: Route

    def __init__(self, booking: Booking, context: RequestContext) -> None:
        self.booking = booking
        self._context = context
        self._permit: Permit | None = None
        self._is_confirmed = False

    async def find(self, failed: Collection[Backend]) -> Backend:
        """Queue for a replica that is not among `failed`, unless the seat is on one. Raises GatewayError."""
        if not self._permit or self.route.backend in failed:
            await self._move(failed)
        return self.route.backend

    async def confirmed(self) -> Route:
        """Return the route, after another look at the model if the wait was long. Raises GatewayError."""
        if not self._is_confirmed:
            if not self.route.is_recent:
                self.route = await self.route.renewed()
                self._note_route()
            if self._context.on_route:
                self.route = self._context.on_route(self.route, self.booking.demand.service)
            self._is_confirmed = True
        return self.route

    def own_work(self) -> AbstractContextManager[None]:
        """Return a context for the gateway's own work, which gives up the backend's slot if it takes long."""
        return self._permit.released_if_slow() if self._permit else nullcontext()

    async def reclaim(self) -> None:
        """Queue for the slot again if it has been given up. Raises BusyError."""
        if self._permit:
            await self._permit.reclaim()

    def leave(self) -> None:
        """Give up the permit."""
        if self._permit:
            self._permit.release()

    async def _move(self, failed: Collection[Backend]) -> None:
        context, before = self._context, self._context.age
        is_awaited = bool(failed) or not self.booking.has_begun  # a later choice waits beside one that is written
        self.leave()
        with context.trace.queue():
            self.route, self._permit = await self.booking.admit(failed)
        if is_awaited:
            context.queue_time = (context.queue_time or 0) + context.age - before
        context.permits.append(self._permit)
        self._is_confirmed = False
        self._note_route()

    def _note_route(self) -> None:
        context, service, model = self._context, self.booking.demand.service, self.route.model
        context.served_name = service.name or model.name
        context.model = service.name or (model.name if model.is_listed else "")
        context.backend = self.route.backend.label
        context.provider = model.adapter.provider
