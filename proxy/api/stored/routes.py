"""The routes about what is stored, and whether the gateway or its backend answers one."""

from collections.abc import Awaitable, Callable, Mapping

from aiohttp import web

from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.stored.ids import foreign, is_ours
from proxy.core.errors import RequestError
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries

Operations = Mapping[str, Callable[[web.Request, Entries], Awaitable[Json]]]
"""What each method does on one path."""


class StoredRoutes:
    """The handler of those routes. What the gateway has not made is the backend's to answer for."""

    def __init__(self, entries_of: Callable[[web.Request], Entries], forwarding: Forwarding) -> None:
        self._entries_of = entries_of
        self._forwarding = forwarding

    async def handle(self, operations: Operations, request: web.Request) -> web.StreamResponse:
        """Answer a request with the operation for its method."""
        entries, name = self._entries_of(request), request.match_info.get("id")
        operation = operations.get("GET" if request.method == "HEAD" else request.method)
        if not (is_ours(name) if name else entries.is_on):
            message = f"{request.method} {request.path[:200]}: neither the gateway nor its backend serves this"
            unserved = RequestError(message, code="not_stored")
            refusal = foreign(entries, name) if name and operation else unserved
            return await self._forwarding.to_store(request, None, refusal)
        if not operation:
            raise web.HTTPMethodNotAllowed(request.method, operations)
        body = await operation(request, entries)
        return await pacing.paced(lambda: json_response(body))
