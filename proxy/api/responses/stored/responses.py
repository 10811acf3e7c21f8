"""Stored responses: continuing from one, and the routes that read and delete one."""

from functools import partial

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from proxy.api.bodies import convert, invalid
from proxy.api.replies import new_id
from proxy.api.responses.reply import ResponsesReply
from proxy.api.responses.stored.conversations import add_items, load_conversation
from proxy.api.responses.stored.items import StoredItem, forget_listed_in, identified, page_of, resolved, store_items
from proxy.api.stored.ids import UNSTORED, foreign, is_ours, missing, stored_id
from proxy.api.stored.reasoning import CallReasoning
from proxy.api.stored.state import StoredState, as_raw, from_raw
from proxy.core.errors import RequestError, TooLargeError
from proxy.core.turn import Json
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries
from proxy.runtime.store.chains import BrokenChainError, Past, extend_chain, fields_in, items_in, load_chain
from proxy.runtime.store.sharing import Link, delete_link

_PREVIOUS, _CONVERSATION = "previous_response_id", "conversation"
_UNSERVED = {
    "background": "the gateway runs no response in the background, and neither does its backend",
    "prompt": "the gateway stores no prompt templates, and neither does its backend",
}


class _Named(Struct):
    id: str


class _Body(Struct):
    input: str | list[Json] = []
    previous_response_id: str = ""
    conversation: str | _Named = ""


class ResponseState(StoredState[ResponsesReply]):
    """The stored state of a Responses request."""

    def __init__(self, entries: Entries, is_wanted: bool) -> None:
        super().__init__(entries, is_wanted)
        self.own_fields = {"id": stored_id("resp") if self.may_store else new_id(UNSTORED), "store": self.may_store}
        self._before = Past()
        self._conversation = ""
        self._input: list[Raw] = []  # all that the chain `_before` lacks

    async def expand(self, fields: Json, max_bytes: int) -> Json:
        set_fields = {name: value for name, value in fields.items() if value or name == "input"}
        asked = await pacing.paced(partial(convert, set_fields, _Body))
        previous, conversation = asked.previous_response_id, asked.conversation
        conversation = conversation if isinstance(conversation, str) else conversation.id
        if previous and conversation:
            raise invalid(_CONVERSATION, f"Cannot be given together with {_PREVIOUS}")
        given = [{"role": "user", "content": asked.input}] if isinstance(asked.input, str) else asked.input
        items, unknown = await resolved(given, self.entries, "input", max_bytes)
        past: list[Json] = []
        if is_ours(previous):
            chain = await _chain(self.entries, previous, _PREVIOUS)
            past, self._before = await from_raw(items_in(chain), max_bytes), Past.of(chain)
            self.own_fields[_PREVIOUS] = previous
        elif is_ours(conversation):
            past = (await load_conversation(self.entries, conversation, _CONVERSATION)).items
            self._conversation, self.own_fields[_CONVERSATION] = conversation, {"id": conversation}
        self._recalled = len(past)
        if self._before.links or self._conversation or items is not given:
            served = {_PREVIOUS, _CONVERSATION} & self.own_fields.keys()
            fields = {name: value for name, value in fields.items() if name not in served} | {"input": past + items}
        self.refusal = self._refusal(fields, unknown, previous or conversation)
        self.needs_another_store = fields.get("store") is True and not self.entries.is_on
        if self.may_store:
            self._input = await as_raw(items if self._before.links else past + items)
        return fields

    async def keep_answer(self, reply: ResponsesReply) -> None:
        """Store the response. Raises GatewayError only if a conversation would otherwise lack this turn."""
        if not self.may_store:
            return
        response, entries = reply.result(), self.entries
        *output, rest = await as_raw([*response["output"], response | {"output": []}])
        if self._conversation:
            added = [*self._input[self._recalled :], *output]
            await add_items(entries, self._conversation, await _decoded(added))

        async def store() -> bool:
            try:
                await store_items(response["output"], entries)
                await extend_chain(entries, self._before, response["id"], Link(self._input, output, rest))
            except TooLargeError:
                await _forget_output(response["output"], entries)
                raise
            return True

        if not await entries.if_possible(store):
            reply.mark_unstored()

    def _refusal(self, fields: Json, references: dict[int, str], named: str) -> RequestError | None:
        for name, message in _UNSERVED.items():
            if fields.get(name):
                return RequestError(f"{name}: {message}", param=name, code="not_stored")
        if name := next(filter(fields.get, (_PREVIOUS, _CONVERSATION)), ""):
            return foreign(self.entries, named, name)
        return next((foreign(self.entries, name, f"input[{index}]") for index, name in references.items()), None)


async def read(request: web.Request, entries: Entries) -> Json:
    """Return a response as it was given."""
    link = await _link(request, entries)
    if request.query.get("stream") == "true":
        raise invalid("stream", "Only a response that runs in the background can be streamed again")
    try:
        return await fields_in(entries, [link]) | {"output": link.output}
    except BrokenChainError:
        raise missing(entries, request.match_info["id"]) from None


async def cancel(request: web.Request, entries: Entries) -> Json:
    """Refuse to cancel a response, since one that is stored has ended."""
    await _link(request, entries)
    raise RequestError("only a response that runs in the background can be cancelled")


async def delete(request: web.Request, entries: Entries) -> Json:
    """Delete a response, with its output and all of its input that no other response has."""
    name, link = request.match_info["id"], await _link(request, entries)
    output = await _decoded(link.output)
    await _forget_output(output, entries)
    await entries.delete(CallReasoning, [item["call_id"] for item in output if item.get("call_id")])
    await forget_listed_in(await delete_link(entries, name, link), entries)
    return {"id": name, "object": "response.deleted", "deleted": True}


async def list_input(request: web.Request, entries: Entries) -> Json:
    """Return a page of all that the model had before it, earlier turns included."""
    chain = await _chain(entries, name := request.match_info["id"])
    return await page_of(await _listed(chain | {name: Link(chain[name].input)}), request.query, entries)


async def _forget_output(output: list[Json], entries: Entries) -> None:
    await entries.delete(StoredItem, [item["id"] for item in output if "id" in item])


async def _link(request: web.Request, entries: Entries) -> Link:
    name = request.match_info["id"]
    if not (name.startswith("resp_") and (found := await entries.get(Link, [name]))):
        raise missing(entries, name)
    return found[name]


async def _chain(entries: Entries, name: str, param: str | None = None) -> dict[str, Link]:
    try:
        if name.startswith("resp_") and not name.startswith(UNSTORED) and (chain := await load_chain(entries, name)):
            return chain
    except BrokenChainError:
        raise missing(entries, name, param, "a response before it was deleted, or dropped for room") from None
    raise missing(entries, name, param)


async def _listed(chain: dict[str, Link]) -> list[Json]:
    def listed() -> list[Json]:
        items: dict[str, Json] = {}
        for name, link in chain.items():
            own = map(msgspec.json.decode, (*link.input, *link.output))
            items |= {item["id"]: item for item in identified(own, name, items)}
        return list(items.values())

    return await pacing.paced(listed)


async def _decoded(items: list[Raw]) -> list[Json]:
    return await pacing.paced(lambda: list(map(msgspec.json.decode, items)))
