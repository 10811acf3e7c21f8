"""Taking in the bodies of requests, within limits on their size, their pauses and the memory of them all."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator

from aiohttp import web

from proxy.core.errors import BusyError, RequestError, StalledError, TooLargeError
from proxy.pipeline.context import RequestContext

_SMALL = 64 << 10  # bytes that any request may have, as its connection's buffers do
_LONGEST_PAUSE = 60.0  # seconds
_RETRY_AFTER = "5"  # seconds


class BodyBudget:
    """The bytes of the open requests' bodies. Each caller may take half of what the others leave."""

    def __init__(self) -> None:
        self._total = 0
        self._by_caller: Counter[bytes] = Counter()

    def charge(self, context: RequestContext, size: int) -> None:
        """Count a request's body as `size` bytes from now on. Raises `BusyError` if there is no room for them."""
        settings, caller, growth = context.settings, context.caller.id, size - context.body_size
        budget = max(settings.max_total_body_bytes, 2 * settings.max_body_bytes)
        if growth > 0 and size > _SMALL and self._by_caller[caller] + self._total + 2 * growth > budget:
            message = "the bodies of the open requests take all the room that max_total_body_bytes leaves to this key"
            raise BusyError(message, code="bodies_too_large", retry_after=_RETRY_AFTER)
        self._by_caller[caller] += growth
        self._total += growth
        context.body_size = size
        if not self._by_caller[caller]:
            del self._by_caller[caller]


async def whole_body(request: web.Request, context: RequestContext, budget: BodyBudget) -> bytes:
    """Read a body, without the copy that aiohttp's `read` would keep. Raises `RequestError` or `BusyError`."""
    limit, stated = context.settings.max_body_bytes, request.content_length or 0
    if stated > limit:
        raise TooLargeError(f"the body may have {limit} bytes, and it has {stated}", code="body_too_large")
    parts: list[bytes] = []
    size = 0
    try:
        async for part in body_parts(request, context):
            size += len(part)
            if size > limit:
                raise TooLargeError(f"the body may have {limit} bytes, and it has more", code="body_too_large")
            budget.charge(context, size)
            parts.append(part)
        return b"".join(parts)
    finally:
        parts.clear()  # an error keeps this frame for as long as the client goes on sending


async def body_parts(request: web.Request, context: RequestContext) -> AsyncIterator[bytes]:
    """Yield a body as it arrives. Raises `RequestError`, which is noted in `context` too."""
    patience = min(context.settings.silence_timeout, _LONGEST_PAUSE)
    try:
        while not request.content.at_eof():
            async with asyncio.timeout(None if request.content.is_eof() else patience):
                part = await request.content.readany()
            if part:
                yield part
    except TimeoutError:
        context.error = StalledError(f"no more of the body has come for {patience:g} seconds", code="body_stalled")
        raise context.error from None
    except web.RequestPayloadError:
        context.error = RequestError("the body is not in the encoding that its headers name")
        raise context.error from None
