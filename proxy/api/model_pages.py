"""The pages of Anthropic's list of models."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from proxy.api.bodies import convert_query, invalid
from proxy.core.turn import Json


class _Cursor(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1000  # Anthropic's 20 would hide models from clients that do not page
    after_id: str = ""
    before_id: str = ""


def page_of_models(models: list[Json], query: Mapping[str, str]) -> Json:
    """Return the page that a query asks for. Raises RequestError."""
    cursor, ids = convert_query(query, _Cursor), [str(model["id"]) for model in models]
    start = _index(ids, cursor.after_id, "after_id") + 1 if cursor.after_id else 0
    end = _index(ids, cursor.before_id, "before_id") if cursor.before_id else len(ids)
    between = models[start:end]
    page = between[-cursor.limit :] if cursor.before_id else between[: cursor.limit]
    first, last = (page[0]["id"], page[-1]["id"]) if page else (None, None)
    return {"data": page, "has_more": len(between) > len(page), "first_id": first, "last_id": last}


def _index(ids: list[str], name: str, param: str) -> int:
    if name not in ids:
        raise invalid(param, "The list has no such model")
    return ids.index(name)
