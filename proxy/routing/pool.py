"""Choosing a replica for a request, and watching which there are and which are up."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from multidict import CIMultiDict, MultiMapping

from proxy.backends import Backend, Model, Route
from proxy.core.errors import BackendError, BackendUnavailableError, GatewayError
from proxy.routing.admission import BOUNDLESS, UNKNOWN_SLOTS, Admission, Capacity, Permit, Ticket
from proxy.routing.replicas import is_another_up, no_replica, up_first
from proxy.routing.services import Service, Services
from proxy.runtime.settings import Caller

log = logging.getLogger(__name__)

_WATCH_INTERVAL = 5.0  # seconds
_LOOKUP_INTERVAL = 2.0


@dataclass(frozen=True, slots=True)
class Demand:
    """What one client asks for, and what a backend may see of its request."""

    service: Service
    name: str
    caller: Caller
    headers: MultiMapping[str]
    query: str

    async def route_at(self, backend: Backend) -> Route:
        """Return the route to the model on one replica. This may load the model. Raises GatewayError."""
        name = self.service.backend_model or self.name
        return await backend.route(name, self.service.config, self.headers, self.query)


class Pool:
    """All the backends, with the queue before them. It outlasts each version of the settings."""

    def __init__(self, services: Services) -> None:
        self.services = services
        """Those of the newest settings."""
        self.admission = Admission(services.settings)
        self._unadmitted = 0

    def adopt(self, services: Services) -> None:
        """Give new requests to `services`. Open ones keep the backends that they have."""
        self.services = services
        self.admission.adopt(services.settings)
        self._set_silence()

    async def close(self) -> None:
        """Close the connections to every backend."""
        await self.services.sessions.close()
        if engine := self.services.engine:
            await engine.server.close()

    async def admit(
        self, demand: Demand, replicas: Callable[[], Sequence[Backend]], ticket: Ticket
    ) -> tuple[Route, Permit]:
        """Return a permit for the first of `replicas` that has room, or else gets some. Raises GatewayError.

        A request that waits asks for `replicas` again whenever one comes or goes.
        """
        self.admission.refuse_beyond(self._unadmitted, UNKNOWN_SLOTS)  # they may all be waiting for discovery
        self._unadmitted += 1
        admitted = None
        try:
            while not admitted:
                admitted = await self._admit_among(replicas(), demand, ticket)
            return admitted
        finally:
            self._unadmitted -= 1

    async def _admit_among(
        self, replicas: Sequence[Backend], demand: Demand, ticket: Ticket
    ) -> tuple[Route, Permit] | None:
        full: dict[Capacity, Route] = {}
        failure: BackendError | None = None
        for backend in up_first(replicas):
            if full and not backend.is_up:
                break
            try:
                async with backend.unless_frozen(partial(is_another_up, backend, replicas)):
                    route, permit = await self._try_at(backend, demand, ticket)
            except BackendError as error:
                backend.blame(error)
                failure = error
                continue
            if permit:
                return route, permit
            full[self.capacity_of(backend, route.model)] = route
        if not full:
            raise failure or no_replica()
        permit = await self.admission.wait(list(full), ticket)
        return (full[permit.capacity], permit) if permit else None

    async def _try_at(self, backend: Backend, demand: Demand, ticket: Ticket) -> tuple[Route, Permit | None]:
        """Return the route, with a permit if there is room.

        Behind a router, a look at one model may evict another. So it waits until the caller may run a request.
        """
        may_evict = (await backend.adapter_for(demand.headers)).quirks.fronts_other_servers
        async with self.within_limit(demand.caller, ticket) if may_evict else nullcontext() as own_turn:
            route = await demand.route_at(backend)
            capacity = self.capacity_of(backend, route.model)
            if own_turn:
                return route, self.admission.try_exchange(own_turn, capacity)
            return route, self.admission.try_acquire(capacity, ticket)

    def capacity_of(self, backend: Backend, model: Model) -> Capacity:
        """Return the slots that a model's requests take. Behind a router, each model has its own."""
        key = backend.label, model.quirks.serves_one_model and model.name
        return Capacity(key, self.services.settings.max_in_flight or model.adapter.slots or UNKNOWN_SLOTS)

    @asynccontextmanager
    async def within_limit(self, caller: Caller, ticket: Ticket | None = None) -> AsyncIterator[Permit | None]:
        """Count work that needs no slot against its caller's own limit, and queue it there. Raises BusyError."""
        ticket, permit = ticket or self.admission.ticket(caller.id), None
        while caller.rights.max_in_flight and not permit:
            permit = await self.admission.wait([BOUNDLESS], ticket)
        try:
            yield permit
        finally:
            if permit:
                permit.release()

    async def check_health(self) -> None:
        """Return as soon as one backend is seen to be well. Raises BackendUnavailableError if none is.

        The others' models are no reason to take a gateway out of service.
        """
        checks = [asyncio.create_task(backend.check_health()) for backend in self.services.backends]
        failure: GatewayError = no_replica()
        try:
            for check in asyncio.as_completed(checks):
                try:
                    return await check
                except GatewayError as error:
                    failure = error
            raise BackendUnavailableError(str(failure))
        finally:
            for check in checks:
                check.cancel()
            await asyncio.gather(*checks, return_exceptions=True)

    def health(self) -> dict[str, bool]:
        """Return whether each backend is up, by its label. A DNS name without addresses counts as one that is down."""
        empty = {source.label: False for source in self.services.sources.values() if not source.backends}
        return empty | {backend.label: backend.is_up for backend in self.services.backends}

    async def look_up(self) -> None:
        """Find out which replicas there are now."""
        if await self.services.look_up():
            self._set_silence()
            self.admission.reconsider()

    async def watch(self) -> None:
        """Follow the replicas as they come and go, and check the health of each, for ever."""
        watchers: dict[Backend, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                watched = self.services.backends
                for backend in watchers.keys() - watched:
                    watchers.pop(backend).cancel()
                watchers |= {each: group.create_task(self._watch(each)) for each in watched if each not in watchers}
                await asyncio.sleep(_LOOKUP_INTERVAL)
                await self.look_up()

    def _set_silence(self) -> None:
        for backend in self.services.backends:
            backend.server.silence = self.services.settings.silence_timeout

    async def _watch(self, backend: Backend) -> NoReturn:
        was_up = None
        while True:
            seemed_up = backend.is_up
            try:
                await backend.check_health()
            except GatewayError as error:
                if was_up is not False:
                    log.warning("backend %s is down: %s", backend.label, error)
            if (was_up, seemed_up) != (backend.is_up, backend.is_up):
                self.admission.reconsider()
            if backend.is_up and not was_up:
                log.info("backend %s is up", backend.label)
                await self._study(backend)
            was_up = backend.is_up
            await asyncio.sleep(_WATCH_INTERVAL)

    async def _study(self, backend: Backend) -> None:
        """Learn the model ahead of the first request, where that loads or wakes none and needs no client's key."""
        services = [self.services.other, *self.services.listed.values()]
        with suppress(GatewayError):
            client = backend.server.client()
            adapter = await backend.adapter(client)
            if adapter.quirks.serves_one_model and await adapter.loaded_models(client):
                for service in services:
                    if service and backend in service.replicas:
                        await backend.route("", service.config, CIMultiDict())
