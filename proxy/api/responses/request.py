"""A request of the Responses API, turned into a Turn. Unknown fields are ignored at every level."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from proxy.api.bodies import NO_PARAMETERS, ToolName, checked_tool_choice, convert, invalid, unique_tools, warn_left_out
from proxy.api.chat.request import shared_fields
from proxy.api.responses.items import FREE_TEXT, flat_name, messages_in
from proxy.core.turn import AnswerSchema, Json, Message, Tool, ToolChoice, Turn

_ONE_STRING = {"type": "object", "properties": {FREE_TEXT: {"type": "string"}}, "required": [FREE_TEXT]}


class _Grammar(Struct):
    syntax: str = ""
    definition: str = ""


class _Tool(Struct):
    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: _Grammar | None = None
    tools: list[Json] = []


class _Choice(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: "list[_Choice]" = []


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    description: str | None = None
    schema: Json | bool | None = None
    strict: bool | None = None


class _Text(Struct):
    format: _Format | None = None


class _Body(Struct):
    input: str | list[Json] = []
    model: str = ""
    instructions: str = ""
    stream: bool = False
    tools: list[Json] = []
    tool_choice: Literal["none", "auto", "required"] | _Choice = "auto"
    parallel_tool_calls: bool = True
    text: _Text = msgspec.field(default_factory=_Text)
    max_output_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=100)] = 0
    include: list[str] = []


@dataclass(frozen=True, slots=True)
class DeclaredTool:
    """A tool as the client knows it."""

    name: str
    namespace: str | None
    is_custom: bool


@dataclass(frozen=True, slots=True)
class ResponsesRequest:
    """A Responses request: its turn, and what the reply needs to know of it."""

    turn: Turn
    model: str
    stream: bool
    fields: Json
    """The request's fields as they were given, less `input`. The response repeats several."""
    declared: dict[str, DeclaredTool]
    """The tools, by the names that the model knows them by."""
    encodes_reasoning: bool


def stored_state_in(fields: Json) -> str | None:
    """Return the path of a field that refers to what only a server that stores responses has, or None."""
    if name := next(filter(fields.get, ("previous_response_id", "conversation", "background", "prompt")), None):
        return name
    items = fields["input"] if isinstance(fields.get("input"), list) else ()
    for index, item in enumerate(items):
        if isinstance(item, dict) and (item.get("type") == "item_reference" or item.keys() == {"id"}):
            return f"input[{index}]"
    return None


def read_request(fields: Json) -> ResponsesRequest:
    """Parse the fields of a Responses request, or raise a `RequestError` that names the faulty one."""
    request = convert(fields, _Body)
    messages = [Message("system", request.instructions)] if request.instructions else []
    messages += [Message("user", request.input)] if isinstance(request.input, str) else messages_in(request.input)
    if not messages:
        raise invalid("input", "Required, but missing")
    found = list(_tools(request.tools, "tools", None))
    tools = unique_tools(tool for tool, _ in found)
    choice = checked_tool_choice(_tool_choice(request), tools)
    turn = replace(
        shared_fields(fields, "reasoning", "metadata", "user"),
        messages=tuple(messages),
        tools=tools,
        tool_choice=choice,
        answer=_answer(request.text.format or _Format()),
        max_tokens=request.max_output_tokens,
        top_logprobs=request.top_logprobs if "message.output_text.logprobs" in request.include else None,
    )
    declared = {tool.name: each for tool, each in found}
    encodes = "reasoning.encrypted_content" in request.include
    echoed = {name: value for name, value in fields.items() if name != "input"}
    return ResponsesRequest(turn, request.model, request.stream, echoed, declared, encodes)


def _tools(given: list[Json], path: str, namespace: str | None) -> Iterator[tuple[Tool, DeclaredTool]]:
    for index, fields in enumerate(given):
        kind: Any = fields.get("type", "function")
        if kind not in ("function", "custom", "namespace"):
            warn_left_out(str(kind))
            continue
        place = f"{path}[{index}]"
        tool = convert(fields, _Tool, place)
        if kind == "namespace":
            yield from _tools(tool.tools, f"{place}.tools", tool.name)
            continue
        name, description = flat_name(namespace, tool.name), tool.description or ""
        if is_custom := kind == "custom":
            if tool.format and tool.format.definition:
                description += f"\n\n`{FREE_TEXT}` follows this {tool.format.syntax} grammar:\n{tool.format.definition}"
            tool.parameters, tool.strict = _ONE_STRING, True
        ours = Tool(name, description, tool.parameters or NO_PARAMETERS, bool(tool.strict), f"{place}.parameters")
        yield ours, DeclaredTool(tool.name, namespace, is_custom)


def _tool_choice(request: _Body) -> ToolChoice:
    asked, parallel = request.tool_choice, request.parallel_tool_calls
    if isinstance(asked, str):
        return ToolChoice(asked == "required", frozenset() if asked == "none" else None, parallel)
    if asked.type == "allowed_tools":
        names = (flat_name(each.namespace, each.name) for each in asked.tools if each.type in ("function", "custom"))
        return ToolChoice(asked.mode == "required", frozenset(names), parallel)
    if asked.type not in ("function", "custom"):
        raise invalid("tool_choice.type", "A local model cannot run a hosted tool")
    return ToolChoice(True, frozenset([flat_name(asked.namespace, asked.name)]), parallel=False)


def _answer(asked: _Format) -> AnswerSchema | None:
    if asked.type == "json_object":
        return AnswerSchema({"type": "object"}, False, "text.format")
    if asked.type == "text":
        return None
    if asked.schema is None:
        raise invalid("text.format.schema", "Required, but missing")
    path = "text.format.schema"
    return AnswerSchema(asked.schema, bool(asked.strict), path, asked.name or "answer", asked.description or "")
