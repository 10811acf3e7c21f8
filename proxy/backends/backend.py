"""One backend: what it is, which models it runs, and whether it is well.

What is learned here is shared by all clients, but it never answers for the backend: every request that makes a
model write goes there with its own client's credentials.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from cachetools import LRUCache
from multidict import CIMultiDict, MultiMapping

from proxy.backends.adapter import Adapter
from proxy.backends.config import ModelConfig
from proxy.backends.health import ask_health
from proxy.backends.model import Model, describe
from proxy.backends.registry import detect
from proxy.core.errors import BackendSilentError, BackendUnavailableError, GatewayError
from proxy.transport.server import START_PATIENCE, BackendClient, Server

T = TypeVar("T")
R = TypeVar("R")

_LIFETIME = 1.0  # seconds; a backend cannot restart with another model and load it in much less
_MOST_MODELS = 64
_BUSY_PATIENCE = 2.0
_LIVELY = 5.0  # seconds for which a token shows that the backend is well


@dataclass(frozen=True, slots=True)
class Route:
    """Where one request goes."""

    backend: "Backend"
    model: Model
    client: BackendClient
    name: str
    """What the backend is to call the model. It may be empty."""
    found: float = field(default_factory=time.monotonic)

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.found <= _LIFETIME

    def with_headers(self, headers: CIMultiDict[str]) -> "Route":
        """Return the same route, on which requests have `headers`."""
        return self if headers is self.client.headers else replace(self, client=replace(self.client, headers=headers))

    async def renewed(self) -> "Route":
        """Return the route to the model that the backend runs now."""
        return await self.backend.route(self.name, self.model.config, self.client.headers, self.client.query)

    async def confirm(self) -> None:
        """Raise BackendUnavailableError if the model has changed, since a prompt for the old one would mislead it."""
        if self.is_recent or not self.model.quirks.serves_one_model:
            return
        if (await self.renewed()).model.adapter != self.model.adapter:
            raise BackendUnavailableError("the backend has changed its model during the request")


@dataclass(slots=True)
class _Cached(Generic[T]):
    """Something that was found out about the backend, and when."""

    value: T | None = None
    checked: float = 0.0
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _silences: int = 0

    @asynccontextmanager
    async def refreshing(self) -> AsyncIterator[None]:
        """Let one request find out for all. If it waits in vain, those behind it do not wait again, one by one."""
        silences = self._silences
        async with self._lock:
            if self._silences != silences:
                raise BackendSilentError("the backend has been silent for too long")
            try:
                yield
            except BackendSilentError:
                self._silences += 1
                raise

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.checked > _LIFETIME


class Backend:
    """One server at one address. Without `has_chat_route` it has only the raw path's routes, as the built-in engine."""

    def __init__(self, label: str, server: Server, has_chat_route: bool = True) -> None:
        self.label = label
        self.server = server
        self.has_chat_route = has_chat_route
        self.is_up = True
        """Whether the last check or request has found it well."""
        self._adapter = _Cached[Adapter]()
        self._outages = 0
        self._models: LRUCache[tuple[str, ModelConfig], _Cached[Model]] = LRUCache(_MOST_MODELS)
        self._health_path: str | None = None
        self._waits: dict[asyncio.Timeout, Callable[[], bool]] = {}

    @property
    def models(self) -> list[Model]:
        """The models that have been described."""
        return [known.value for known in self._models.values() if known.value]

    def known_model(self, name: str, config: ModelConfig) -> Model | None:
        """Return the model that has been described under this very name, if any has."""
        known = self._models.get((name, config))
        return known.value if known else None

    @property
    def kind(self) -> str:
        """The kind and version of server that was last detected. It is empty before the first contact."""
        return str(self._adapter.value or "")

    async def adapter(self, client: BackendClient) -> Adapter:
        """Return the adapter for the server that is there now. Raises GatewayError."""
        await self.server.address(START_PATIENCE)  # outside the lock, or the waits for a starting engine would add up
        known = self._adapter
        if known.value and not known.is_stale and self._outages == self.server.outages:
            return known.value
        async with known.refreshing():
            if self._outages != self.server.outages:  # it may have come back with other defaults
                self._outages, known.value = self.server.outages, None
            if not known.value or (known.is_stale and not self._would_interrupt()):
                if known.value is None or not await self._unless_busy(known.value.is_unchanged(client), True):
                    if known.value:
                        self.server.reuse.forget()
                    known.value = await detect(client)
                    self._models.clear()
                    self._health_path = None
                known.checked = time.monotonic()
            return known.value

    async def adapter_for(self, client_headers: MultiMapping[str]) -> Adapter:
        """Return the adapter, looking at the server with one client's credentials if need be. Raises GatewayError."""
        return await self.adapter(self.server.client(client_headers))

    async def route(self, name: str, config: ModelConfig, client_headers: MultiMapping[str], query: str = "") -> Route:
        """Return one client's route to the model that answers to `name`. Raises GatewayError."""
        client = self.server.client(client_headers)
        server = await self.adapter(client)
        client = client.with_parameters(server.quirks.parameters, query)
        name = name if config.names_model else await server.name_for(client, name)
        may_change = server.quirks.fronts_other_servers
        known = self._models.setdefault(("" if server.quirks.serves_one_model else name, config), _Cached())
        if known.value and not (may_change and known.is_stale):
            return Route(self, known.value, client, name)
        async with known.refreshing():
            if not known.value or (may_change and known.is_stale):
                asking = server.for_model(client, name)
                adapter = await (self._unless_busy(asking, known.value.adapter) if known.value else asking)
                if not known.value or adapter != known.value.adapter:
                    listed = await server.model_name(client, name)
                    known.value = await describe(client, listed, adapter, config, self.has_chat_route)
                known.checked = time.monotonic()
            return Route(self, known.value, client, name)

    async def _unless_busy(self, lookup: Awaitable[R], as_before: R) -> R:
        """Return the result of `lookup`, or `as_before` from a server that is too busy writing to answer it.

        An open stream does not show that nothing has changed: in a rolling update it is the old server's.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_BUSY_PATIENCE if self.server.streams else None):
                return await lookup
        return as_before

    def _would_interrupt(self) -> bool:
        adapter = self._adapter.value
        return self.server.streams > 0 and adapter is not None and adapter.quirks.breaks_off_streams

    def blame(self, error: GatewayError) -> None:
        """Take note of a failed request. If it speaks against the backend, that is down until a check finds it well."""
        if isinstance(error, BackendUnavailableError) and not self._is_writing():
            self.is_up = False

    async def check_health(self) -> None:
        """Raise GatewayError if the backend is down. One that is writing is up: old builds block `/health` then."""
        try:
            if not self._is_writing():
                await self._ask_health()
        except GatewayError as error:
            if not self._is_writing():
                self.is_up = False
                if isinstance(error, BackendSilentError):  # one that refuses connections may be finishing its answers
                    self._end_waits()
                raise
        self.is_up = True

    @asynccontextmanager
    async def unless_frozen(self, may_leave: Callable[[], bool]) -> AsyncIterator[None]:
        """Raise BackendSilentError in a wait for the backend if a check gets no answer, and the wait `may_leave`."""
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._waits[deadline] = may_leave
                yield
        except TimeoutError:
            if deadline.expired():
                raise BackendSilentError("the backend has stopped answering") from None
            raise
        finally:
            self._waits.pop(deadline, None)

    def _end_waits(self) -> None:
        for deadline, may_leave in self._waits.items():
            if may_leave() and not deadline.expired():
                deadline.reschedule(0)

    def _is_writing(self) -> bool:
        server = self.server
        return self._would_interrupt() or (server.streams > 0 and time.monotonic() - server.last_heard < _LIVELY)

    async def _ask_health(self) -> None:
        known = self._adapter.value.health_paths if self._adapter.value else ()
        self._health_path = await ask_health(self.server.client(), [*filter(None, [self._health_path]), *known])
