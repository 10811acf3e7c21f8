"""A request of Anthropic's Messages API, turned into a Turn. Unknown fields are ignored at every level."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from proxy.api.bodies import (
    NO_PARAMETERS,
    ToolName,
    checked_tool_choice,
    convert,
    decoded,
    invalid,
    unique_tools,
    warn_left_out,
)
from proxy.api.chat.request import shared_fields
from proxy.core.turn import AnswerSchema, Call, Json, Media, Message, Thinking, Tool, ToolChoice, Turn, text_and_media

# Claude Code begins its system text with this line, which changes with each request and so spoils the prompt cache.
_BILLING = "x-anthropic-billing-header:"


class _Source(Struct):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: "str | list[_Block]" = ""


class _Block(Struct):
    type: str
    text: str | None = None
    thinking: str = ""
    source: _Source | str | None = None
    title: str | None = None
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    tool_name: str = ""
    content: Any = None
    is_error: bool | None = None


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Tool(Struct):
    name: ToolName = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    strict: bool | None = None


class _Choice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str
    budget_tokens: Annotated[int, Meta(ge=0, lt=2**31)] | None = None


class _Format(Struct):
    type: Literal["json_schema"]
    schema: Json | bool


class _Output(Struct):
    effort: str | None = None
    format: _Format | None = None


class _Body(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    model: str = ""
    system: str | list[_Block] = ""
    max_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    stream: bool = False
    stop_sequences: list[str] = []
    tools: list[_Tool] = []
    tool_choice: _Choice = msgspec.field(default_factory=_Choice)
    thinking: _Thinking | None = None
    output_config: _Output = msgspec.field(default_factory=_Output)
    output_format: _Format | None = None  # from when it was a beta


@dataclass(frozen=True, slots=True)
class MessagesRequest:
    """A Messages request: its turn, the model that it names, and whether to stream."""

    turn: Turn
    model: str
    stream: bool


def read_request(body: bytes) -> MessagesRequest:
    """Parse a Messages body, or raise a `RequestError` that names the faulty field."""
    fields = decoded(body)
    request, shared = convert(fields, _Body), shared_fields(fields)
    tools = unique_tools(_tools(request))
    choice = checked_tool_choice(_tool_choice(request.tool_choice), tools)
    messages = [Message("system", text) for text in _system(request)]
    for index, message in enumerate(request.messages):
        messages += _messages(message, f"messages[{index}].content")
    turn = replace(
        shared,
        messages=tuple(messages),
        tools=tools,
        tool_choice=choice,
        answer=_answer(request),
        thinking=_thinking(request, shared.thinking),
        max_tokens=request.max_tokens,
        stop=tuple(filter(None, request.stop_sequences)),
        names_stop=True,
    )
    return MessagesRequest(turn, request.model, request.stream)


def _system(request: _Body) -> Iterator[str]:
    for part in _parts(request.system, "system"):
        if isinstance(part, Media):
            raise invalid(part.path, "Expected text")
        if text := part.partition("\n")[2] if part.startswith(_BILLING) else part:
            yield text


def _messages(message: _Message, path: str) -> Iterator[Message]:
    blocks = [] if isinstance(message.content, str) else list(enumerate(message.content))
    results = [(f"{path}[{index}].content", block) for index, block in blocks if block.type == "tool_result"]
    for place, block in results:
        parts = list(_parts(convert(block.content or "", _Content, place), place))
        if block.is_error and not (parts and isinstance(parts[0], str) and "error" in parts[0][:40].lower()):
            parts.insert(0, "Error:")  # no template has a place for the flag
        text, media = text_and_media(parts)
        yield Message("tool", text, call_id=block.tool_use_id, media=media)

    text, media = text_and_media(_parts(message.content, path))
    reasoning = "\n".join(block.thinking for _, block in blocks if block.type == "thinking")
    calls = tuple(_call(block, f"{path}[{index}]") for index, block in blocks if block.type == "tool_use")
    if calls and message.role != "assistant":
        raise invalid(path, "Only the assistant makes calls")
    if text or media or not results:
        yield Message(message.role, text, reasoning, calls, media=media)


_Content: Any = str | list[_Block]


def _call(block: _Block, path: str) -> Call:
    if not block.name:
        raise invalid(f"{path}.name", "Required, but missing")
    return Call(block.id, block.name, json.dumps({} if block.input is None else block.input, ensure_ascii=False))


def _parts(content: str | list[_Block], path: str) -> Iterator[str | Media]:
    if isinstance(content, str):
        yield content
        return
    for index, block in enumerate(content):
        place = f"{path}[{index}]"
        if block.type == "text":
            if block.text is None:
                raise invalid(f"{place}.text", "Required, but missing")
            yield block.text
        elif block.type in ("image", "document"):
            yield from _sourced(block, place)
        elif block.type == "search_result":
            yield f"{block.title or ''} ({block.source})"
            yield from _parts(convert(block.content, _Content, f"{place}.content"), f"{place}.content")
        elif block.type == "tool_reference":
            yield block.tool_name
        elif not block.type.endswith(("thinking", "tool_use", "tool_result")):  # hosted tools have such blocks too
            raise invalid(f"{place}.type", "Expected text, image, document, thinking, tool_use or tool_result")


def _sourced(block: _Block, path: str) -> Iterator[str | Media]:
    source = block.source
    if not isinstance(source, _Source) or source.type not in ("base64", "url", "text", "content"):
        raise invalid(f"{path}.source", "Expected its data or its URL, since the gateway stores no files")
    if block.title:
        yield block.title
    if source.type in ("text", "content"):
        yield from _parts(source.data or source.content, f"{path}.source.content")
        return
    url = source.url or f"data:{source.media_type};base64,{source.data}"
    part = {"image_url": {"url": url}} if block.type == "image" else {"file": {"file_data": url}}
    yield Media(0, {"type": next(iter(part))} | part, f"{path}.type")


def _tools(request: _Body) -> Iterator[Tool]:
    for index, tool in enumerate(request.tools):
        if tool.type not in (None, "custom"):
            warn_left_out(tool.type)
        elif not tool.name:
            raise invalid(f"tools[{index}].name", "Required, but missing")
        else:
            parameters, path = tool.input_schema or NO_PARAMETERS, f"tools[{index}].input_schema"
            yield Tool(tool.name, tool.description or "", parameters, bool(tool.strict), path)


def _tool_choice(choice: _Choice) -> ToolChoice:
    if choice.type == "tool":
        return ToolChoice(True, frozenset([choice.name]), parallel=False)
    names = frozenset[str]() if choice.type == "none" else None
    return ToolChoice(choice.type == "any", names, not choice.disable_parallel_tool_use)


def _answer(request: _Body) -> AnswerSchema | None:
    path = "output_config.format" if request.output_config.format else "output_format"
    asked = request.output_config.format or request.output_format
    return AnswerSchema(asked.schema, False, f"{path}.schema") if asked else None


def _thinking(request: _Body, by_template_variable: Thinking) -> Thinking:
    asked, enabled = request.thinking, by_template_variable.enabled
    if asked and enabled is None:
        enabled = asked.type != "disabled"
    effort = None if enabled is False else request.output_config.effort
    return Thinking(enabled, effort, asked.budget_tokens if asked else None)
