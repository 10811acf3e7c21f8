"""How a template wants its history. Templates do not say, so sample conversations are rendered and compared."""

from collections.abc import Mapping, Sequence
from typing import Any

from proxy.prompt.template import ChatTemplate, TemplateError
from proxy.turn import Json

QUESTION = {"role": "user", "content": "sample_question"}

_SYSTEM = {"role": "system", "content": "sample_system"}
_ANSWER = {"role": "assistant", "content": "sample_answer"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "d"}}, "required": ["key"]}
_TOOLS = [{"type": "function", "function": {"name": "sample_tool", "description": "d", "parameters": _PARAMETERS}}]

# The variables by which templates switch thinking, with their values for on and off.
_SWITCHES: dict[str, tuple[Any, Any]] = {
    "enable_thinking": (True, False),
    "thinking": (True, False),
    "reasoning": (True, False),
    "thinking_mode": ("enabled", "disabled"),
    "thinking_budget": (-1, 0),
}


class Habits:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template

        # Each finding is used by the samples that follow it.
        self.no_tools: list[Json] | None = None
        if not self.render([QUESTION]):
            self.no_tools = []
        self.system = "sample_system" in self.render([_SYSTEM, QUESTION])
        late = self.render([QUESTION, _ANSWER, _SYSTEM, QUESTION])
        self.late_system = 0 <= late.find("sample_answer") < late.find("sample_system")
        self.tools = "sample_tool" in self.render([QUESTION], _TOOLS)

        # Text is preferred where it makes no difference to the template: it keeps the model's own
        # spelling of a call, and with it the backend's prompt cache.
        self.text_arguments = False
        self.content_beside_calls: str | None = ""
        if "sample_0" not in self._loop() and "sample_0" in self._loop(content=None):
            self.content_beside_calls = None
        as_mapping = self._loop()
        self.text_arguments = True
        as_text = self._loop()
        self.text_arguments = "sample_0" in as_text and (as_text == as_mapping or "sample_0" not in as_mapping)

        self.calls = "sample_0" in self._loop()
        self.parallel_calls = "sample_1" in self._loop(calls=2)
        self.results = "sample_result" in self._loop()
        keys = ("reasoning_content", "thinking", "reasoning")
        self.reasoning_key = next((key for key in keys if "sample_thought" in self._thought(key)), keys[0])
        self.reasoning_beside_content = bool(self._thought(self.reasoning_key, content="sample_answer"))

        self.switches = {
            name: (on, off)
            for name, (on, off) in _SWITCHES.items()
            if self.render([QUESTION], variables={name: on}) != self.render([QUESTION], variables={name: off})
        }

    def render(
        self, messages: Sequence[Json], tools: Sequence[Json] | None = None, variables: Mapping[str, Any] | None = None
    ) -> str:
        """The prompt, or "" where the template refuses."""
        try:
            return self._template.render(messages, tools or self.no_tools, variables or {})
        except TemplateError:
            return ""

    def _thought(self, key: str, **fields: Any) -> str:
        return self._loop(**{key: "sample_thought"} | fields)

    def _loop(self, calls: Any = 1, **fields: Any) -> str:
        """A question, an assistant message with `fields` and that many calls, and their results."""
        made, results = [], []
        for number in range(calls):
            call_id, value = f"samplecl{number}", f"sample_{number}"  # Mistral wants nine characters in an id
            arguments = f'{{"key": "{value}"}}' if self.text_arguments else {"key": value}
            function = {"name": "sample_tool", "arguments": arguments}
            made.append({"id": call_id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": call_id, "name": "sample_tool", "content": "sample_result"})
        reply = {"role": "assistant", "content": self.content_beside_calls, "tool_calls": made} | fields
        return self.render([QUESTION, reply, *results], _TOOLS)
