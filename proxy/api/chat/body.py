"""The shape of a Chat Completions request. Unknown fields are ignored at every level."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from proxy.api.agents import AGENT_FIELD
from proxy.api.bodies import ToolName
from proxy.core.turn import Json

_Name = Annotated[str, Meta(min_length=1)]


class Part(Struct):
    """One part of a message's content."""

    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thinking: str | None = None


class FunctionCall(Struct):
    """The function that an earlier call named, with its arguments."""

    name: str | None = None
    arguments: str | Json | None = None


class _CustomCall(Struct):
    name: str | None = None
    input: str | None = None


class ToolCall(Struct):
    """A call that the assistant made earlier in the conversation."""

    function: FunctionCall | None = None
    custom: _CustomCall | None = None
    id: str | None = None


class ChatMessage(Struct):
    """One entry of `messages`."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | msgspec.UnsetType | None = msgspec.UNSET
    refusal: Any = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    function_call: FunctionCall | None = None


class FunctionDefinition(Struct):
    """A tool that takes a JSON object."""

    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class _Grammar(Struct):
    syntax: str
    definition: str


class _CustomFormat(Struct):
    grammar: _Grammar | None = None


class _Custom(Struct):
    name: ToolName
    description: str | None = None
    format: _CustomFormat | None = None


class ChatTool(Struct):
    """One entry of `tools`. The field that `type` names holds its definition."""

    type: Literal["function", "custom"] = "function"
    function: FunctionDefinition | None = None
    custom: _Custom | None = None


class _Named(Struct):
    name: _Name


class NamedTool(Struct, tag="function"):
    """A reference to one function, which as `tool_choice` forces a call to it."""

    function: _Named


class NamedCustomTool(Struct, tag="custom"):
    """A reference to one custom tool, which as `tool_choice` forces a call to it."""

    custom: _Named


class AllowedTool(Struct):
    """A reference to one tool of either type."""

    function: _Named | None = None
    custom: _Named | None = None


class _Allowed(Struct):
    tools: list[AllowedTool]
    mode: Literal["auto", "required"] = "auto"


class AllowedTools(Struct, tag="allowed_tools"):
    """A `tool_choice` that limits the model to some of the tools."""

    allowed_tools: _Allowed


class _JsonSchema(Struct):
    name: str | None = None
    description: str | None = None
    schema: Json | bool | None = None
    strict: bool | None = None


class _ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _JsonSchema | None = None
    schema: Json | bool | None = None  # llama.cpp's spelling


class _StreamOptions(Struct):
    include_usage: bool | None = None


class Body(Struct):
    """The fields of a request that the gateway acts on, beside those that `read_options` reads."""

    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: str = ""
    stream: bool = False
    stream_options: _StreamOptions | None = None
    tools: list[ChatTool] = []
    tool_choice: Literal["none", "auto", "required"] | NamedTool | NamedCustomTool | AllowedTools = "auto"
    parallel_tool_calls: bool = True
    functions: list[FunctionDefinition] = []  # what came before tools
    function_call: Literal["none", "auto"] | _Named = "auto"
    response_format: _ResponseFormat = msgspec.field(default_factory=_ResponseFormat)
    json_schema: Json | None = None  # llama.cpp's
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    logprobs: bool = False
    top_logprobs: Annotated[int, Meta(ge=0, le=100)] | None = None
    n_probs: Annotated[int, Meta(ge=0, le=100)] = 0  # llama.cpp's
    reasoning_format: str | None = None
    agent: str = msgspec.field(name=AGENT_FIELD, default="")
