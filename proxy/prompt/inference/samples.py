"""Sample turns that differ in one thing, as a template writes them."""

import json
from functools import cached_property

from proxy.core.turn import Call, Json, Message
from proxy.parse.dialects import shipped
from proxy.prompt.capabilities import TemplateCapabilities
from proxy.prompt.round_trip import RoundTrip
from proxy.prompt.template import ChatTemplate
from proxy.prompt.words import first_word

THOUGHT, ANSWER = "sample_thought", "sample_answer"
KEY, VALUE, LAST_KEY, LAST_VALUE = "sample_key_a", "sample_value_a", "sample_key_b", "sample_value_b"
ARGUMENTS = {KEY: VALUE, LAST_KEY: LAST_VALUE}
NAMES = ("sample_tool_a", "sample_tool_b", "sample_tool_c")
IDS = ("sampleida", "sampleidb", "sampleidc")  # some templates want nine characters


class InferenceError(Exception):
    """No dialect can be inferred from a template. The message says why."""


class Samples:
    """The renderer of sample turns for one template. Each text runs from the prompt's end into the next turn."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self.capabilities = TemplateCapabilities(template)
        self.round_trip = RoundTrip(self.capabilities, shipped()["plain"], template.source)

    def turn(self, content: str = "", reasoning: str = "", calls: int = 0, arguments: Json = ARGUMENTS) -> str:
        """Return a turn with that many calls, all with the same arguments."""
        return self.after_prompt(content, reasoning, calls, arguments)[1]

    def after_prompt(
        self, content: str = "", reasoning: str = "", calls: int = 0, arguments: Json = ARGUMENTS
    ) -> tuple[str, str]:
        """Return the end of the prompt, as far as the history has it too, and the turn."""
        made = tuple(Call(IDS[index], NAMES[index], json.dumps(arguments)) for index in range(calls))
        return self.round_trip.rendered(Message("assistant", content, reasoning, made))

    @cached_property
    def after_answer(self) -> str:
        """The text between an answer and the next question."""
        return self.round_trip.past_answer(ANSWER).partition(ANSWER)[2]

    @cached_property
    def content_before_calls(self) -> bool:
        """Whether content beside calls stays in their turn, and is not shown as if it were reasoning."""
        text = self.turn(ANSWER, calls=1)
        as_reasoning = self.turn(reasoning=ANSWER, calls=1)
        return (
            not self.capabilities.content_apart and text != as_reasoning and not 0 <= text.find(KEY) < text.find(ANSWER)
        )

    def end_of_turn(self, closer: str = "") -> str:
        """Return the word that ends a turn, given the one that closes an answer."""
        return first_word(self.after_answer.lstrip().removeprefix(closer.strip()))
