"""Whether a dialect really reads a template: sample replies are rendered through it, and parsed back."""

import json
import re
from collections.abc import Iterable

from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Event, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.core.turn import Call, Message, Thinking, Tool
from proxy.parse import Parser
from proxy.parse.dialects import Dialect, Start
from proxy.parse.dialects.markup import tokens_in
from proxy.prompt.capabilities import QUESTION, TemplateCapabilities
from proxy.prompt.history import History
from proxy.prompt.spelling import for_template
from proxy.prompt.thinking import variables_for
from proxy.prompt.words import shared_size

_ARGUMENTS = {"count": 2, "key": "sample value", "list": ["a"]}
_TYPES = {
    "count": {"type": "integer"},
    "key": {"type": "string"},
    "list": {"type": "array", "items": {"type": "string"}},
}
_TOOL = Tool("sample_tool", "d", {"type": "object", "properties": _TYPES})
_CALLS = tuple(Call(f"samplecl{number}", _TOOL.name, json.dumps(_ARGUMENTS)) for number in range(2))

_CLOSING_TAG = re.compile(r"</[^<>\s'\"]+>|\[/\w+\]|◁/\w+▷")
_MOST_TAGS = 64
_OF_TEMPLATES = (Repair.STRAY_CLOSER, Repair.REQUOTED_VALUE)  # slips that templates make in past calls
_REASONING_MARKUP = re.compile(r"<[^\s<>]*(?i:think|thought|reason)[^\s<>]*>|\[/?(?:THINK|THOUGHT|REASON)[A-Z_]*\]")
_CALL_MARKUP = re.compile(r"<[^\s<>]*(?i:(?:tool|function)\W?_?call)[^\s<>]*>|\[(?:TOOL|FUNCTION)_?CALL[A-Z_]*\]")


class RoundTrip:
    """A trial of one dialect against one template."""

    def __init__(self, capabilities: TemplateCapabilities, dialect: Dialect, source: str) -> None:
        self._capabilities = capabilities
        self._dialect = dialect
        self._source = source
        self._variables = variables_for(Thinking(True), capabilities, dialect)

    def written(self, reply: Message) -> tuple[Start, str]:
        """Return where the model would start, and `reply` as it would write it. The next turn may follow the text."""
        prompt, text = self.rendered(reply)
        return self._dialect.start_after(prompt), text

    def rendered(self, reply: Message) -> tuple[str, str]:
        """Return the end of the prompt, as far as a history with `reply` has it too, and the text from there on."""
        question = Message("user", QUESTION["content"])
        listed = [for_template(Tool(call.name, "d")) for call in reply.calls[:1]]
        results = (Message("tool", "sample_result", call_id=call.id) for call in reply.calls)
        history = History([question, reply, *results], self._capabilities, self._dialect).messages
        prompt, whole = (
            self._capabilities.render(messages, listed, self._variables).rpartition(question.content)[2]
            for messages in (history[:1], history)
        )
        shared = prompt
        if not whole.startswith(prompt):
            shared = whole[: shared_size(prompt, whole)]
            role = "".join(tokens_in(prompt)[-1:])  # the prompt may have instructions that history lacks
            shared += role if prompt.endswith(role) and whole.startswith(role, len(shared)) else ""
        return shared, whole[len(shared) :].partition("sample_result")[0]

    def prompt_endings(self) -> list[str]:
        """Return what follows the question in a prompt, with thinking on and with thinking off."""
        off = variables_for(Thinking(False), self._capabilities, self._dialect)
        prompts = (self._capabilities.render([QUESTION], None, variables) for variables in (self._variables, off))
        return [prompt.rpartition(QUESTION["content"])[2] for prompt in prompts]

    def ends_reasoning(self, closer: str) -> bool:
        """Return whether the template cuts off all that comes before `closer` in a past answer."""
        text = self.past_answer(f"sample_thought{closer}sample_answer")
        return "sample_answer" in text and "sample_thought" not in text

    def unshown_reasoning(self) -> tuple[str, str] | None:
        """Return the tags of reasoning for a template that shows none, if it opens them or cuts them out of history."""
        endings = [ending.rstrip() for ending in self.prompt_endings()]
        known = self._source + "".join(endings)
        after_answer = self.past_answer("sample_answer").partition("sample_answer")[2]
        for closer in list(dict.fromkeys(_CLOSING_TAG.findall(known)))[:_MOST_TAGS]:
            opener = closer.replace("/", "", 1)
            is_prompted = any(each.removesuffix(closer).rstrip().endswith(opener) for each in endings)
            if (is_prompted and closer not in after_answer) or self.ends_reasoning(closer):
                return opener, closer
        return None

    def past_answer(self, content: str) -> str:
        """Return the text between two questions, the first of which was answered with `content`."""
        answer = {"role": "assistant", "content": content} | self._capabilities.in_every_answer
        text = self._capabilities.render([QUESTION, answer, QUESTION])
        return text.partition(QUESTION["content"])[2].partition(QUESTION["content"])[0]

    def reads_calls(self) -> bool:
        """Return whether the dialect reads calls as the template writes them."""
        capabilities, dialect = self._capabilities, self._dialect
        if not capabilities.calls:
            return dialect.has_calls or not (capabilities.tools or _CALL_MARKUP.search(self._source))
        calls = _CALLS if capabilities.parallel_calls else _CALLS[:1]
        events = self._parsed(*self.written(Message("assistant", reasoning="sample_thought", calls=calls)))
        ends = [index for index, event in enumerate(events) if event == CallEnded()]
        events = events[: ends[-1]] if ends else []
        return (
            [event.name for event in events if isinstance(event, CallStarted)] == [call.name for call in calls]
            and all(json.loads(event.text) == _ARGUMENTS for event in events if isinstance(event, CallArguments))
            and not any(isinstance(event, Repaired) and event.kind not in _OF_TEMPLATES for event in events)
            and (not _text(events, Content) or "sample_thought" in _text(events, Content))
        )

    def reads_answers(self) -> bool:
        """Return whether the dialect reads answers, with their reasoning, as the template writes them.

        Where past reasoning is not shown, the template's markup must be the dialect's.
        """
        dialect, prompt = self._dialect, self._capabilities.render([QUESTION], None, self._variables)
        start, text = self.written(Message("assistant", "sample_answer", "sample_thought"))
        thought = "sample_thought" if "sample_thought" in text else ""
        if not thought and not dialect.channels and _REASONING_MARKUP.search(known := self._source + prompt):
            region = dialect.reasoning
            if not (region and any(word in known for word in (*region.open.words, *region.close.words))):
                return False
        if not thought and not self._knows_other_reasoning():
            return False
        starts = {start, dialect.start_after(prompt)} if thought else {Start.UNDECIDED}  # history may lack the opener
        attempts = (self._parsed(each, text) for each in starts)
        return any(
            _text(events, Reasoning) == thought and _text(events, Content).startswith("sample_answer")
            for events in attempts
        )

    def _knows_other_reasoning(self) -> bool:
        """Return whether the dialect has the markup of reasoning that is shown only beside calls, or never."""
        region = self._dialect.reasoning
        start, text = self.written(Message("assistant", reasoning="sample_thought", calls=_CALLS[:1]))
        if text.strip().startswith("sample_thought") or "sample_thought" not in text:
            pair = self.unshown_reasoning()
            return not pair or bool(region and pair[1] in region.close.words)
        return "sample_thought" in _text(self._parsed(start, text), Reasoning)

    def _parsed(self, start: Start, text: str) -> list[Event]:
        parser = Parser(self._dialect, start, {_TOOL.name: _TOOL.parameters}, hold=None)
        return parser.feed(text) + parser.finish(cut=False)


def _text(events: Iterable[Event], kind: type[Content | Reasoning]) -> str:
    return "".join(event.text for event in events if isinstance(event, kind)).strip()
