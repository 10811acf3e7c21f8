"""The shape of a Messages request. Unknown fields are ignored at every level.

An option that only refines a request is ignored too if it has the wrong type. It is declared as `Any` here, and
read with `option`.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from proxy.api.bodies import ToolName
from proxy.core.turn import Json

T = TypeVar("T")


def option(value: Any, shape: type[T], default: T) -> T:
    """Return an option's value as `shape`, or `default` if it is absent or of another shape."""
    try:
        return default if value is None else msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return default


class BlockSource(Struct):
    """Where the bytes or the text of an image or a document are."""

    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: "str | list[ContentBlock]" = ""


class ContentBlock(Struct):
    """A block of any type. A field that means different things in different types is checked where it is read."""

    type: str
    text: str | None = None
    thinking: str | None = None
    signature: Any = None
    source: BlockSource | str | None = None
    title: str | None = None
    context: Any = None
    id: str = ""
    name: str | None = None
    toolset_name: Any = None
    input: Any = None
    tool_use_id: str = ""
    tool_name: str = ""
    content: Any = None
    is_error: bool | None = None
    status: Any = None
    tool: Any = None
    tool_changes: Any = None
    tabs: Any = None
    state_changes: Any = None


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json | bool


class OutputConfig(Struct):
    """The `output_config` of a request or of a system message."""

    effort: str | None = None
    format: _Format | None = None


class InputMessage(Struct):
    """One entry of `messages`."""

    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] | None = None
    clear_at: Any = None
    output_config: Any = None


class ToolDefinition(Struct):
    """One entry of `tools`, of any type."""

    name: ToolName = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: Any = None
    strict: bool | None = None
    defer_loading: Any = None
    configs: Any = None
    mcp_server_name: Any = None
    display_width_px: Any = None
    display_height_px: Any = None
    enable_zoom: Any = None
    max_characters: Any = None
    max_wait_seconds: Any = None


class _Choice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str
    budget_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    display: Any = None


class MessagesBody(Struct):
    """The fields of a request that the gateway acts on."""

    messages: Annotated[list[InputMessage], Meta(min_length=1)]
    model: str = ""
    system: str | list[ContentBlock] = ""
    max_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    stream: bool = False
    stop_sequences: list[str] = []
    tools: list[ToolDefinition] = []
    mcp_servers: Any = None
    tool_choice: _Choice = msgspec.field(default_factory=_Choice)
    thinking: _Thinking | None = None
    output_config: OutputConfig = msgspec.field(default_factory=OutputConfig)
    output_format: _Format | None = None  # from when it was a beta
    compaction: Any = None
