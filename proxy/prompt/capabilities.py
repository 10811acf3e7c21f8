"""How a template wants its history. Templates do not say, so sample conversations are rendered and compared."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from proxy.core.turn import Json
from proxy.prompt.template import ChatTemplate, TemplateError

QUESTION = {"role": "user", "content": "sample_question"}

_SYSTEM = {"role": "system", "content": "sample_system"}
_RESULT = {"role": "tool", "tool_call_id": "unknown", "content": "sample_result"}
PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "d"}}, "required": ["key"]}
_TOOLS = [{"type": "function", "function": {"name": "sample_tool", "description": "d", "parameters": PARAMETERS}}]
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")

# The variables by which templates switch thinking, with their values for on and off.
_SWITCHES: dict[str, tuple[Any, Any]] = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "reasoning": (True, False),
    "thinking_mode": ("enabled", "disabled"),
    "thinking_budget": (-1, 0),
}


class TemplateCapabilities:
    """The roles, calls and variables that one template accepts, as found by rendering samples.

    `text_part` is the dialect's. Each finding is used by the samples that follow it.
    """

    def __init__(self, template: ChatTemplate, text_part: Mapping[str, str] | None = None) -> None:
        self._template = template
        self._text_part = text_part
        self._verdicts: dict[tuple[str, str], bool] = {}
        self._learn_variables()
        self._learn_roles()
        self._learn_calls()
        self._learn_reasoning()

    def _learn_variables(self) -> None:
        self._no_tools: list[Json] | None
        # Some templates fail without a list of tools, and FireFunction's without variables of its own.
        for wants_functions, has_list in ((False, False), (False, True), (True, False), (False, False)):
            self._wants_functions, self._no_tools = wants_functions, [] if has_list else None
            if self.render([QUESTION]):
                break
        self.tools = "sample_tool" in self.render([QUESTION], _TOOLS)
        self.switches = {
            name: (on, off)
            for name, (on, off) in _SWITCHES.items()
            if name in self._template.source
            and self.render([QUESTION], variables={name: on}) != self.render([QUESTION], variables={name: off})
        }

    def _learn_roles(self) -> None:
        plain = {"role": "assistant", "content": "sample_answer"}
        extras = ({}, *({key: ""} for key in _REASONING_KEYS))
        self.in_every_answer = next((each for each in extras if self.render([QUESTION, plain | each, QUESTION])), {})
        answer = plain | self.in_every_answer

        self.system = "sample_system" in self.render([_SYSTEM, QUESTION])
        self.system_alone = all("sample_system" in self.render([_SYSTEM], each) for each in (None, _TOOLS))
        late = self.render([QUESTION, answer, _SYSTEM, QUESTION])
        self.late_system = 0 <= late.find("sample_answer") < late.find("sample_system")
        self.repeated_roles = bool(self.render([QUESTION, QUESTION, answer, answer, QUESTION]))
        self.answer_first = "sample_answer" in self.render([answer, QUESTION])
        self.empty_answer = bool(self.render([QUESTION, answer | {"content": ""}, QUESTION]))
        self.lone_results = "sample_result" in self.render([QUESTION, answer, _RESULT])

    def _learn_calls(self) -> None:
        # Text is preferred where it makes no difference to the template: it keeps the model's own
        # spelling of a call, and with it the backend's prompt cache.
        self.text_arguments = False
        self.content_beside_calls: str | None = ""
        if "sample_0" not in self._loop() and "sample_0" in self._loop(fields={"content": None}):
            self.content_beside_calls = None
        as_mapping = self._loop()
        self.text_arguments = True
        as_text = self._loop()
        self.text_arguments = "sample_0" in as_text and (as_text == as_mapping or "sample_0" not in as_mapping)

        loop = as_text if self.text_arguments else as_mapping
        self.calls = "sample_0" in loop
        self.results = "sample_result" in loop
        self.parallel_calls = "sample_1" in self._loop(calls=2)
        self.any_id = not loop or bool(self._loop(call_id="call_of_any_length_"))
        self.calls_are_turns = not loop or bool(self._loop(then=[QUESTION]))
        """Whether a call counts as a turn. Mistral's templates make roles alternate, and count no call or result."""
        both = self._loop(fields={"content": "sample_answer"})
        self.content_apart = "sample_0" not in both or both.find("sample_answer") > both.find("sample_result") > 0
        """Whether content beside calls would hide them, or be put after their results."""

    def _learn_reasoning(self) -> None:
        key = next(
            (key for key in _REASONING_KEYS if "sample_thought" in self._loop(fields={key: "sample_thought"})), ""
        )
        self.reasoning_key = key or _REASONING_KEYS[0]
        self.reasoning_beside_content = not key or bool(self._loop(fields={key: "sample_thought", "content": "a"}))
        in_part = "" if key else self._loop(fields={"content": [{"type": "thinking", "thinking": "sample_thought"}]})
        reply = in_part.rpartition("sample_question")[2]
        self.reasoning_as_part = "sample_thought" in reply and "type" not in reply  # not the list, printed as it is

    def prompt(self, messages: Sequence[Json], tools: Sequence[Json] | None, variables: Mapping[str, Any]) -> str:
        """Render a prompt, adding the variables and content parts that the template needs. Raises `TemplateError`."""
        if self._wants_functions:
            functions = json.dumps([tool["function"] for tool in tools or ()], ensure_ascii=False, indent=2)
            variables = {"functions": functions, "datetime": datetime.now().strftime("%b %d %Y"), **variables}
        if self._text_part is not None:
            part = {"type": "text", **{key: variables.get(key, value) for key, value in self._text_part.items()}}
            messages = [
                m | {"content": [part | {"text": m["content"]}]} if m["role"] == "user" else m for m in messages
            ]
        return self._template.render(messages, tools or self._no_tools, variables)

    def render(
        self, messages: Sequence[Json], tools: Sequence[Json] | None = None, variables: Mapping[str, Any] | None = None
    ) -> str:
        """Render as `prompt` does, but return "" where the template refuses."""
        try:
            return self.prompt(messages, tools, variables or {})
        except TemplateError:
            return ""

    def accepts(self, variable: str, value: str) -> bool:
        """Tell whether the template renders with this value. The verdict is kept, so the value must be one of few."""
        if (variable, value) not in self._verdicts:
            self._verdicts[variable, value] = bool(self.render([QUESTION], None, {variable: value}))
        return self._verdicts[variable, value]

    def reads(self, word: str) -> bool:
        """Tell whether the template acts on a word in a user's message, and still shows the rest of that."""
        acted, plain = (self.render([{"role": "user", "content": f"a{each}sample_question"}]) for each in (word, "_0_"))
        return "asample_question" in acted.replace(word, "") and acted != plain.replace("_0_", word)

    def _loop(
        self,
        calls: int = 1,
        call_id: str = "samplecl",  # Mistral wants nine characters in an id
        fields: Json | None = None,
        then: Sequence[Json] = (),
    ) -> str:
        """Render a question, an assistant message with `fields` and that many calls, and their results."""
        made, results = [], []
        for number in range(calls):
            arguments = f'{{"key": "sample_{number}"}}' if self.text_arguments else {"key": f"sample_{number}"}
            function = {"name": "sample_tool", "arguments": arguments}
            made.append({"id": f"{call_id}{number}", "type": "function", "function": function})
            results.append(_RESULT | {"tool_call_id": f"{call_id}{number}", "name": "sample_tool"})
        reply = {"role": "assistant", "content": self.content_beside_calls, "tool_calls": made}
        return self.render([QUESTION, reply | self.in_every_answer | (fields or {}), *results, *then], _TOOLS)

    def hide_tools(self) -> None:
        """Have tools, calls and results written out as text from now on, as if the template knew none."""
        self.tools = self.calls = self.results = False
