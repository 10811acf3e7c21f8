"""One request in the gateway's own terms, free of any API's wire format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool = False
    path: str = "tools"
    """Where the request has `parameters`, for error messages."""


@dataclass(frozen=True, slots=True)
class ToolChoice:
    required: bool = False
    names: frozenset[str] | None = None
    """The tools that may be called. None is all of them."""
    parallel: bool = True


@dataclass(frozen=True, slots=True)
class AnswerSchema:
    schema: Json | bool
    strict: bool
    path: str


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call in the history. `arguments` is text, as the client sent it."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """The call that a tool message answers."""
    name: str = ""


@dataclass(frozen=True, slots=True)
class Thinking:
    """What the client asked of the model's reasoning. None leaves the default in place."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None
    """In tokens; -1 is unlimited."""


@dataclass(frozen=True, slots=True)
class Turn:
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    answer: AnswerSchema | None = None
    thinking: Thinking = Thinking()
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    choices: int = 1
    top_logprobs: int | None = None
    """How many alternatives to report for each token. None asks for no log probabilities at all."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Fields that only the backend needs to understand."""

    @property
    def offered_tools(self) -> tuple[Tool, ...]:
        """The model is shown only the tools that it may call."""
        names = self.tool_choice.names
        return tuple(tool for tool in self.tools if names is None or tool.name in names)

    @property
    def begun_answer(self) -> str:
        """A last message from the assistant is the beginning of the answer, as it is to llama-server."""
        last = self.messages[-1]
        return last.content if len(self.messages) > 1 and last.role == "assistant" and not last.calls else ""
