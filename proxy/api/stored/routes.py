"""The routes about what is stored, and whether the gateway or its backend answers one."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.stored import conversations, responses
from proxy.api.stored.ids import is_ours
from proxy.core.errors import RequestError
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries

Operation = Callable[[web.Request, Entries], Awaitable[Json]]

ROUTES: dict[str, dict[str, Operation]] = {
    "/responses/{id}": {"GET": responses.read, "DELETE": responses.delete},
    "/responses/{id}/cancel": {"POST": responses.cancel},
    "/responses/{id}/input_items": {"GET": responses.list_input},
    "/conversations": {"POST": conversations.create},
    "/conversations/{id}": {"GET": conversations.read, "POST": conversations.update, "DELETE": conversations.delete},
    "/conversations/{id}/items": {"GET": conversations.list_items, "POST": conversations.create_items},
    "/conversations/{id}/items/{item}": {"GET": conversations.read_item, "DELETE": conversations.delete_item},
}


class StoredRoutes:
    """The handler of `ROUTES`. What the gateway has not made is the backend's to answer for."""

    def __init__(self, entries_of: Callable[[web.Request], Entries], forwarding: Forwarding) -> None:
        self._entries_of = entries_of
        self._forwarding = forwarding

    async def handle(self, operations: dict[str, Operation], request: web.Request) -> web.StreamResponse:
        """Answer a request with the operation for its method."""
        entries, name = self._entries_of(request), request.match_info.get("id")
        operation = operations.get("GET" if request.method == "HEAD" else request.method)
        if not (is_ours(name) if name else entries.is_on):
            message = f"{request.method} {request.path[:200]}: neither the gateway nor its backend serves this"
            unserved = RequestError(message, code="not_stored")
            refusal = responses.foreign(entries, name) if name and operation else unserved
            return await self._forwarding.to_store(request, None, refusal)
        if not operation:
            raise web.HTTPMethodNotAllowed(request.method, operations)
        body = await operation(request, entries)
        return await pacing.paced(lambda: json_response(body))
