"""The shape of a Messages request. Unknown fields are ignored at every level."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from proxy.api.bodies import ToolName
from proxy.core.turn import Json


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
    toolset_name: str | None = None
    input: Any = None
    tool_use_id: str = ""
    tool_name: str = ""
    content: Any = None
    is_error: bool | None = None
    status: Any = None
    tool: Any = None
    tool_changes: "list[ContentBlock] | None" = None
    tabs: Any = None
    state_changes: Any = None


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json | bool


class _Output(Struct):
    effort: str | None = None
    format: _Format | None = None


class InputMessage(Struct):
    """One entry of `messages`."""

    role: Literal["user", "assistant", "system"]
    content: str | list[ContentBlock] | None = None
    clear_at: str | None = None
    output_config: _Output | None = None


class _MemberConfig(Struct):
    enabled: bool | None = None
    defer_loading: bool | None = None


class ToolDefinition(Struct):
    """One entry of `tools`, of any type."""

    name: ToolName = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    input_examples: list[Any] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    configs: dict[str, _MemberConfig | None] | None = None
    mcp_server_name: str | None = None
    display_width_px: int | float | None = None
    display_height_px: int | float | None = None
    enable_zoom: bool | None = None
    max_characters: int | float | None = None
    max_wait_seconds: int | float | None = None


class _McpServer(Struct):
    name: str = "mcp"


class _Choice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str
    budget_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    display: str | None = None


class _Compaction(Struct):
    instructions: str | None = None


class MessagesBody(Struct):
    """The fields of a request that the gateway acts on."""

    messages: Annotated[list[InputMessage], Meta(min_length=1)]
    model: str = ""
    system: str | list[ContentBlock] = ""
    max_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    stream: bool = False
    stop_sequences: list[str] = []
    tools: list[ToolDefinition] = []
    mcp_servers: list[_McpServer] = []
    tool_choice: _Choice = msgspec.field(default_factory=_Choice)
    thinking: _Thinking | None = None
    output_config: _Output = msgspec.field(default_factory=_Output)
    output_format: _Format | None = None  # from when it was a beta
    compaction: _Compaction | None = None
