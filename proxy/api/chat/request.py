"""A Chat Completions request, turned into a Turn."""

import json
from dataclasses import dataclass, replace
from typing import Literal, get_args

import msgspec

from proxy.api.bodies import (
    NO_PARAMETERS,
    checked_tool_choice,
    convert,
    invalid,
    unique_tools,
    unknown_part,
)
from proxy.api.chat.body import (
    AllowedTool,
    AllowedTools,
    Body,
    ChatMessage,
    ChatTool,
    FunctionCall,
    FunctionDefinition,
    NamedCustomTool,
    NamedTool,
    Part,
    ToolCall,
)
from proxy.api.client_api import NotTextError
from proxy.api.free_text import arguments_for, free_text_tool
from proxy.api.options import read_options
from proxy.core.turn import (
    AnswerSchema,
    Call,
    Json,
    Media,
    MediaKind,
    Message,
    Role,
    Tool,
    ToolChoice,
    Turn,
    text_and_media,
)
from proxy.runtime.settings import ReasoningFormat

_MEDIA: dict[str, MediaKind] = {
    "image_url": "image",
    "input_audio": "audio",
    "audio_url": "audio",
    "video_url": "video",
    "input_video": "video",
    "file": "file",
}
PART_TYPES: dict[str, Literal["text", "reasoning", "media"]] = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("thinking", "reasoning"), "reasoning"),
    **dict.fromkeys(_MEDIA, "media"),
}
"""What each type of content part holds: OpenAI's types, and those that other servers have added."""
_ROLES: dict[str, Role] = {"developer": "system", "function": "tool", **{role: role for role in get_args(Role)}}


@dataclass(frozen=True, slots=True)
class ChatRequest:
    """A Chat Completions request: its turn, and the form in which the client wants the reply."""

    turn: Turn
    model: str
    stream: bool
    include_usage: bool
    reasoning_format: ReasoningFormat | None
    has_functions: bool
    """Whether the request uses the fields that came before `tools`, and wants its answer in them."""
    custom_tools: frozenset[str]
    """The names of the tools that take free text."""
    agent: str


def read_request(fields: Json) -> ChatRequest:
    """Parse the fields of a Chat Completions request, or raise a `RequestError` that names the faulty one."""
    request = convert(fields, Body)
    if fields.get("audio"):
        raise NotTextError("audio: Only text is generated", param="audio")
    options = read_options({name: value for name, value in fields.items() if name not in Body.__struct_encode_fields__})
    tools = _tools(request)
    choice = _tool_choice(request, tools)
    messages = enumerate(zip(request.messages, fields["messages"], strict=True))
    turn = replace(
        options,
        messages=tuple(_message(message, given, index) for index, (message, given) in messages),
        tools=tools,
        hosted_tools=(Tool("web_search", path="web_search_options"),) if "web_search_options" in fields else (),
        tool_choice=choice,
        answer=_answer(request),
        choices=request.n,
        top_logprobs=_top_logprobs(request),
    )
    return ChatRequest(
        turn,
        request.model,
        request.stream,
        include_usage=bool(request.stream_options and request.stream_options.include_usage),
        reasoning_format="inline" if request.reasoning_format == "none" else None,  # llama.cpp's word for unparsed
        has_functions=bool(request.functions and not request.tools),
        custom_tools=frozenset(tool.custom.name for tool in request.tools if tool.type == "custom" and tool.custom),
        agent=request.agent,
    )


def _message(message: ChatMessage, given: Json, index: int) -> Message:
    path = f"messages[{index}]"
    role = _ROLES[message.role]
    if role != "assistant" and message.tool_calls:
        raise invalid(f"{path}.tool_calls", "Only the assistant makes calls")
    if role == "user" and message.content is msgspec.UNSET:
        raise invalid(f"{path}.content", "Required, but missing")
    reasoning = message.reasoning_content or message.reasoning or ""
    content, media = message.content or "", tuple[Media, ...]()
    if isinstance(content, list):
        thoughts = [part.thinking or part.text or "" for part in content if PART_TYPES.get(part.type) == "reasoning"]
        reasoning = reasoning or "\n".join(thoughts)
        parts = (_part(part, given["content"][at], f"{path}.content[{at}]") for at, part in enumerate(content))
        content, media = text_and_media(part for part in parts if part is not None)
    if isinstance(message.refusal, str) and message.refusal not in content:
        content = f"{content}\n{message.refusal}" if content else message.refusal
    calls = tuple(map(_tool_call, message.tool_calls or ()))
    # The old fields have no ids: a result answers the message before it.
    if message.function_call and role == "assistant" and not calls:
        calls = (_call(f"call{index:05}", message.function_call),)
    call_id = f"call{index - 1:05}" if message.role == "function" else message.tool_call_id or ""
    return Message(role, content, reasoning, calls, call_id, message.name or "", media)


def _part(part: Part, given: Json, path: str) -> str | Media | None:
    kind = PART_TYPES.get(part.type)
    if kind is None:
        return unknown_part(part.type, f"{path}.type")
    if kind == "reasoning":
        return None
    if kind == "media":
        return _media(part.type, given, path)
    text = part.refusal if part.type == "refusal" else part.text
    if text is None:
        raise invalid(f"{path}.text", "Required, but missing")
    return text


def _media(part_type: str, given: Json, path: str) -> Media:
    held = given.get(part_type)
    if held == {} and part_type == "file":  # the spec requires none of its fields
        return Media("file", f"{path}.file", obstacle="It has no data")
    if not held:
        raise invalid(f"{path}.{part_type}", "Required, but missing")
    fields = held if isinstance(held, dict) else {"url": held}
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}
    source = texts.get("url") or texts.get("data") or texts.get("file_data", "")
    return Media(_MEDIA[part_type], f"{path}.type", source, texts.get("filename", ""), as_sent=given)


def _tool_call(call: ToolCall) -> Call:
    if call.custom:
        return Call(call.id or "", call.custom.name or "", arguments_for(call.custom.input or ""))
    return _call(call.id or "", call.function or FunctionCall())


def _call(call_id: str, called: FunctionCall) -> Call:
    arguments = called.arguments
    text = json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments or ""
    return Call(call_id, called.name or "", text)


def _tools(request: Body) -> tuple[Tool, ...]:
    if request.tools:
        return unique_tools(_tool(tool, f"tools[{index}].{tool.type}") for index, tool in enumerate(request.tools))
    return unique_tools(_function(each, f"functions[{index}]") for index, each in enumerate(request.functions))


def _tool(tool: ChatTool, path: str) -> Tool:
    if tool.type == "function" and tool.function:
        return _function(tool.function, path)
    if tool.type == "custom" and (custom := tool.custom):
        grammar = custom.format.grammar if custom.format else None
        syntax, definition = (grammar.syntax, grammar.definition) if grammar else ("", "")
        return free_text_tool(custom.name, custom.description or "", syntax, definition, f"{path}.format")
    raise invalid(path, "Required, but missing")


def _function(given: FunctionDefinition, path: str) -> Tool:
    parameters = given.parameters or NO_PARAMETERS
    return Tool(given.name, given.description or "", parameters, bool(given.strict), f"{path}.parameters")


def _tool_choice(request: Body, tools: tuple[Tool, ...]) -> ToolChoice:
    asked = request.tool_choice
    if request.functions and not request.tools:
        request.parallel_tool_calls = False
        asked = request.function_call if isinstance(request.function_call, str) else NamedTool(request.function_call)
    match asked:
        case NamedTool(named) | NamedCustomTool(named):  # exactly one call
            choice = ToolChoice(True, frozenset([named.name]), parallel=False)
        case AllowedTools(allowed):
            names = frozenset(_name_in(tool, index) for index, tool in enumerate(allowed.tools))
            choice = ToolChoice(allowed.mode == "required", names, request.parallel_tool_calls)
        case mode:
            choice = ToolChoice(
                mode == "required", frozenset() if mode == "none" else None, request.parallel_tool_calls
            )
    return checked_tool_choice(choice, tools)


def _name_in(tool: AllowedTool, index: int) -> str:
    named = tool.function or tool.custom
    if not named:
        raise invalid(f"tool_choice.allowed_tools.tools[{index}].function", "Required, but missing")
    return named.name


def _answer(request: Body) -> AnswerSchema | None:
    asked = request.response_format
    if asked.type == "text":
        return None if request.json_schema is None else AnswerSchema(request.json_schema, False, "json_schema")
    named, path = asked.json_schema, "response_format.json_schema.schema"
    if named and named.schema is not None:
        return AnswerSchema(named.schema, bool(named.strict), path, named.name or "answer", named.description or "")
    if asked.schema is not None:
        return AnswerSchema(asked.schema, False, "response_format.schema")
    if named and named.name and named.description:  # the spec allows a format that is given in words alone
        return AnswerSchema({"type": "object"}, False, path, named.name, named.description)
    if asked.type == "json_schema":
        raise invalid(path, "Required, but missing")
    return AnswerSchema({"type": "object"}, False, "response_format")


def _top_logprobs(request: Body) -> int | None:
    if request.top_logprobs and not request.logprobs:
        raise invalid("top_logprobs", "Needs logprobs to be true")
    return (request.top_logprobs or 0) if request.logprobs else request.n_probs or None
