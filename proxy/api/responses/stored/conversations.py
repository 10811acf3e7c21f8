"""The Conversations API: a list of items that the client may edit, and to which each response in it adds."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from aiohttp import web
from msgspec import Struct, structs

from proxy.api.bodies import convert, fields_in, read_request_body
from proxy.api.replies import new_id
from proxy.api.responses.request import read_request
from proxy.api.responses.stored.items import forget_listed, identified, listing, page_of, resolved
from proxy.api.stored.ids import missing, stored_id
from proxy.api.stored.state import rename, storable
from proxy.api.traffic import context_of
from proxy.core.errors import RequestError
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries, Entry

T = TypeVar("T")


class Conversation(Entry):
    """A whole conversation. It is one entry, so it changes in one step and expires all at once."""

    kind = "conversation"
    created_at: int
    metadata: dict[str, str]
    items: list[Json]


class _Creation(Struct):
    items: list[Json] = []
    metadata: dict[str, str] = {}


class _Addition(Struct):
    items: list[Json]


async def load_conversation(entries: Entries, name: str, param: str | None = None) -> Conversation:
    """Return a conversation, and renew it. Raises NotFoundError."""
    found = await entries.get(Conversation, [name])
    if not found:
        raise missing(entries, name, param)
    await entries.renew(Conversation, found)
    return found[name]


async def add_items(entries: Entries, name: str, items: list[Json]) -> list[Json]:
    """Add items to a conversation, and return them with their ids. Raises NotFoundError or TooLargeError."""
    scope = new_id("")

    def added(old: Conversation) -> Conversation:
        return structs.replace(old, items=old.items + identified(items, scope, {item["id"] for item in old.items}))

    now = (await _changed(entries, name, added)).items
    return now[len(now) - len(items) :]


async def create(request: web.Request, entries: Entries) -> Json:
    """Begin a conversation."""
    asked, name = await _read(request, _Creation), stored_id("conv")
    items = await pacing.paced(partial(identified, await _checked(asked.items, request, entries), name))
    conversation = Conversation(int(time.time()), asked.metadata, items)
    await entries.put({name: conversation})
    return _described(name, conversation)


async def read(request: web.Request, entries: Entries) -> Json:
    """Describe a conversation."""
    name = request.match_info["id"]
    return _described(name, await load_conversation(entries, name))


async def update(request: web.Request, entries: Entries) -> Json:
    """Replace a conversation's metadata."""
    name, metadata = request.match_info["id"], (await _read(request, _Creation)).metadata
    return _described(name, await _changed(entries, name, partial(structs.replace, metadata=metadata)))


async def delete(request: web.Request, entries: Entries) -> Json:
    """Delete a conversation."""
    name = request.match_info["id"]
    await forget_listed((await load_conversation(entries, name)).items, entries)
    await entries.delete(Conversation, [name])
    return {"id": name, "object": "conversation.deleted", "deleted": True}


async def list_items(request: web.Request, entries: Entries) -> Json:
    """Return a page of a conversation's items."""
    return await page_of((await load_conversation(entries, request.match_info["id"])).items, request.query, entries)


async def create_items(request: web.Request, entries: Entries) -> Json:
    """Add the client's items to a conversation."""
    items = await _checked((await _read(request, _Addition)).items, request, entries)
    return await listing(await add_items(entries, request.match_info["id"], items), entries)


async def read_item(request: web.Request, entries: Entries) -> Json:
    """Return one item of a conversation."""
    wanted = request.match_info["item"]
    for item in (await load_conversation(entries, request.match_info["id"])).items:
        if item["id"] == wanted:
            return item
    raise missing(entries, wanted, reason="the conversation has no such item")


async def delete_item(request: web.Request, entries: Entries) -> Json:
    """Remove one item from a conversation."""
    name, item = request.match_info["id"], await read_item(request, entries)

    def without(old: Conversation) -> Conversation:
        return structs.replace(old, items=[each for each in old.items if each["id"] != item["id"]])

    await forget_listed([item], entries)
    return _described(name, await _changed(entries, name, without))


async def _changed(entries: Entries, name: str, change: Callable[[Conversation], Conversation]) -> Conversation:
    changes = await entries.update(Conversation, [name], lambda found: {name: change(found[name])} if found else {})
    if not changes:
        raise missing(entries, name)
    return changes[name]


async def _read(request: web.Request, shape: type[T]) -> T:
    fields = await fields_in(await read_request_body(request) or b"{}", request)
    return await pacing.paced(partial(convert, fields, shape))


async def _checked(items: list[Json], request: web.Request, entries: Entries) -> list[Json]:
    """Return the items with their references resolved. A faulty one is refused now, or it would fail every turn."""
    items, unknown = await resolved(items, entries, "items", context_of(request).settings.max_body_bytes)
    for index, name in unknown.items():
        raise missing(entries, name, f"items[{index}]")
    try:
        await pacing.paced(partial(read_request, {"input": [*items, {"role": "user", "content": ""}]}))
    except RequestError as error:
        rename(error, "input", "items")
        raise
    return list(map(storable, items))


def _described(name: str, conversation: Conversation) -> Json:
    return {
        "id": name,
        "object": "conversation",
        "created_at": conversation.created_at,
        "metadata": conversation.metadata,
    }
