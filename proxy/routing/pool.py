"""Choosing a replica for a request, and watching which are up."""

import asyncio
import hashlib
import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NoReturn

from multidict import CIMultiDict, MultiMapping

from proxy.backends.backend import Backend, Route
from proxy.core.errors import BackendError, BackendUnavailableError, GatewayError
from proxy.core.turn import Turn
from proxy.routing.admission import UNKNOWN_SLOTS, Admission, Capacity, Permit
from proxy.routing.services import Service, Services
from proxy.settings import Settings

log = logging.getLogger(__name__)

_WATCH_INTERVAL = 5.0  # seconds


class Pool:
    """All the backends, with the queue before them."""

    def __init__(self, services: Services, settings: Settings) -> None:
        self.services = services
        self.admission = Admission(settings.queue_size)
        self._max_in_flight = settings.max_in_flight
        self._unadmitted = 0

    async def close(self) -> None:
        """Close the connections to every backend."""
        for backend in self.services.backends:
            await backend.server.close()

    async def admit(
        self, service: Service, name: str, replicas: Collection[Backend], client_headers: MultiMapping[str]
    ) -> tuple[Route, Permit]:
        """Return a permit for the first of `replicas` that has room, or else gets some. Raises GatewayError."""
        self.admission.refuse_beyond(self._unadmitted, UNKNOWN_SLOTS)  # they may all be waiting for discovery
        self._unadmitted += 1
        try:
            full: dict[Capacity, Route] = {}
            failure: BackendError | None = None
            for backend in sorted(replicas, key=lambda backend: not backend.is_up):
                if full and not backend.is_up:
                    break
                try:
                    route = await backend.route(service.backend_model or name, service.config, client_headers)
                except BackendError as error:
                    backend.blame(error)
                    failure = error
                    continue
                # Behind a router, each model has slots of its own.
                key = backend, route.model.quirks.serves_one_model and route.model.name
                capacity = Capacity(key, self._max_in_flight or route.model.adapter.slots or UNKNOWN_SLOTS)
                if permit := self.admission.try_acquire(capacity):
                    return route, permit
                full[capacity] = route
            if failure and not full:
                raise failure
            permit = await self.admission.wait(list(full))
            return full[permit.capacity], permit
        finally:
            self._unadmitted -= 1

    async def check_health(self) -> None:
        """Return as soon as one backend is seen to be well. Raises BackendUnavailableError if none is.

        The others' models are no reason to take a gateway out of service.
        """
        checks = [asyncio.create_task(backend.check_health()) for backend in self.services.backends]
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

    async def watch(self) -> None:
        """Check every backend's health, for ever."""
        await asyncio.gather(*map(self._watch, self.services.backends))

    async def _watch(self, backend: Backend) -> NoReturn:
        was_up = None
        while True:
            try:
                await backend.check_health()
            except GatewayError as error:
                if was_up is not False:
                    log.warning("backend %s is down: %s", backend.label, error)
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


def first_up(replicas: Iterable[Backend]) -> Backend:
    """Return the first replica that is up, or the first of all if none is."""
    return min(replicas, key=lambda backend: not backend.is_up)


def in_order_for(turn: Turn, replicas: tuple[Backend, ...]) -> list[Backend]:
    """Return the replicas in one order for all turns of a conversation, on every gateway, by rendezvous hashing.

    A conversation is known by its first message after the system text, which some agents change with each request.
    """
    if len(replicas) == 1:
        return list(replicas)
    first = next((message for message in turn.messages if message.role != "system"), turn.messages[0])
    conversation = hashlib.blake2b(first.content.encode(), digest_size=16).digest()
    return sorted(replicas, key=lambda backend: hashlib.blake2b(conversation + backend.label.encode()).digest())
