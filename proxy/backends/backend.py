"""One backend: what it is, which models it runs, and whether it is well.

What is learned here is shared by all clients, but it never answers for the backend: every request that makes a
model write goes there with its own client's credentials.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import quote

from cachetools import LRUCache
from multidict import MultiMapping

from proxy.backends.advice import Advice
from proxy.backends.discovery import Identity, Kind, Props, identify, is_still, listing_of
from proxy.backends.model import Model, study
from proxy.backends.server import START_PATIENCE, Line, Server
from proxy.errors import BackendError, BackendSilentError, BackendUnavailableError, GatewayError

T = TypeVar("T")

_LIFETIME = 1.0  # seconds; a backend cannot restart with another model and load it in much less
_MOST_MODELS = 64
_HEALTH_PATIENCE = 5.0
_LIVELY = 5.0  # seconds for which a token shows that the backend is well
_HEALTH_PATHS = ("/health", "/readyz", "/v1/models")


@dataclass(frozen=True, slots=True)
class Route:
    """Where one request goes."""

    backend: "Backend"
    model: Model
    raw: Line
    chat: Line
    name: str
    """What the backend is to call the model. It may be empty."""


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
        self._models: LRUCache[tuple[str, Advice], _Known[Model]] = LRUCache(_MOST_MODELS)
        self._health_path: str | None = None

    async def identity(self, line: Line) -> Identity:
        await self.server.address(START_PATIENCE)  # outside the lock, or the waits for a starting engine would add up
        known = self._identity
        async with known.turn():
            if self._outages != self.server.outages:  # it may have come back with other defaults
                self._outages, known.value = self.server.outages, None
            # A busy server may be slow to answer, and llama-cpp-python's would break off the open stream.
            if not known.value or (known.is_stale and not self.server.streams):
                if not (known.value and await is_still(known.value, line)):
                    known.value = await identify(line)
                    self._models.clear()
                known.checked = time.monotonic()
            return known.value

    async def route(self, name: str, advice: Advice, client: MultiMapping[str]) -> Route:
        chat = self.server.line(client)
        identity = await self.identity(chat)
        raw, props_path = _way_to(name, identity.kind, chat)
        known = self._models.setdefault(("" if identity.kind is Kind.LLAMA_SERVER else name, advice), _Known())
        async with known.turn():
            if not known.value or (props_path and known.is_stale and not self.server.streams):
                props = await _props(raw, props_path) if props_path else identity.props
                props = props if props and props.chat_template else None
                if not known.value or props != known.value.props:
                    listed = await _name_of(name, identity, chat)
                    known.value = await study(raw, listed, identity, props, advice, self.has_chat_route)
                known.checked = time.monotonic()
            return Route(self, known.value, raw, chat, name)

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
        identity, server = self._identity.value, self.server
        is_interruptible = identity is not None and identity.kind is Kind.LLAMA_CPP_PYTHON
        return server.streams > 0 and (is_interruptible or time.monotonic() - server.heard < _LIVELY)

    async def _ask_health(self) -> None:
        """Needs no credentials: a server that asks for them is up."""
        line = self.server.line()
        for path in dict.fromkeys(filter(None, (self._health_path, *_HEALTH_PATHS))):
            async with line.open(path, None, _HEALTH_PATIENCE, patience=0) as response:
                if response.status >= 500:
                    await line.check(response)
                if response.status in (200, 204, 401, 403):
                    self._health_path = path
                    return
        raise BackendUnavailableError(f"the backend has none of {', '.join(_HEALTH_PATHS)}")


def _way_to(name: str, kind: Kind, line: Line) -> tuple[Line, str | None]:
    """The line to the llama-server that may run one model of several, and the path of its `/props`."""
    if kind is Kind.ROUTER and name:
        return line.to(model=name), f"/props?model={quote(name, safe='')}"
    if kind is Kind.LLAMA_SWAP and not {"", ".", ".."}.intersection(name.split("/")):
        return line.to(prefix=f"/upstream/{quote(name)}"), "/props"
    return line, None


async def _props(line: Line, path: str) -> Props | None:
    """This loads the model, which a request is waiting for."""
    try:
        return await line.look_up(path, Props, patient=True)
    except BackendUnavailableError:
        raise
    except BackendError:
        if line.model:  # a router has only llama-servers behind it
            raise
        return None


async def _name_of(asked: str, identity: Identity, line: Line) -> str:
    if identity.kind is not Kind.LLAMA_SERVER:
        return asked or (min(identity.names) if len(identity.names) == 1 else "default")
    return min((await listing_of(line)).names, default="default")
