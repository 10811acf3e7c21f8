"""Single items of the Responses API: references to them, and lists of them."""

import hashlib
from collections.abc import Container, Iterable, Mapping
from functools import partial
from itertools import starmap
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from proxy.api.bodies import convert_query
from proxy.api.stored.ids import is_our_item, missing
from proxy.api.stored.state import as_raw, from_raw
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries, Entry
from proxy.runtime.store.sharing import Link

_GIVEN = "item_"  # the beginning of the id of an item that came without one


class StoredItem(Entry):
    """An item that a later request may name by its id."""

    kind = "item"
    item: Raw


class _Page(Struct):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"


def _references_in(items: list[Json]) -> dict[int, str]:
    """Return the id in each item that only names another, by the item's index. Its type may be left out."""
    return {
        index: str(item.get("id"))
        for index, item in enumerate(items)
        if item.get("type") == "item_reference" or (item.get("type") is None and item.keys() - {"type"} == {"id"})
    }


async def resolved(items: list[Json], entries: Entries, path: str, max_bytes: int) -> tuple[list[Json], dict[int, str]]:
    """Return the items with each reference to one of ours replaced by it, and the references that are left.

    Raises NotFoundError or TooLargeError.
    """

    def sorted_out() -> tuple[dict[int, str], dict[int, str]]:
        references = _references_in(items)
        others = {index: name for index, name in references.items() if not is_our_item(name)}
        return {index: name for index, name in references.items() if index not in others}, others

    def stored() -> list[Raw]:
        for index, name in ours.items():
            if name not in found:
                raise missing(entries, name, f"{path}[{index}]")
        return [found[name].item for name in ours.values()]

    ours, others = await pacing.paced(sorted_out)
    if not ours:
        return items, others
    found = await entries.get(StoredItem, dict.fromkeys(ours.values()))
    await entries.renew(StoredItem, found)
    named = dict(zip(ours, await from_raw(await pacing.paced(stored), max_bytes), strict=True))
    return [named.get(index, item) for index, item in enumerate(items)], others


async def store_items(items: list[Json], entries: Entries) -> None:
    """Let later requests refer to the items."""
    encoded = zip(items, await as_raw(items), strict=True)
    await entries.put({item["id"]: StoredItem(raw) for item, raw in encoded if "id" in item})


async def forget_listed(items: Iterable[Json], entries: Entries) -> None:
    """Remove the copies that `listing` has stored."""
    await entries.delete(StoredItem, _ids_given(items))


async def forget_listed_in(links: Mapping[str, Link], entries: Entries) -> None:
    """Remove the copies that `listing` may have stored of the items in some links."""
    places = ((name, index) for name, link in links.items() for index in range(len(link.input) + len(link.output)))
    await entries.delete(StoredItem, starmap(_given_id, places))


def identified(items: Iterable[Json], scope: str, taken: Container[str] = ()) -> list[Json]:
    """Return the items as the API lists them, each with an id of its own, which is always the same in one `scope`."""
    listed, seen = [], set()
    for index, item in enumerate(items):
        name = item.get("id")
        if not isinstance(name, str) or not name or name in seen or name in taken:
            name = _given_id(scope, index)
        seen.add(name)
        listed.append(_in_full(item) | {"id": name})
    return listed


def _given_id(scope: str, index: int) -> str:
    return _GIVEN + hashlib.blake2b(f"{scope} {index}".encode(), digest_size=12).hexdigest()


def _in_full(item: Json) -> Json:
    """Return an item without the short forms that only a request may have."""
    if (item.get("type") or "message") != "message":
        return {"status": "completed"} | item
    content = item.get("content")
    if isinstance(content, str):
        part: Json = (
            {"type": "output_text", "annotations": []} if item.get("role") == "assistant" else {"type": "input_text"}
        )
        content = [part | {"text": content}]
    return {"status": "completed"} | item | {"type": "message", "content": content}


async def page_of(items: list[Json], query: Mapping[str, str], entries: Entries) -> Json:
    """Return the page of a list that a query asks for. Raises RequestError."""
    page = convert_query(query, _Page)
    ordered = items if page.order == "asc" else items[::-1]
    ids = ["", *(item["id"] for item in ordered)]
    if page.after not in ids:
        raise missing(entries, page.after, "after", "the list has no such item")
    rest = ordered[ids.index(page.after) :]
    return await listing(rest[: page.limit], entries) | {"has_more": len(rest) > page.limit}


async def listing(items: list[Json], entries: Entries) -> Json:
    """Return a list object. The client learns from it the ids that items were given, so it may now refer to them."""
    given = _ids_given(items)
    await entries.if_possible(partial(store_items, [item for item in items if item["id"] in given], entries))
    first, last = (items[0]["id"], items[-1]["id"]) if items else (None, None)
    return {"object": "list", "data": items, "first_id": first, "last_id": last, "has_more": False}


def _ids_given(items: Iterable[Json]) -> set[str]:
    return {item["id"] for item in items if item["id"].startswith(_GIVEN)}
