"""From a Turn to the prompt, and to the state in which that prompt leaves the model."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from proxy.core.errors import RequestError
from proxy.core.repairs import Repair
from proxy.core.turn import Json, Message, Thinking, Tool, Turn, count_leading_system
from proxy.parse import dialects
from proxy.parse.dialects import Dialect, Start
from proxy.prompt.capabilities import QUESTION, TemplateCapabilities
from proxy.prompt.closing import ReasoningCloser
from proxy.prompt.history import History
from proxy.prompt.round_trip import RoundTrip
from proxy.prompt.spelling import describe_tools_in, for_template
from proxy.prompt.template import ChatTemplate, TemplateError
from proxy.prompt.thinking import launch_defaults, variables_for


@dataclass(frozen=True, slots=True)
class Prompt:
    """A rendered prompt, with what is needed to parse and steer the text that follows it."""

    text: str
    dialect: Dialect
    start: Start
    closing: ReasoningCloser
    description: str
    """The tools in our words, if the template does not show them as the model was trained to see them."""
    knows_calls: bool
    """Whether the template shows calls, which suggests that the model was trained to make them."""
    repairs: Sequence[Repair]

    @property
    def describes_tools(self) -> bool:
        return bool(self.description)


class Prompter:
    """The renderer of prompts for one template, which also settles the template's dialect.

    `adds_bos` says that the backend's tokenizer puts BOS first by itself. `servers_prompt` is the backend's
    own rendering of `capabilities.QUESTION`, which shows the defaults that it was launched with. The dialect
    is one of `catalog`, unless the operator has named it or it comes from an `inferred_file`.
    """

    def __init__(
        self,
        template: ChatTemplate,
        adds_bos: bool = False,
        servers_prompt: str = "",
        *,
        catalog: Mapping[str, Dialect] | None = None,
        dialect: Dialect | None = None,
        inferred_file: str = "",
    ) -> None:
        self._doubled_bos = template.bos if adds_bos else ""
        self.dialect = dialect or dialects.detect(template.source, catalog)
        self.source = template.source
        self.inferred_file = inferred_file
        self.doubt: str | None = None
        """The reason why a backend's own parser may do better with this template than ours, if there is one."""
        self._capabilities = TemplateCapabilities(template, self.dialect.text_part)
        reads_calls = bool(dialect) or self._settle_dialect(template.source, (catalog or dialects.shipped()).values())
        self._defaults: Mapping[str, Any] = launch_defaults(servers_prompt, self._capabilities, self.dialect)
        self._is_operators = not inferred_file and (bool(dialect) or not dialects.is_shipped(self.dialect))
        self._learn_reasoning(template.source)

        # Where the model's own calls cannot be read, tools go into its system text, with the commonest call syntax.
        self._tool_dialect = self.dialect
        if not (reads_calls and self.dialect.has_calls) and not self.dialect.channels:
            hermes = dialects.shipped()["hermes"]
            changes = {"calls": hermes.calls, "siblings": hermes.siblings, "variants": ()}
            self._tool_dialect = msgspec.structs.replace(self.dialect, **changes)
            if self._capabilities.tools or self._capabilities.calls:
                self._capabilities.hide_tools()

    def _settle_dialect(self, source: str, others: Iterable[Dialect]) -> bool:
        """Keep the detected dialect, find one that reads the template, or doubt. Return whether calls are read."""
        capabilities = self._capabilities
        try:
            capabilities.prompt([QUESTION], None, {})
        except TemplateError as error:
            self.doubt = f"it cannot render a simple question: {error}"
            return True
        reading_calls = None
        for dialect in (self.dialect, *sorted(others, key=lambda each: each.detect.rank)):
            round_trip = RoundTrip(capabilities, dialect, source)
            # Calls that are never rendered are evidence for no dialect but the detected one.
            if (capabilities.calls or dialect is self.dialect or not dialect.has_calls) and round_trip.reads_calls():
                if round_trip.reads_answers():
                    self.dialect = dialect
                    return True
                reading_calls = reading_calls or dialect
        self.dialect = reading_calls or self.dialect
        self.doubt = f"no dialect reads its {'reasoning or its answers' if reading_calls else 'tool calls'}"
        return reading_calls is not None

    def _learn_reasoning(self, source: str) -> None:
        """Learn whether the model may reason, and how it closes its reasoning.

        A shipped dialect also covers models that do not reason, so the template decides. An operator is believed.
        """
        capabilities, dialect = self._capabilities, self.dialect
        _, reply = RoundTrip(capabilities, dialect, source).written(
            Message("assistant", "sample_answer", "sample_thought")
        )
        without = capabilities.render([QUESTION], None, variables_for(Thinking(False), capabilities, dialect))
        self._closing = ReasoningCloser.learned(dialect, reply, without)
        region, known = dialect.reasoning, source + capabilities.render([QUESTION]) + reply
        self._may_reason = self._is_operators or not region or any(word in known for word in region.close.words)

    @property
    def needs_inference(self) -> bool:
        """Whether no dialect reads the template. One that an operator wrote for it stands, with its doubt."""
        return bool(self.doubt and not self._is_operators and self._capabilities.render([QUESTION]))

    def dialect_for(self, turn: Turn) -> Dialect:
        """Return the dialect in which the model will answer `turn`."""
        if turn.is_verbatim:
            return dialects.shipped()["plain"]
        return (self._tool_dialect if turn.shown_tools else self.dialect).under(turn.template_variables)

    @property
    def may_reason(self) -> bool:
        """Whether the model has a way to reason before it answers."""
        return self._may_reason and bool(self.dialect.reasoning or self.dialect.channels)

    @property
    def takes_late_system(self) -> bool:
        """Whether the template shows a system message in the middle of a conversation."""
        return self._capabilities.late_system

    def is_switch(self, word: str) -> bool:
        """Tell whether a user may write `word` in order to steer the template, as with `<|think_off|>`."""
        return word not in self.dialect.tokens and self._capabilities.reads(word)

    def variables(self, turn: Turn) -> Json:
        """Return the template variables that the turn sets, under this template's names."""
        return {**variables_for(turn.thinking, self._capabilities, self.dialect), **turn.template_variables}

    def prompt(self, turn: Turn) -> Prompt:
        """Render a turn. Raises `RequestError` if the template refuses its messages."""
        messages, last = turn.messages, turn.messages[-1]
        if turn.is_verbatim:
            return Prompt(last.content, self.dialect_for(turn), Start.MID_ANSWER, self._closing, "", False, ())
        if is_begun := turn.has_prefill:
            messages = messages[:-1]
        tools = [for_template(tool) for tool in turn.shown_tools]
        description = ""
        if tools and not self._capabilities.tools:
            description = describe_tools_in(tools, self._tool_dialect)
            leading = count_leading_system(messages)
            messages, tools = (*messages[:leading], Message("system", description), *messages[leading:]), []

        history = History(messages, self._capabilities, self._tool_dialect)
        variables = {**self._defaults, **self.variables(turn)}
        try:
            text = self._render(history.messages, tools, variables)
        except TemplateError as error:
            raise RequestError(f"messages: the model's chat template refuses them: {error}", param="messages") from None

        text = text.removeprefix(self._doubled_bos)
        start = self.dialect.start_after(text)
        if start is Start.UNDECIDED and not self._may_reason:
            start = Start.UNPROMPTED
        if is_begun and (last.content or last.reasoning):
            text, start = self._continued(text, start, last)
        knows_calls = self._capabilities.calls
        return Prompt(text, self.dialect_for(turn), start, self._closing, description, knows_calls, history.repairs)

    def _continued(self, text: str, start: Start, begun: Message) -> tuple[str, Start]:
        """Extend the prompt so that the model goes on from `begun`: in its content, or else in its reasoning."""
        channels = self.dialect.channels
        if channels and text.endswith(channels.end.words):
            text += channels.start.text
        if begun.reasoning and (way := self.dialect.reasoning_prefix(start)) is not None:
            text, start = text + way + begun.reasoning, Start.REASONING
        if begun.content:
            return text + self.dialect.answer_prefix(start) + begun.content, Start.MID_ANSWER
        return text, start

    def _render(self, messages: list[Json], tools: list[Json], variables: Json) -> str:
        """Render the prompt. If the template trips over a tool's schema, show that schema in the tool's description."""
        try:
            return self._capabilities.prompt(messages, tools, variables)
        except TemplateError:
            mended = [tool if self._capabilities.render([QUESTION], [tool]) else _in_words(tool) for tool in tools]
            if mended == tools:
                raise
            return self._capabilities.prompt(messages, mended, variables)


def _in_words(tool: Json) -> Json:
    function = tool["function"]
    schema = json.dumps(function["parameters"], ensure_ascii=False)
    return for_template(Tool(function["name"], f"{function['description']} Its arguments: {schema}".lstrip()))
