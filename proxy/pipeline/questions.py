"""The gateway's own question about some values of an answer or of a call.

It has the prompt of the try, and a *guide* for its schema: the same JSON once more, in which only those values may
differ. So the model chooses them as it would have under the full grammar, beside what the client may have already.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from proxy.core.buffers import text_buffer
from proxy.core.errors import GatewayError, ModelOutputError, RequestError
from proxy.core.events import CallArguments, CallEnded, Content, Event, Reasoning
from proxy.core.turn import Call, Json, JsonPath, ToolChoice, Turn
from proxy.parse.json_text import encode
from proxy.pipeline.attempts import steering
from proxy.pipeline.drafts import JsonDraft
from proxy.pipeline.schemas import jobs
from proxy.pipeline.seat import Seat
from proxy.schema.findings import Holes
from proxy.schema.values.paths import MISSING, decoded_exactly, value_at

log = logging.getLogger(__name__)

_TOKENS_FOR_GAPS = 128


@dataclass(frozen=True, slots=True)
class Question:
    """A question about the answer, or about a call to `tool` that follows the `earlier` calls of its turn."""

    guide: Json
    tool: str | None = None
    earlier: Sequence[Call] = ()
    is_about_nulls: bool = False

    def in_place_of(self, turn: Turn) -> Turn:
        """Return the turn that gives this question its prompt."""
        turn = replace(turn, stop=(), top_logprobs=None)
        if self.is_about_nulls:  # the answer is valid without it, and must not wait for a model that rambles
            enough = len(encode(self.guide)) // 2 + _TOKENS_FOR_GAPS
            return replace(turn, max_tokens=min(turn.max_tokens or enough, enough))
        if self.tool is None:
            return turn
        choice = ToolChoice(required=True, names=frozenset({self.tool}), parallel=False)
        return steering.with_calls_made(replace(turn, tool_choice=choice, answer=None), self.earlier)

    def guided(self, turn: Turn) -> Turn:
        """Return the turn in which the guide is the only schema."""
        if self.tool is None:
            assert turn.answer
            return replace(turn, answer=replace(turn.answer, schema=self.guide), tools=(), tool_choice=ToolChoice())
        tools = (replace(tool, parameters=self.guide) for tool in turn.tools if tool.name == self.tool)
        return replace(turn, tools=tuple(tools))


class QuestionReply:
    """A sink that keeps the JSON of a reply: the first call's arguments, or else the content, or else the reasoning."""

    def __init__(self, most: int) -> None:
        self._texts = {kind: text_buffer() for kind in (CallArguments, Content, Reasoning)}
        self._room = most
        self._has_call = False

    @property
    def text(self) -> str:
        return next(filter(None, (text.getvalue() for text in self._texts.values())), "")

    def send(self, events: list[Event]) -> None:
        """Keep the text of some events. Raises ModelOutputError if there is too much."""
        for event in events:
            self._has_call |= type(event) is CallEnded
            if isinstance(event, CallArguments | Content | Reasoning) and not self._has_call:
                self._room -= self._texts[type(event)].write(event.text)
        if self._room < 0:
            raise ModelOutputError("the answer has outgrown max_held_characters", code="answer_too_long")


class Questioner:
    """The asker of one try's questions. `ask` returns the model's JSON for one."""

    def __init__(self, ask: Callable[[Question], Awaitable[str]], seat: Seat) -> None:
        self._ask = ask
        self._seat = seat
        self._calls: list[Call] = []

    def note_call(self, name: str, arguments: str) -> None:
        """Take note of a call that has been settled, so that a question about the next is not taken for this one."""
        self._calls.append(Call(f"made{len(self._calls):05}", name, arguments))

    async def choose(self, draft: JsonDraft, text: str, holes: Holes) -> dict[JsonPath, Any]:
        """Return what the model chooses for the holes of `text`. Raises a backend's failure if the draft is binding."""
        values = await self._values(draft, text, holes, is_about_nulls=False)
        return {path: value for path, value in values.items() if value in (holes[path] or [value])}

    async def fill(self, draft: JsonDraft, text: str, gaps: Iterable[JsonPath]) -> dict[JsonPath, Any]:
        """Return what the model writes in the gaps of `text`, when it is not told that they may stay empty."""
        return await self._values(draft, text, dict.fromkeys(gaps), is_about_nulls=True)

    async def _values(self, draft: JsonDraft, text: str, holes: Holes, is_about_nulls: bool) -> dict[JsonPath, Any]:
        with self._seat.own_work():
            guide = await jobs.guide_to(text, holes, draft.schema)
        if not guide:
            return {}
        try:
            written = await self._ask(Question(guide, draft.tool, tuple(self._calls), is_about_nulls))
        except GatewayError as error:
            is_needed = draft.is_binding and not is_about_nulls
            if is_needed and not isinstance(error, RequestError):
                raise
            log.warning("the model could not be asked for a value again: %s", error.code or error.kind)
            return {}
        try:
            first, second = decoded_exactly(text), decoded_exactly(written)
        except ValueError:
            return {}
        outermost = (path for path in holes if not any(path[:size] in holes for size in range(len(path))))
        return {path: value_at(second, path) for path in outermost if _is_same_place(first, second, path, holes)}


def _is_same_place(first: Any, second: Any, path: JsonPath, holes: Holes) -> bool:
    """Tell whether two texts speak of one thing at `path`. Without a grammar, a list may come in another order."""
    if value_at(second, path) is MISSING:
        return False
    before, after = value_at(first, path[:-1]), value_at(second, path[:-1])
    if not isinstance(before, dict) or not any(isinstance(step, int) for step in path):
        return True
    beside = (key for key in before.keys() & after.keys() if (*path[:-1], key) not in holes)
    return all(before[key] == after[key] for key in beside if not isinstance(before[key], dict | list))
