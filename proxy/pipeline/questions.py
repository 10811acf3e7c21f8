"""The gateway's own question about some values of an answer or of a call.

It has the prompt of the try, and a *guide* for its schema: the same JSON once more, in which only those values may
differ. So the model chooses them as it would have under the full grammar, beside what the client may have already.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.attempts import steering
from proxy.core.buffers import text_buffer
from proxy.core.errors import ModelOutputError
from proxy.core.events import CallArguments, CallEnded, Content, Event, Reasoning
from proxy.core.turn import Call, Json, ToolChoice, Turn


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
