"""Sending an answer in any API's wire format, streamed or whole."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Generic, Protocol, TypeVar

from aiohttp import web

from proxy.api.errors import client_error, json_response
from proxy.api.traffic import context_of
from proxy.core.errors import GatewayError
from proxy.core.events import Event
from proxy.core.sinks import Pending, ReplySink
from proxy.core.turn import Json

_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_TICK = 1.0  # seconds
_MOST_UNSENT = 16 << 10  # bytes


class Reply(Protocol):
    """One API's side of one answer."""

    call_ids: list[str]
    """The ids that it has given to the calls of the first choice so far."""

    def frames(self, index: int, events: list[Event]) -> bytes:
        """Return what a stream sends for some events of one choice."""

    def keep_alive(self) -> bytes:
        """Return what a quiet stream sends as a sign of life."""

    def end(self) -> bytes:
        """Return what a stream ends with."""

    def failure(self, error: GatewayError) -> bytes:
        """Return what a stream ends with when the answer has failed."""

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        """Return the body of a reply that is not streamed."""


Answering = Callable[[ReplySink], Awaitable[None]]
"""A function that has the model answer, and gives the events to a sink."""
R = TypeVar("R", bound=Reply)
R_contra = TypeVar("R_contra", bound=Reply, contravariant=True)


class Keeper(Protocol[R_contra]):
    """What stores an answer. It is awaited before the client is told, so that the next request finds the entry."""

    async def keep_calls(self, reply: R_contra) -> None:
        """Store what belongs to the calls that have got their ids."""

    async def keep_answer(self, reply: R_contra) -> None:
        """Store the answer, which is complete. Raises GatewayError if the request fails without that."""


def new_id(prefix: str) -> str:
    """Return a random id that begins with `prefix`."""
    return prefix + secrets.token_hex(12)


async def send_stream(
    request: web.Request, content_type: str, answer: Answering, new_reply: Callable[[], R], keeper: Keeper[R]
) -> web.StreamResponse:
    """Send what `answer` gives to its sink. The reply is made late, since the model's name may not be known before."""
    return await _Stream(request, content_type, new_reply, keeper).run(answer)


async def send_whole(answer: Answering, new_reply: Callable[[], R], keeper: Keeper[R]) -> web.Response:
    """Do as `send_stream` does, in one piece at the end."""
    everything: list[tuple[int, list[Event]]] = []

    def collect(choice: int, events: list[Event]) -> None:
        if events:
            everything.append((choice, events))

    await answer(collect)
    reply = new_reply()
    body = reply.whole(everything)
    await keeper.keep_calls(reply)
    await keeper.keep_answer(reply)
    return json_response(body)


class _Stream(Generic[R]):
    """A streamed reply. Its headers wait for the first event or keep-alive, so an early error keeps its status."""

    def __init__(self, request: web.Request, content_type: str, new_reply: Callable[[], R], keeper: Keeper[R]) -> None:
        self._request = request
        self._context = context_of(request)
        self._new_reply = new_reply
        self._keeper = keeper
        self._kept_calls = 0
        self._settings = self._context.settings
        self._response = web.StreamResponse(headers={"Content-Type": content_type} | _STREAM_HEADERS)
        self._last_write = time.monotonic()
        self._unsent = bytearray()
        self._writing = asyncio.Lock()
        self._is_direct = False  # whether the headers have left, and no frames wait or are being written
        self._transport = request.transport
        self._is_chunked = False
        self._write_timer: asyncio.TimerHandle | None = None

    @cached_property
    def _reply(self) -> R:
        return self._new_reply()

    async def run(self, answer: Answering) -> web.StreamResponse:
        keeping = asyncio.create_task(self._keep_alive())
        try:
            try:
                await answer(self._send)
                await self._keeper.keep_answer(self._reply)
                last = self._reply.end()
            except ConnectionError:
                raise
            except Exception as error:
                if not self._response.prepared:
                    raise
                self._context.error = client_error(error, self._request)
                last = self._reply.failure(self._context.error)
            await self._write(last)
        except ConnectionError:
            self._context.was_abandoned = True
        finally:
            keeping.cancel()
            if self._write_timer:
                self._write_timer.cancel()
        return self._response

    def _send(self, choice: int, events: list[Event]) -> Pending | None:
        """Be the last sink. It writes to the connection itself if it can, since aiohttp's writer must be awaited."""
        reply, transport = self._reply, self._transport
        if not transport or transport.is_closing():
            raise ConnectionResetError
        frames = reply.frames(choice, events)
        if not frames:
            return None
        has_new_calls = len(reply.call_ids) > self._kept_calls
        if has_new_calls or not self._is_direct or transport.get_write_buffer_size() >= _MOST_UNSENT:
            self._queue(frames)
            return self._flush
        self._last_write = time.monotonic()
        transport.write(b"%x\r\n%b\r\n" % (len(frames), frames) if self._is_chunked else frames)
        return None

    async def _write(self, frames: bytes) -> None:
        self._queue(frames)
        await self._flush()

    def _queue(self, frames: bytes) -> None:
        self._unsent += frames
        self._is_direct = False

    async def _flush(self) -> None:
        """Write the frames that wait. Several choices and the keep-alive may ask for that at once."""
        async with self._writing:
            frames, self._unsent = self._unsent, bytearray()
            self._last_write = time.monotonic()
            if len(self._reply.call_ids) > self._kept_calls:
                self._kept_calls = len(self._reply.call_ids)
                await self._keeper.keep_calls(self._reply)
            if not self._response.prepared:
                await self._response.prepare(self._request)
                self._is_chunked = "Transfer-Encoding" in self._response.headers  # not to a client of HTTP/1.0
            if not self._write_timer:
                self._write_timer = asyncio.get_running_loop().call_later(_TICK, self._check_client)
            if frames:
                await self._response.write(frames)
            self._is_direct = not self._unsent

    def _check_client(self) -> None:
        """Look after a write that waits for the client to read."""
        self._write_timer = None
        if not self._writing.locked():
            return
        waited = time.monotonic() - self._last_write
        if waited > self._settings.silence_timeout and self._transport:
            self._transport.abort()
            return
        if waited > _TICK:
            for permit in self._context.permits:
                permit.release()  # llama-server writes on regardless, so others need not wait
        self._write_timer = asyncio.get_running_loop().call_later(_TICK / 4, self._check_client)

    async def _keep_alive(self) -> None:
        interval = self._settings.keep_alive
        with suppress(ConnectionError):
            while interval:
                await asyncio.sleep(max(self._last_write + interval - time.monotonic(), interval / 4))
                if not self._writing.locked() and time.monotonic() - self._last_write >= interval:
                    await self._write(self._reply.keep_alive())
