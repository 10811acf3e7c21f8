"""From a Turn to the prompt, and to the state in which that prompt leaves the model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import msgspec

from proxy import dialects
from proxy.dialects import Dialect, Start
from proxy.errors import RequestError
from proxy.events import Repair
from proxy.prompt.habits import QUESTION, Habits
from proxy.prompt.history import History
from proxy.prompt.spelling import describe_tools
from proxy.prompt.template import ChatTemplate, TemplateError
from proxy.prompt.thinking import launch_defaults, variables_for
from proxy.turn import Json, Message, Tool, Turn


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    dialect: Dialect
    start: Start
    repairs: Sequence[Repair] = ()


class Prompter:
    """Renders for one template.

    `adds_bos` says that the backend's tokenizer puts BOS first by itself. `servers_prompt` is the backend's
    own rendering of `habits.QUESTION`, which shows the defaults that it was launched with. The dialect
    is one of `catalog`, unless the operator has named it.
    """

    def __init__(
        self,
        template: ChatTemplate,
        adds_bos: bool = False,
        servers_prompt: str = "",
        *,
        catalog: Mapping[str, Dialect] | None = None,
        dialect: Dialect | None = None,
    ) -> None:
        self._template = template
        self._doubled_bos = template.bos if adds_bos else ""
        self._habits = Habits(template)
        self.dialect = dialect or dialects.detect(template.source, catalog)
        self._defaults: Mapping[str, Any] = launch_defaults(servers_prompt, self._habits, self.dialect)
        reasoning = self.dialect.reasoning
        self._may_reason = not reasoning or any(word in template.source for word in reasoning.close.words)

        # A template that cannot show tools gets them in its system text, with the commonest call syntax.
        self._tool_dialect = self.dialect
        if not (self._habits.tools or self._habits.calls or self.dialect.has_calls):
            self._tool_dialect = msgspec.structs.replace(self.dialect, calls=dialects.shipped()["hermes"].calls)

    @property
    def takes_tools(self) -> bool:
        return self._tool_dialect.has_calls

    @property
    def doubt(self) -> str | None:
        """Why a backend's own parser may do better with this template than ours."""
        return None if self.takes_tools else "no dialect reads its tool calls"

    def dialect_for(self, turn: Turn) -> Dialect:
        return self._tool_dialect if turn.offered_tools else self.dialect

    def prompt(self, turn: Turn) -> Prompt:
        messages, begun = turn.messages, turn.begun_answer
        if begun or (len(messages) > 1 and messages[-1] == Message("assistant")):
            messages = messages[:-1]
        tools = [_for_template(tool) for tool in turn.offered_tools]
        if tools and not self.takes_tools:
            raise RequestError("tools: truestream does not know how this model writes tool calls", param="tools")
        if tools and not self._habits.tools and (syntax := self._tool_dialect.calls):
            leading = len(list(takewhile(lambda message: message.role == "system", messages)))
            messages = (*messages[:leading], Message("system", describe_tools(tools, syntax)), *messages[leading:])

        history = History(messages, self._habits, self._tool_dialect)
        asked = variables_for(turn.thinking, self._habits, self.dialect)
        variables = {**self._defaults, **asked, **turn.template_variables}
        try:
            text = self._render(history.messages, tools, variables)
        except TemplateError as error:
            raise RequestError(f"messages: the model's chat template refuses them: {error}", param="messages") from None

        text = text.removeprefix(self._doubled_bos)
        start = self.dialect.start_after(text)
        if begun:
            text, start = text + self.dialect.way_to_answer(start) + begun, Start.MID_ANSWER
        elif start is Start.UNDECIDED and not self._may_reason:
            start = Start.UNPROMPTED
        return Prompt(text, self.dialect_for(turn), start, history.repairs)

    def _render(self, messages: list[Json], tools: list[Json], variables: Json) -> str:
        """A template that walks schemas can trip over one. That tool's schema is then shown in its description."""
        try:
            return self._template.render(messages, tools or self._habits.no_tools, variables)
        except TemplateError:
            mended = [tool if self._habits.render([QUESTION], [tool]) else _in_words(tool) for tool in tools]
            if mended == tools:
                raise
            return self._template.render(messages, mended, variables)


def _for_template(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _in_words(tool: Json) -> Json:
    function = tool["function"]
    schema = json.dumps(function["parameters"], ensure_ascii=False)
    return _for_template(Tool(function["name"], f"{function['description']} Its arguments: {schema}".lstrip()))
