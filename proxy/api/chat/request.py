"""A Chat Completions request, turned into a Turn."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from proxy.api.bodies import (
    NO_PARAMETERS,
    checked_tool_choice,
    convert,
    decoded,
    invalid,
    unique_tools,
    unknown_part,
    unreadable,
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
from proxy.api.free_text import arguments_for, free_text_tool
from proxy.backends.safeguards.fields import checked_fields
from proxy.backends.safeguards.sampling import Sampling
from proxy.core.errors import RequestError
from proxy.core.turn import (
    SWITCHES,
    AnswerSchema,
    Call,
    Json,
    Media,
    Message,
    Role,
    Thinking,
    Tool,
    ToolChoice,
    Turn,
    text_and_media,
)
from proxy.runtime.settings import ReasoningFormat

# These mean nothing to `/completion`.
_CHAT_FIELDS = ("metadata", "user", "store", "service_tier", "modalities", "prediction", "continue_final_message")
# Not passed on as they are: the gateway acts on them, or they would change the text that the parser relies on.
_WITHHELD = frozenset(Body.__struct_fields__) | {
    *_CHAT_FIELDS,
    *("prompt", "echo", "post_sampling_probs", "preserved_tokens", "chat_format", "generation_prompt"),
    *("reasoning_in_content", "parse_tool_calls", "thinking_forced_open", "chat_parser"),
}
_NO_DEFAULTS = (
    *("messages", "model", "stream", "stream_options", "n", "logprobs", "top_logprobs", "n_probs", "reasoning_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format", "json_schema"),
)

PART_TYPES: dict[str, Literal["text", "reasoning", "media"]] = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal"), "text"),
    **dict.fromkeys(("thinking", "reasoning"), "reasoning"),
    **dict.fromkeys(("image_url", "input_audio", "audio_url", "video_url", "input_video", "file"), "media"),
}
"""What each type of content part holds: OpenAI's types, and those that other servers have added."""


class SpeechRequestError(RequestError):
    """The request asks for sound, in which there is nothing for the gateway to check."""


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


def read_request(body: bytes) -> ChatRequest:
    """Parse a Chat Completions body, or raise a `RequestError` that names the faulty field."""
    return _read(decoded(body))


def read_defaults(fields: Json) -> Turn:
    """Return an operator's default fields as a turn without messages of its own.

    Raises `RequestError` if a field is invalid or cannot have a default.
    """
    if name := next(filter(fields.__contains__, _NO_DEFAULTS), None):
        raise invalid(name, "Only sampling, thinking, stop and the token limit can have defaults")
    given = {name: value for name, value in fields.items() if value is not None}
    return _read(given | {"messages": [{"role": "user", "content": ""}]}).turn


def shared_fields(fields: Json, *more: str) -> Turn:
    """Return a turn from the fields that another API has in the same form: llama.cpp's own, and `more`."""
    names = {*Sampling.__struct_fields__, "chat_template_kwargs", *more}
    return read_defaults({name: value for name, value in fields.items() if name in names})


def _read(fields: Json) -> ChatRequest:
    request = convert(fields, Body)
    convert(fields, Sampling)
    if fields.get("audio"):
        raise SpeechRequestError("audio: Only text is generated", param="audio")

    variables = dict(request.chat_template_kwargs)
    for name in SWITCHES:
        if name in variables:  # to a template, the string "false" is true
            variables[name] = _switch(variables[name], f"chat_template_kwargs.{name}")
    variables = {name: value for name, value in variables.items() if value is not None}
    tools = _tools(request)
    choice = _tool_choice(request, tools)
    messages = enumerate(zip(request.messages, fields["messages"], strict=True))
    turn = Turn(
        messages=tuple(_message(message, given, index) for index, (message, given) in messages),
        tools=tools,
        hosted_tools=(Tool("web_search", path="web_search_options"),) if "web_search_options" in fields else (),
        tool_choice=choice,
        answer=_answer(request),
        thinking=_thinking(request, variables),
        template_variables=variables,
        max_tokens=_max_tokens(request),
        stop=tuple(filter(None, [request.stop] if isinstance(request.stop, str) else request.stop)),
        choices=request.n,
        top_logprobs=_top_logprobs(request),
        sampling=checked_fields({name: value for name, value in fields.items() if name not in _WITHHELD}),
        chat_fields={name: fields[name] for name in _CHAT_FIELDS if name in fields},
    )
    return ChatRequest(
        turn,
        request.model,
        request.stream,
        include_usage=bool(request.stream_options and request.stream_options.include_usage),
        reasoning_format="inline" if request.reasoning_format == "none" else None,  # llama.cpp's word for unparsed
        has_functions=bool(request.functions and not request.tools),
        custom_tools=frozenset(tool.custom.name for tool in request.tools if tool.type == "custom" and tool.custom),
    )


def _message(message: ChatMessage, given: Json, index: int) -> Message:
    path = f"messages[{index}]"
    role: Role = "system" if message.role == "developer" else "tool" if message.role == "function" else message.role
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
    if (kind := PART_TYPES.get(part.type)) is None:
        return unknown_part(part.type, f"{path}.type")
    if kind == "reasoning":
        return None
    if kind == "media":
        if (held := given.get(part.type)) == {} and part.type == "file":  # the spec requires none of its fields
            return unreadable(f"{path}.file", "It has no data")
        if not held:
            raise invalid(f"{path}.{part.type}", "Required, but missing")
        return Media(0, given, f"{path}.type")
    if (text := part.refusal if part.type == "refusal" else part.text) is None:
        raise invalid(f"{path}.text", "Required, but missing")
    return text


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
    if not (named := tool.function or tool.custom):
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


def _max_tokens(request: Body) -> int | None:
    for name in ("max_completion_tokens", "max_tokens", "n_predict"):
        limit: int | None = getattr(request, name)
        if limit == 0:
            raise invalid(name, "Expected `int` >= 1")
        if limit is not None:
            return None if limit < 0 else limit
    return None


def _top_logprobs(request: Body) -> int | None:
    if request.top_logprobs and not request.logprobs:
        raise invalid("top_logprobs", "Needs logprobs to be true")
    return (request.top_logprobs or 0) if request.logprobs else request.n_probs or None


def _thinking(request: Body, variables: Json) -> Thinking:
    """Return the thinking options. Where several fields set one, the field nearest to the template wins."""
    effort = request.reasoning_effort or request.reasoning.effort
    enabled = _first(
        *(variables.get(name) for name in SWITCHES),
        _switch(request.metadata.get("enable_thinking"), "metadata.enable_thinking"),
        effort != "none" if effort else request.reasoning.enabled,
    )
    budgets = request.reasoning_budget_tokens, request.thinking_budget_tokens, request.reasoning_budget
    return Thinking(enabled, effort, _first(*budgets, request.reasoning.max_tokens))


def _switch(value: Any, path: str) -> bool | None:
    if value is None:
        return None
    try:
        return msgspec.convert(value, bool, strict=False)
    except msgspec.ValidationError:
        raise invalid(path, "Expected true or false") from None


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
