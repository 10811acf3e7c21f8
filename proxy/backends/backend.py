"""One backend: what it is, which models it runs, and whether it is well.

What is learned here is shared by all clients, but it never answers for the backend: every request that makes a
model write goes there with its own client's credentials.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import quote

from cachetools import LRUCache
from multidict import MultiMapping

from proxy.backends.config import ModelConfig
from proxy.backends.discovery import Identity, Kind, Props, identify, is_still, listing_of
from proxy.backends.model import Model, study
from proxy.core.errors import BackendError, BackendSilentError, BackendUnavailableError, GatewayError
from proxy.transport.server import START_PATIENCE, BackendClient, Server

T = TypeVar("T")
R = TypeVar("R")

_LIFETIME = 1.0  # seconds; a backend cannot restart with another model and load it in much less
_MOST_MODELS = 64
_HEALTH_PATIENCE = 5.0
_BUSY_PATIENCE = 2.0
_LIVELY = 5.0  # seconds for which a token shows that the backend is well
_HEALTH_PATHS = ("/health", "/readyz", "/v1/models")


@dataclass(frozen=True, slots=True)
class Route:
    """Where one request goes."""

    backend: "Backend"
    model: Model
    raw: BackendClient
    chat: BackendClient
    name: str
    """What the backend is to call the model. It may be empty."""
    found: float = field(default_factory=time.monotonic)

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.found <= _LIFETIME

    async def renewed(self) -> "Route":
        """Return the route to the model that the backend runs now."""
        return await self.backend.route(self.name, self.model.config, self.chat.headers)

    async def confirm(self) -> None:
        """Raise BackendUnavailableError if the model has changed, since a prompt for the old one would mislead it."""
        if not self.is_recent and (await self.renewed()).model.props != self.model.props:
            raise BackendUnavailableError("the backend has changed its model during the request")


@dataclass(slots=True)
class _Known(Generic[T]):
    value: T | None = None
    checked: float = 0.0
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    _silences: int = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """One request finds out for all. If it waits in vain, those behind it do not wait again, one by one."""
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
    def __init__(self, label: str, server: Server, has_chat_route: bool = True) -> None:
        self.label = label
        self.server = server
        self.has_chat_route = has_chat_route
        """Or any other route than those of the raw path. The built-in engine has none."""
        self.is_up = True
        """As far as the last check or request has shown."""
        self._identity = _Known[Identity]()
        self._outages = 0
        self._models: LRUCache[tuple[str, ModelConfig], _Known[Model]] = LRUCache(_MOST_MODELS)
        self._health_path: str | None = None

    async def identity(self, client: BackendClient) -> Identity:
        await self.server.address(START_PATIENCE)  # outside the lock, or the waits for a starting engine would add up
        known = self._identity
        if known.value and not known.is_stale and self._outages == self.server.outages:
            return known.value
        async with known.turn():
            if self._outages != self.server.outages:  # it may have come back with other defaults
                self._outages, known.value = self.server.outages, None
            if not known.value or (known.is_stale and not self._would_interrupt()):
                if known.value is None or not await self._unless_busy(is_still(known.value, client), True):
                    if known.value:
                        self.server.reuse.forget()
                    known.value = await identify(client)
                    self._models.clear()
                known.checked = time.monotonic()
            return known.value

    async def route(self, name: str, config: ModelConfig, client_headers: MultiMapping[str]) -> Route:
        chat = self.server.client(client_headers)
        identity = await self.identity(chat)
        raw, props_path = _way_to(name, identity.kind, chat)
        known = self._models.setdefault(("" if identity.kind is Kind.LLAMA_SERVER else name, config), _Known())
        if known.value and not (props_path and known.is_stale):
            return Route(self, known.value, raw, chat, name)
        async with known.turn():
            if not known.value or (props_path and known.is_stale):
                props = identity.props
                if props_path:
                    asking = _props(raw, props_path)
                    props = await (self._unless_busy(asking, known.value.props) if known.value else asking)
                props = props if props and props.chat_template else None
                if not known.value or props != known.value.props:
                    listed = await _name_of(name, identity, chat)
                    known.value = await study(raw, listed, identity, props, config, self.has_chat_route)
                known.checked = time.monotonic()
            return Route(self, known.value, raw, chat, name)

    async def _unless_busy(self, lookup: Awaitable[R], as_before: R) -> R:
        """Return the result of `lookup`, or `as_before` from a server that is too busy writing to answer it.

        An open stream does not show that nothing has changed: in a rolling update it is the old server's.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_BUSY_PATIENCE if self.server.streams else None):
                return await lookup
        return as_before

    def _would_interrupt(self) -> bool:
        """llama-cpp-python's server breaks off its open stream at any other request."""
        identity = self._identity.value
        return self.server.streams > 0 and identity is not None and identity.kind is Kind.LLAMA_CPP_PYTHON

    def blame(self, error: GatewayError) -> None:
        """A request failed. If that speaks against the backend, it is passed over until a check finds it well."""
        if isinstance(error, BackendUnavailableError) and not self._is_writing():
            self.is_up = False

    async def check_health(self) -> None:
        """A backend that is writing is well, however slow its `/health` is. Old builds block that when busy."""
        try:
            if not self._is_writing():
                await self._ask_health()
        except GatewayError:
            if not self._is_writing():
                self.is_up = False
                raise
        self.is_up = True

    def _is_writing(self) -> bool:
        server = self.server
        return self._would_interrupt() or (server.streams > 0 and time.monotonic() - server.last_heard < _LIVELY)

    async def _ask_health(self) -> None:
        """Needs no credentials: a server that asks for them is up."""
        client = self.server.client()
        for path in dict.fromkeys(filter(None, (self._health_path, *_HEALTH_PATHS))):
            async with client.open(path, None, _HEALTH_PATIENCE, patience=0) as response:
                if response.status >= 500:
                    await client.check(response)
                if response.status in (200, 204, 401, 403):
                    self._health_path = path
                    return
        raise BackendUnavailableError(f"the backend has none of {', '.join(_HEALTH_PATHS)}")


def _way_to(name: str, kind: Kind, client: BackendClient) -> tuple[BackendClient, str | None]:
    """The line to the llama-server that may run one model of several, and the path of its `/props`."""
    if kind is Kind.ROUTER and name:
        return client.to(model=name), f"/props?model={quote(name, safe='')}"
    if kind is Kind.LLAMA_SWAP and not {"", ".", ".."}.intersection(name.split("/")):
        return client.to(prefix=f"/upstream/{quote(name)}"), "/props"
    return client, None


async def _props(client: BackendClient, path: str) -> Props | None:
    """This loads the model, which a request is waiting for."""
    try:
        return await client.look_up(path, Props, patient=True)
    except BackendUnavailableError:
        raise
    except BackendError:
        if client.model:  # a router has only llama-servers behind it
            raise
        return None


async def _name_of(asked: str, identity: Identity, client: BackendClient) -> str:
    if identity.kind is not Kind.LLAMA_SERVER:
        return asked or (min(identity.names) if len(identity.names) == 1 else "default")
    return min((await listing_of(client)).names, default="default")
