"""What one request takes from the store, and what its answer leaves there."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic

import msgspec
from msgspec import Raw

from proxy.api.replies import R
from proxy.api.stored.reasoning import ReasoningCollector
from proxy.core.credentials import without_credentials
from proxy.core.errors import RequestError, TooLargeError
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries

_PLACE = re.compile(r"(?P<list>input|messages)\[(?P<index>\d+)\]")


class StoredState(Generic[R]):
    """The `Keeper` of a request that names nothing stored, of whose answer only the calls' reasoning is kept.

    `is_wanted` says that the route and the client allow storing.
    """

    def __init__(self, entries: Entries, is_wanted: bool) -> None:
        self.entries = entries
        self.may_store = entries.is_on and is_wanted
        self.refusal: RequestError | None = None
        """If the request names what only a backend can have, this is the error for when that has not got it."""
        self.needs_another_store = False
        """Whether the client means to refer to the answer later, although the gateway stores nothing."""
        self.reasoning = ReasoningCollector(entries)
        self.own_fields: Json = {}
        """The fields that the reply has because of the store."""
        self._recalled = 0  # how many items were put before the client's own

    async def expand(self, fields: Json, max_bytes: int) -> Json:
        """Return the fields with all that they name in our store written out, or the same object if that is nothing.

        Raises RequestError or StoreError.
        """
        return fields

    async def keep_calls(self, reply: R) -> None:
        await self.reasoning.store(reply.call_ids)

    async def keep_answer(self, reply: R) -> None:
        pass

    @contextmanager
    def in_clients_terms(self) -> Iterator[None]:
        """Make an error name the place in the request as it was sent, and not as it was expanded."""
        try:
            yield
        except RequestError as error:
            if self._recalled and (place := _PLACE.match(error.param or "")):
                index = int(place["index"]) - self._recalled
                rename(error, place[0], f"{place['list']}[{index}]" if index >= 0 else f"stored[{place['index']}]")
            raise


def rename(error: RequestError, old: str, new: str) -> None:
    """Change the beginning of the path that an error blames."""
    error.param = error.param and error.param.replace(old, new, 1)
    error.args = (str(error).replace(old, new, 1),)


def storable(item: Json) -> Json:
    """Return an item without the credentials of any tools that it declares."""
    return item | {"tools": without_credentials(item["tools"])} if "tools" in item else item


async def as_raw(items: Sequence[Json]) -> list[Raw]:
    """Return each item encoded, which is also the smallest form in which to hold it during a long answer."""
    return await pacing.paced(lambda: [Raw(msgspec.json.encode(storable(item))) for item in items])


async def from_raw(items: Sequence[Raw], max_bytes: int) -> list[Json]:
    """Return each item decoded. Raises TooLargeError, since a short request can name much that is stored."""
    size = sum(map(len, items))
    if size > max_bytes:
        message = f"the body may have {max_bytes} bytes, and with what it names in the store it has {size}"
        raise TooLargeError(message, code="body_too_large")
    return await pacing.paced(lambda: [msgspec.json.decode(item) for item in items])
