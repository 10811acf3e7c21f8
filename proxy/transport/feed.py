"""A backend's stream, worked off in the connection's own callback.

Waking a task for each token costs more than parsing it. So what arrives is decoded and given to `handle` at once, and
the task sleeps on until `handle` has a result for it. Until it asks for the next, aiohttp buffers and pauses as usual.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

import aiohttp

from proxy.core.errors import GatewayError
from proxy.transport.watchdog import Filler

T = TypeVar("T")
R = TypeVar("R")

_TO_END = 0.01  # seconds
_LARGEST_AT_ONCE = 16 << 10  # bytes; more is left to the task, so that a flood cannot keep the loop to itself


class Decoder(Protocol[T]):
    """A reader of one reply's body. It raises nothing, so that what came before a failure is not lost."""

    is_over: bool
    is_complete: bool
    """Whether nothing that matters is still to come."""
    failure: GatewayError | None

    def feed(self, data: bytes) -> list[T]:
        """Return the items that `data` completes."""

    def finish(self) -> list[T]:
        """Return the items that the end of the body completes, and set `failure` if it has come too early."""


def decode_whole(decoder: Decoder[T], body: bytes) -> tuple[list[T], GatewayError | None]:
    """Return the items of a body that has all arrived, and the failure that ends it, if one does."""
    items = decoder.feed(body)
    return items + ([] if decoder.is_over else decoder.finish()), decoder.failure


class Feed(asyncio.Protocol, Generic[T, R]):
    """A protocol between the connection and aiohttp's own, which still reads all HTTP but a single whole chunk.

    `copy` is given the body's bytes too, and `filler` counts those that complete no item.
    """

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        decoder: Decoder[T],
        handle: Callable[[list[T]], R | None],
        copy: Callable[[bytes], None] | None,
        filler: Filler,
    ) -> None:
        self._content = response.content
        self._decoder = decoder
        self._handle = handle
        self._copy = copy
        self._filler = filler
        self._waiter: asyncio.Future[R | None] | None = None
        self._is_between_chunks = False
        self._is_flooded = False
        self.transport = response.connection.transport if response.connection else None
        """It is None where a short body has ended already."""

    async def results(self, lingers: bool) -> AsyncGenerator[R]:
        """Yield the results of `handle` that are not None. Raises the decoder's failure after them.

        If it `lingers`, it waits a moment for the body to end after its last event, so that the connection can be kept.
        """
        decoder, ending = self._decoder, asyncio.create_task(self._wake_at_end())
        self._attach()
        try:
            while not decoder.is_over:
                result = await self._next()
                if result is not None:
                    yield result
        finally:
            self._waiter = None
            self._detach()
            try:
                if lingers and decoder.is_over and not (decoder.failure or self._content.is_eof()):
                    await asyncio.wait([ending], timeout=_TO_END)
            finally:
                ending.cancel()
        if decoder.failure:
            raise decoder.failure

    def _attach(self) -> None:
        if self.transport and not self.transport.is_closing():
            inner = self.transport.get_protocol()
            assert isinstance(inner, asyncio.Protocol)
            self._inner = inner
            self.transport.set_protocol(self)
            self._content.on_eof(self._detach)  # the connection is then back in the pool, for the next stream

    def _detach(self) -> None:
        if self.transport and not self.transport.is_closing() and self.transport.get_protocol() is self:
            self.transport.set_protocol(self._inner)

    async def _next(self) -> R | None:
        content, decoder = self._content, self._decoder
        if self._is_flooded:
            await asyncio.sleep(0)
        is_cut_short = decoder.is_complete and isinstance(content.exception(), aiohttp.ClientPayloadError)
        if is_cut_short or content.at_eof():
            items = decoder.finish()
            return self._handle(items) if items else None
        data = content.read_nowait(_LARGEST_AT_ONCE)
        self._is_flooded = len(data) == _LARGEST_AT_ONCE
        if data:
            return self._work_off(data)
        self._waiter = asyncio.get_running_loop().create_future()
        return await self._waiter

    def _work_off(self, data: bytes) -> R | None:
        if self._copy:
            self._copy(data)
        if items := self._decoder.feed(data):
            return self._handle(items)
        self._filler.size += len(data)
        return None

    def data_received(self, data: bytes) -> None:
        waiter, content = self._waiter, self._content
        if not waiter or waiter.done() or len(data) > _LARGEST_AT_ONCE:
            self._pass_on(data)
            if waiter and not waiter.done():
                waiter.set_result(None)
            return
        body = data[data.find(b"\n") + 1 : -2]
        is_one_chunk = body and data == b"%x\r\n%b\r\n" % (len(body), body)
        try:
            if is_one_chunk and self._is_between_chunks:  # aiohttp's parser would end in the state that it is in
                content.total_bytes += len(body)
            else:
                self._pass_on(data)
                expected, body = body, content.read_nowait()
                self._is_between_chunks = bool(is_one_chunk) and body == expected
            result = self._work_off(body) if body else None
        except Exception as error:
            waiter.set_exception(error)
            return
        if result is not None or self._decoder.is_over:
            waiter.set_result(result)

    def _pass_on(self, data: bytes) -> None:
        self._is_between_chunks = False
        self._inner.data_received(data)

    async def _wake_at_end(self) -> None:
        if not self._content.exception():
            with suppress(Exception):  # `read_nowait` will raise it again
                await self._content.wait_eof()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._inner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()
