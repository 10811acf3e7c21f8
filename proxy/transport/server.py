"""HTTP to one server, whatever its kind."""

import asyncio
import math
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import aiohttp
import msgspec
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from proxy.core.errors import (
    BackendError,
    BackendSilentError,
    BackendUnavailableError,
    NotFoundError,
    UnauthorizedError,
)
from proxy.core.turn import Turn
from proxy.transport.failures import error_in_body
from proxy.transport.feed import Decoder, Feed
from proxy.transport.headers import CREDENTIALS, end_to_end
from proxy.transport.reuse import IDLE, Reuse
from proxy.transport.watchdog import Filler, Watchdog

T = TypeVar("T")
R = TypeVar("R")
Address = Callable[[float], Awaitable[str]]
"""A function that gives the server's URL. For a managed engine that is starting, it waits up to that many seconds."""

START_PATIENCE = 30.0  # seconds
ONLY_TO_CONNECT = aiohttp.ClientTimeout(sock_connect=10)
LONGEST_BODY = 64 << 20

_NO_ROUTE = re.compile(r"not found|no reason given|<html|cannot post|endpoint|route|url", re.IGNORECASE)
_BROKEN = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_SUPERVISOR_PATIENCE = 5.0
_LOOKUP_PATIENCE = 60.0  # a busy server answers late
# These describe the client's body, or would have llama-server generate on for a client that has left.
_NOT_FOR_OUR_REQUESTS = (
    *("accept", "accept-encoding", "content-encoding", "content-length", "content-type", "range"),
    *("if-modified-since", "if-none-match", "x-conversation-id"),
)


def fixed_address(url: str) -> Address:
    """Return the address of a server that is always at `url`."""
    encoded = str(URL(url)).rstrip("/")

    async def address(_: float) -> str:
        return encoded

    return address


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),  # or one client's login would serve the next
        timeout=ONLY_TO_CONNECT,
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )


class Sessions:
    """The connections that all clients share. Servers that share them too can come and go without being closed."""

    @cached_property
    def fresh(self) -> aiohttp.ClientSession:
        return _session(aiohttp.TCPConnector(force_close=True, limit=0))

    @cached_property
    def kept(self) -> aiohttp.ClientSession:
        """The session for streams alone. A look at the server takes a new connection, which leads to its successor."""
        return _session(aiohttp.TCPConnector(keepalive_timeout=IDLE, limit=0))

    async def close(self) -> None:
        await self.fresh.close()
        await self.kept.close()


class Server:
    """One server, and what has been seen on the connections to it."""

    def __init__(
        self,
        address: Address,
        api_key: str | None,
        silence: float,
        is_managed: bool = False,
        sessions: Sessions | None = None,
    ) -> None:
        self.address = address
        self.api_key = api_key
        self.streams = 0
        """The number of answers that are awaited."""
        self.last_heard = 0.0
        """When one of them last brought something."""
        self.outages = 0
        self.reuse = Reuse()
        self.silence = silence
        self._is_managed = is_managed
        self._sessions = sessions or Sessions()

    async def close(self) -> None:
        await self._sessions.close()

    def headers_for(self, client_headers: MultiMapping[str], without: tuple[str, ...] = ()) -> CIMultiDict[str]:
        """Return a client's headers as the server is to get them, with the gateway's key if it has one."""
        if not self.api_key:
            return end_to_end(client_headers, (*without, "host", "expect"))
        headers = end_to_end(client_headers, (*without, *CREDENTIALS, "host", "expect"))
        headers["Authorization"] = f"Bearer {self.api_key}"
        return headers

    def client(self, client_headers: MultiMapping[str] | None = None) -> "BackendClient":
        """Return a client that makes the gateway's own requests with one client's credentials."""
        headers = self.headers_for(client_headers or CIMultiDict(), _NOT_FOR_OUR_REQUESTS)
        if key := headers.get("X-Api-Key"):  # Anthropic's spelling, which only some chat routes know
            headers.setdefault("Authorization", f"Bearer {key}")
        headers.update({"Content-Type": "application/json", "Accept": "application/json, text/event-stream"})
        return BackendClient(self, headers)

    async def url(self, target: str, patience: float = START_PATIENCE) -> URL:
        """Return the URL of an encoded path with its query, whose leading slash keeps it out of the host."""
        assert target.startswith("/")
        return URL(await self.address(patience) + target, encoded=True)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        target: str,
        silence: float,
        patience: float = START_PATIENCE,
        keeps: bool = False,
        filler: Filler | None = None,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request. Only `silence` is limited, since it may wait for a slot, and an answer be of any length."""
        with self.blamed():
            async with await self._send(method, target, silence, patience, keeps, options) as response:
                del options  # a long stream need not keep its request's body
                with closing(Watchdog(response, silence, self.note_life, filler or Filler())):
                    yield response

    async def _send(
        self, method: str, target: str, silence: float, patience: float, keeps: bool, options: dict[str, Any]
    ) -> aiohttp.ClientResponse:
        """Connect again for a while if need be: an engine's port closes before its supervisor knows it has died."""
        deadline = time.monotonic() + (min(patience, _SUPERVISOR_PATIENCE) if self._is_managed else 0)
        while True:
            url = await self.url(target, patience)
            try:
                async with asyncio.timeout(None if silence == math.inf else silence):
                    http = self._sessions.kept if keeps else self._sessions.fresh
                    return await http.request(method, url, allow_redirects=False, **options)
            except aiohttp.ClientConnectorError:
                if time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(_SUPERVISOR_PATIENCE / 100)
            except _BROKEN as error:
                was_unread = isinstance(error, OSError) and time.monotonic() < deadline  # an engine that was dying
                if not (was_unread or (keeps and self.reuse.is_established)):
                    raise
                keeps = False  # the server may have closed a kept connection just as the request set out

    def note_life(self) -> None:
        """Take note that a stream has brought something."""
        self.last_heard = time.monotonic()

    @contextmanager
    def streaming(self, counts: bool = True) -> Iterator[None]:
        """Count an answer among those that are awaited."""
        self.streams += counts
        try:
            yield
        finally:
            self.streams -= counts

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turn what the connection raises into the gateway's errors."""
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            self.outages += 1
            self.reuse.forget()
            reason = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else "timed out"
            raise BackendUnavailableError(f"the backend cannot be reached: {reason}") from None
        except TimeoutError:
            raise BackendSilentError("the backend has been silent for too long") from None
        except aiohttp.ClientError as error:
            raise BackendError(f"the connection to the backend broke ({type(error).__name__})") from None


@dataclass(slots=True)
class ResponseCopy:
    """What a listener keeps of one response."""

    add: Callable[[bytes], None]
    is_broken: bool = False


class Listener(Protocol):
    """What follows all that a model is asked for one client."""

    def note_exchange(self, path: str, body: Any, status: int) -> ResponseCopy:
        """Take note of a request that makes the model write, and return what is to be given its response."""

    def note_words(self, turn: Turn, further: str = "") -> None:
        """Take note of a turn as the model will get it, and of `further` words that the gateway puts in its prompt."""

    def note_spelling(self, sent: Any, prompt: str) -> None:
        """Take note of the text of a prompt that is `sent` in another form, such as token ids."""


@dataclass(frozen=True, slots=True)
class Scope:
    """What leads a request through a server to one that stands behind it."""

    prefix: str = ""
    """It goes before each path."""
    model: str | None = None
    """It goes into each body."""


DIRECT = Scope()


@dataclass(frozen=True, slots=True)
class BackendClient:
    """The gateway's own requests, made for one client. It lives no longer than that client's request."""

    server: Server
    headers: CIMultiDict[str]
    scope: Scope = DIRECT
    query: str = ""
    """The client's own parameters, encoded, which go with each request."""
    listener: Listener | None = None
    on_stream: list[Callable[[], object]] = field(default_factory=list)
    """The functions to call when the server has taken up a request that makes a model write."""

    def within(self, scope: Scope) -> "BackendClient":
        """Return a client for the server that `scope` leads to."""
        return self if scope == self.scope else replace(self, scope=scope)

    def with_parameters(self, names: Collection[str], query: str) -> "BackendClient":
        """Return a client that sends those parameters of `query` that have one of the `names`."""
        kept = "&".join(each for each in query.split("&") if each.partition("=")[0] in names)
        return replace(self, query=kept) if kept else self

    def open(
        self, path: str, body: Any, silence: float, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Send a GET, or a POST of `body`, with the options of `Server.request`. The response may have any status."""
        if body is not None and self.scope.model is not None:
            body = body | {"model": self.scope.model}
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        target = self.scope.prefix + path
        if self.query:
            target += ("&" if "?" in path else "?") + self.query
        return self.server.request(method, target, silence, data=data, headers=self.headers, **options)

    async def stream(
        self, path: str, body: Any, decoder: Decoder[T], handle: Callable[[list[T]], R | None]
    ) -> AsyncGenerator[R]:
        """POST `body`, and yield what `handle` makes of the reply, as `Feed` does. Closing this cancels generation."""
        server, keeps, began = self.server, self.server.reuse.ask(), time.monotonic()
        filler = Filler()
        with server.streaming():
            async with self.open(path, body, server.silence, keeps=keeps, filler=filler) as response:
                while self.on_stream:
                    self.on_stream.pop()()
                copy = self.listener.note_exchange(path, body, response.status) if self.listener else None
                del body
                await self.check(response, copy)
                server.note_life()
                feed = Feed(response, decoder, handle, copy.add if copy else None, filler)
                if keeps and feed.transport:
                    response.content.on_eof(partial(server.reuse.note_end, feed.transport, began))
                try:
                    async with aclosing(feed.results(lingers=keeps)) as results:
                        async for result in results:
                            yield result
                finally:
                    if copy:
                        copy.is_broken = bool(response.content.exception())

    async def look_up(self, path: str, shape: type[T], body: Any = None, patient: bool = False) -> T | None:
        """Return a route's JSON, or None if there is no such route or its answer has another shape."""
        silence = self.server.silence
        async with self.open(path, body, silence if patient else min(silence, _LOOKUP_PATIENCE)) as response:
            if response.status in (400, 404, 405, 422, 501) or 300 <= response.status < 400:
                return None
            await self.check(response)
            try:
                return msgspec.json.decode(await read_body(response), type=shape)
            except (ValueError, RecursionError):
                return None

    async def check(self, response: aiohttp.ClientResponse, copy: ResponseCopy | None = None) -> None:
        """Raise the GatewayError that a response reports, unless its status is 200."""
        if response.status == 200:
            return
        body = await read_body(response)
        if copy:
            copy.add(body)
        error = error_in_body(body, response.status, response.headers.get("Retry-After"))
        if isinstance(error, UnauthorizedError) and self.server.api_key:
            raise BackendError("the backend refuses the gateway's key: set backend_api_key to the right one")
        if isinstance(error, NotFoundError) and "model" not in str(error).lower():
            if _NO_ROUTE.search(str(error)):
                raise BackendError(f"the backend has no {response.url.path}")
            raise error_in_body(body, 400)  # mlx-lm gives this status to all that it refuses
        raise error


async def read_body(response: aiohttp.ClientResponse) -> bytes:
    """Return a response's whole body. Raises BackendError if it is too long."""
    body = bytearray()
    async for data in response.content.iter_any():
        body += data
        if len(body) > LONGEST_BODY:
            raise too_long()
    return bytes(body)


def too_long() -> BackendError:
    """Return the error for a body of over `LONGEST_BODY` bytes."""
    return BackendError(f"the backend sent a body of over {LONGEST_BODY} bytes")
