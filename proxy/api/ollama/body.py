"""The shapes of Ollama's requests. Go takes null for any field, and ignores those that it does not know."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from proxy.api.bodies import ToolName
from proxy.core.turn import Json


class _Called(Struct):
    name: str | None = None
    arguments: Json | str | None = None


class OllamaCall(Struct):
    """A call that the assistant made earlier in the conversation."""

    function: _Called
    id: str | None = None


class OllamaMessage(Struct):
    """One entry of `messages`."""

    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[OllamaCall] | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None
    name: str | None = None
    """Where clients that began with OpenAI's API have the tool's name."""


class _Function(Struct):
    name: ToolName
    description: str | None = None
    parameters: Json | None = None


class OllamaTool(Struct):
    """One entry of `tools`."""

    function: _Function


class OllamaBody(Struct, kw_only=True):
    """The fields that both routes have."""

    model: str = ""
    stream: bool = True
    format: Literal["", "json"] | Json = ""
    think: bool | str | None = None
    options: dict[str, Any] = {}
    truncate: bool = True
    logprobs: bool = False
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] = 0


class ChatBody(OllamaBody):
    """A request to `/api/chat`."""

    messages: Annotated[list[OllamaMessage], Meta(min_length=1)]
    tools: list[OllamaTool] = []


class GenerateBody(OllamaBody):
    """A request to `/api/generate`."""

    prompt: str
    system: str = ""
    images: list[str] = []
    context: list[int] = []
    raw: bool = False
    suffix: str = ""
    template: str = ""
