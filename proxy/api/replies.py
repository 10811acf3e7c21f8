"""Sending an answer in any API's wire format, streamed or whole."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from functools import cached_property
from typing import Protocol

from aiohttp import web

from proxy.api.errors import json_response, reportable
from proxy.api.traffic import account_of
from proxy.errors import GatewayError
from proxy.events import Event
from proxy.pipeline import Batches
from proxy.settings import Settings
from proxy.turn import Json

_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_TICK = 1.0  # seconds


class Reply(Protocol):
    """One API's side of one answer."""

    def frames(self, index: int, events: list[Event]) -> bytes: ...
    def keep_alive(self) -> bytes: ...
    def end(self) -> bytes: ...
    def failure(self, error: GatewayError) -> bytes: ...
    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json: ...


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


async def send(
    request: web.Request, batches: Batches, new_reply: Callable[[], Reply], streamed: bool, settings: Settings
) -> web.StreamResponse:
    """The reply is made as late as can be, since the model's name may not be known before."""
    async with aclosing(batches):
        if streamed:
            return await _Stream(request, new_reply, settings).send(batches)
        everything = [batch async for batch in batches if batch[1]]
        return json_response(new_reply().whole(everything))


class _Stream:
    """The headers wait for the backend's first event or the first keep-alive, so an early error keeps its status."""

    def __init__(self, request: web.Request, new_reply: Callable[[], Reply], settings: Settings) -> None:
        self._request = request
        self._account = account_of(request)
        self._new_reply = new_reply
        self._settings = settings
        self._response = web.StreamResponse(headers=_STREAM_HEADERS)
        self._last_write = time.monotonic()
        self._is_writing = False

    @cached_property
    def _reply(self) -> Reply:
        return self._new_reply()

    async def send(self, batches: Batches) -> web.StreamResponse:
        watching = asyncio.create_task(self._watch())
        try:
            try:
                async for index, events in batches:
                    if frames := self._reply.frames(index, events):
                        await self._write(frames)
                last = self._reply.end()
            except ConnectionError:
                raise
            except Exception as error:
                if not self._response.prepared:
                    raise
                self._account.error = reportable(error, self._request)
                last = self._reply.failure(self._account.error)
            await self._write(last)
        except ConnectionError:
            self._account.was_abandoned = True
        finally:
            watching.cancel()
        return self._response

    async def _write(self, frames: bytes) -> None:
        self._last_write, self._is_writing = time.monotonic(), True
        if not self._response.prepared:
            await self._response.prepare(self._request)
        await self._response.write(frames)
        self._is_writing = False

    async def _watch(self) -> None:
        interval = self._settings.keep_alive
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(min(interval / 4 or _TICK, _TICK))
                quiet = time.monotonic() - self._last_write
                if not self._is_writing:
                    if interval and quiet >= interval:
                        await self._write(self._reply.keep_alive())
                elif quiet > self._settings.silence_timeout and self._request.transport:
                    self._request.transport.abort()
                elif quiet > _TICK and self._account.seat:
                    # The client is not reading. llama-server writes on regardless, and others need not wait for it.
                    self._account.seat.leave()
