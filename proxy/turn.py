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
    thinking: Thinking = Thinking()
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    choices: int = 1
    top_logprobs: int | None = None
    """How many alternatives to report for each token. None asks for no log probabilities at all."""
    sampling: Mapping[str, Any] = field(default_factory=dict)
    """Fields that only the backend needs to understand."""
