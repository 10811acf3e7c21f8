"""One request's place on a replica."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import partial

from proxy.backends import Backend, Route
from proxy.core.turn import Turn
from proxy.pipeline.context import RequestContext
from proxy.routing import Pool, Service, in_order_for


class Seat:
    """The route and the permit that a request's choices share. It stays on one replica until a try fails there."""

    route: Route

    def __init__(self, pool: Pool, service: Service, name: str, turn: Turn, context: RequestContext) -> None:
        self._pool = pool
        self._service = service
        self._name = name
        self._turn = turn
        self._context = context
        self._moving = asyncio.Lock()
        self._slots: asyncio.Semaphore | None = None
        self._is_confirmed = False

    def replicas(self, failed: Collection[Backend]) -> list[Backend]:
        """Return the replicas that are not among `failed`, with the one that has the conversation first."""
        return list(in_order_for(self._turn, [each for each in self._service.replicas if each not in failed]))

    async def find(self, failed: Collection[Backend]) -> Backend:
        """Queue for a replica that is not among `failed`, unless the seat is on one. Raises GatewayError."""
        async with self._moving:
            if not self._slots or self.route.backend in failed:
                await self._move(failed)
            return self.route.backend

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[Route]:
        """Give one choice its turn on the replica that was found. Raises GatewayError."""
        assert self._slots
        async with self._slots:
            async with self._moving:
                if not self._is_confirmed:
                    await self._confirm()
            yield self.route

    def leave(self) -> None:
        """Give up the permit."""
        if self._context.permit:
            self._context.permit.release()

    async def _move(self, failed: Collection[Backend]) -> None:
        context, before = self._context, self._context.age
        self.leave()
        with context.trace.queue():
            replicas = partial(self.replicas, failed)
            admitted = await self._pool.admit(self._service, self._name, replicas, context.caller, context.headers)
        context.queue_time = (context.queue_time or 0) + context.age - before
        self.route, context.permit = admitted
        self._slots = asyncio.Semaphore(max(self.route.model.adapter.slots, 1))
        self._is_confirmed = False
        self._note_route()

    async def _confirm(self) -> None:
        """Look at the model again if the request has waited in the queue, and show the route to any recording."""
        if not self.route.is_recent:
            self.route = await self.route.renewed()
            self._note_route()
        if self._context.on_route:
            self.route = self._context.on_route(self.route, self._service)
        self._is_confirmed = True

    def _note_route(self) -> None:
        context, service, model = self._context, self._service, self.route.model
        context.served_name = service.name or model.name
        context.model = service.name or (model.name if model.is_listed else "")
        context.backend = self.route.backend.label
        context.provider = model.adapter.provider
