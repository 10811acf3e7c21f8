"""The threads of the Messages API, in which a request names the last message and sends only what is new."""

from functools import partial
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from proxy.api.bodies import convert, invalid
from proxy.api.messages.errors import LostThreadError
from proxy.api.messages.reply import MessagesReply
from proxy.api.stored.ids import missing, stored_id
from proxy.api.stored.state import StoredState, as_raw, from_raw
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries, StoreError
from proxy.runtime.store.chains import BrokenChainError, Past, extend_chain, fields_in, items_in, load_chain
from proxy.runtime.store.sharing import Link

_INHERITED = ("system", "tools")
_PREVIOUS = "thread.previous_message_id"


class _Thread(Struct):
    type: Literal["create", "continue"]
    previous_message_id: str | None = None


class _Body(Struct):
    thread: _Thread
    messages: list[Json] = []


class ThreadState(StoredState[MessagesReply]):
    """The stored state of a Messages request."""

    def __init__(self, entries: Entries, is_wanted: bool) -> None:
        super().__init__(entries, is_wanted)
        self._before = Past()
        self._link: Link | None = None

    async def expand(self, fields: Json, max_bytes: int) -> Json:
        """Return the fields with the thread's past in place of its name. Raises LostThreadError, or RequestError."""
        if "thread" not in fields:
            return fields
        asked = await pacing.paced(partial(convert, fields, _Body))
        is_new = asked.thread.type == "create"
        chain, earlier = ({}, {}) if is_new else await self._load(asked.thread.previous_message_id)
        if self.may_store:
            given = {name: fields[name] for name in _INHERITED if name in fields}
            *messages, own = await as_raw([*asked.messages, given])
            self._before, self._link = Past.of(chain), Link(messages, fields=own)
            self.own_fields = {"id": stored_id("msg")}
        past = await from_raw(items_in(chain), max_bytes)
        self._recalled = len(past)
        inherited = dict(zip(earlier, await from_raw(list(earlier.values()), max_bytes), strict=True))
        sent = {name: value for name, value in fields.items() if name != "thread"}
        return inherited | sent | {"messages": past + asked.messages}

    async def keep_answer(self, reply: MessagesReply) -> None:
        if link := self._link:
            link.output = [Raw(msgspec.json.encode({"role": "assistant", "content": reply.result()["content"]}))]
            await self.entries.if_possible(
                partial(extend_chain, self.entries, self._before, self.own_fields["id"], link)
            )

    async def _load(self, last: str | None) -> tuple[dict[str, Link], dict[str, Raw]]:
        """Return a thread's chain, and the fields that it hands on."""
        if not last:
            raise invalid(_PREVIOUS, "Required, but missing")
        try:
            if last.startswith("msg_") and (chain := await load_chain(self.entries, last)):
                return chain, await fields_in(self.entries, chain.values())
            reason = ""
        except BrokenChainError:
            reason = "an earlier turn is no longer stored"
        except StoreError as error:
            reason = str(error)
        raise LostThreadError(str(missing(self.entries, last, _PREVIOUS, reason)), code="thread_not_found")
