"""Giving the model back the reasoning that led to a call, which most clients drop.

Without it the model works worse, and the backend reads the turn again, since the prompt no longer has what it wrote.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from proxy.api.stored.ids import is_our_item
from proxy.core.buffers import text_buffer
from proxy.core.events import CallStarted, Event, Reasoning
from proxy.core.repairs import Repair
from proxy.core.turn import Message, Turn
from proxy.pipeline.context import RequestContext
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries, Entry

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

    def note(self, choice: int, events: list[Event]) -> None:
        """Take note of events that the client gets."""
        for event in () if choice else events:
            if type(event) is Reasoning and self._text.tell() < _LONGEST:
                self._text.write(event.text)
            elif type(event) is CallStarted:
                self._before_calls.append(self._text.getvalue() if self._text.tell() < _LONGEST else "")
                self._text = text_buffer()

    async def store(self, call_ids: list[str]) -> None:
        """Store the reasoning of the calls that have got their ids since the last time."""
        calls = zip(call_ids[self._stored :], self._before_calls[self._stored :], strict=False)
        self._stored = len(call_ids)
        if found := {name: CallReasoning(text) for name, text in calls if text}:
            await self._entries.if_possible(partial(self._entries.put, found))


async def with_reasoning_restored(turn: Turn, entries: Entries, context: RequestContext) -> Turn:
    """Return the turn with the stored reasoning in each message that has calls and none of its own.

    The template decides what the model sees of it. Most drop all reasoning before the user's last message, so only
    what follows that is counted.
    """

    async def load() -> dict[str, CallReasoning]:
        found = await entries.get(CallReasoning, places)
        await entries.renew(CallReasoning, found)
        return found

    def restored() -> tuple[Turn, int]:
        texts = defaultdict(list)
        for name, reasoning in (found or {}).items():
            texts[places[name]].append(reasoning.text)
        messages = list(turn.messages)
        for index, own in texts.items():
            messages[index] = replace(messages[index], reasoning="\n".join(own), is_restored=True)
        asked_at = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
        return replace(turn, messages=tuple(messages)), sum(index > asked_at for index in texts)

    places = await pacing.paced(partial(_bare_calls, turn.messages))
    if not (places and (found := await entries.if_possible(load))):
        return turn
    turn, count = await pacing.paced(restored)
    if count:
        context.repairs[Repair.RESTORED_REASONING] += count
    return turn


def _bare_calls(messages: Sequence[Message]) -> dict[str, int]:
    """Return the ids of our calls that have come back without reasoning, each with the index of its message."""
    places: dict[str, int] = {}
    has_reasoning = False  # a client may send one answer as several messages
    for index, message in enumerate(messages):
        is_inline = message.content.startswith("<think>")  # as `reasoning_format: inline` sends it
        has_reasoning = message.role == "assistant" and (has_reasoning or is_inline or bool(message.reasoning))
        if message.calls and not has_reasoning:
            places |= {call.id: index for call in message.calls if is_our_item(call.id)}
    return places
