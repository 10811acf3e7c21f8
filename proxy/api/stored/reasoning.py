"""Giving the model back the reasoning that led to a call, which most clients drop.

Without it the model works worse, and the backend reads the turn again, since the prompt no longer has what it wrote.
"""

from contextlib import aclosing
from dataclasses import replace
from functools import partial

from proxy.api.stored.ids import is_our_item
from proxy.core.buffers import text_buffer
from proxy.core.events import Batches, CallStarted, Event, Reasoning, Repair
from proxy.core.turn import Message, Turn
from proxy.pipeline.context import RequestContext
from proxy.store import Entries, Entry

_LONGEST = 1 << 22  # characters, which is more than any context holds


class CallReasoning(Entry):
    """The reasoning between one call and the call before it, stored by the call's id."""

    kind = "reasoning"
    text: str


class ReasoningCollector:
    """The reasoning before each call of one answer's first choice."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self._text = text_buffer()
        self._before_calls: list[str] = []
        self._stored = 0

    async def watch(self, batches: Batches, context: RequestContext) -> Batches:
        """Yield an answer's events, and note them and those that take the fast path."""
        if write := context.write:
            context.write = lambda events: write(self._note(events))
        async with aclosing(batches):
            async for index, events in batches:
                yield index, events if index else self._note(events)

    async def store(self, call_ids: list[str]) -> None:
        """Store the reasoning of the calls that have got their ids since the last time."""
        calls = zip(call_ids[self._stored :], self._before_calls[self._stored :], strict=False)
        self._stored = len(call_ids)
        if found := {name: CallReasoning(text) for name, text in calls if text}:
            await self._entries.if_possible(partial(self._entries.put, found))

    def _note(self, events: list[Event]) -> list[Event]:
        for event in events:
            if type(event) is Reasoning and self._text.tell() < _LONGEST:
                self._text.write(event.text)
            elif type(event) is CallStarted:
                self._before_calls.append(self._text.getvalue() if self._text.tell() < _LONGEST else "")
                self._text = text_buffer()
        return events


async def with_reasoning_restored(turn: Turn, entries: Entries, context: RequestContext) -> Turn:
    """Return the turn with the stored reasoning in each message that has calls and none of its own."""
    ids = [call.id for message in turn.messages if _is_bare(message) for call in message.calls if is_our_item(call.id)]

    async def load() -> dict[str, CallReasoning]:
        found = await entries.get(CallReasoning, ids)
        await entries.renew(CallReasoning, found)
        return found

    if not (ids and (found := await entries.if_possible(load))):
        return turn

    def restored(message: Message) -> Message:
        if not (_is_bare(message) and (texts := [found[call.id].text for call in message.calls if call.id in found])):
            return message
        context.repairs[Repair.RESTORED_REASONING] += 1
        return replace(message, reasoning="\n".join(texts))

    return replace(turn, messages=tuple(map(restored, turn.messages)))


def _is_bare(message: Message) -> bool:
    """Return whether a message has no reasoning, not even in the form of `reasoning_format: inline`."""
    return not (message.reasoning or message.content.startswith("<think>"))
