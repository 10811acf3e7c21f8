"""A Chat Completions request, turned into a Turn."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from proxy.api.chat_body import AllowedTools, Body, ChatMessage, NamedTool, Part, ToolCall
from proxy.config import ReasoningFormat
from proxy.errors import RequestError
from proxy.reading import explain
from proxy.sampling import Sampling
from proxy.turn import AnswerSchema, Call, Json, Message, Role, Thinking, Tool, ToolChoice, Turn

# Not passed on: these mean nothing to `/completion`, or would change the text that the parser relies on.
_WITHHELD = frozenset(Body.__struct_fields__) | {
    *("user", "store", "service_tier", "modalities", "prediction"),
    *("prompt", "echo", "post_sampling_probs", "preserved_tokens", "chat_format", "generation_prompt"),
    *("continue_final_message", "reasoning_in_content", "parse_tool_calls", "thinking_forced_open"),
}
_UNSUPPORTED = {"functions": "use tools", "function_call": "use tool_choice", "audio": "only text is generated"}
_SWITCH_NAMES = ("enable_thinking", "thinking")


@dataclass(frozen=True, slots=True)
class ChatRequest:
    turn: Turn
    model: str
    stream: bool
    include_usage: bool
    reasoning_format: ReasoningFormat | None


def read_request(body: bytes) -> ChatRequest:
    try:
        fields = {name: value for name, value in msgspec.json.decode(body, type=Json).items() if value is not None}
        request = msgspec.convert(fields, Body)
        msgspec.convert(fields, Sampling)
    except msgspec.ValidationError as error:
        raise _invalid(*explain(error)) from None
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the body cannot be read as JSON: {error}") from None
    for name, advice in _UNSUPPORTED.items():
        if fields.get(name):
            raise _invalid(name, f"Not supported; {advice}")

    variables = dict(request.chat_template_kwargs)
    for name in _SWITCH_NAMES:
        if name in variables:  # to a template, the string "false" is true
            variables[name] = _switch(variables[name], f"chat_template_kwargs.{name}")
    variables = {name: value for name, value in variables.items() if value is not None}
    tools = _tools(request)
    choice = _tool_choice(request, tools)
    turn = Turn(
        messages=tuple(_message(message, f"messages[{index}]") for index, message in enumerate(request.messages)),
        tools=tools,
        tool_choice=choice,
        answer=None if choice.required else _answer(request),  # a forced call leaves no room for an answer
        thinking=_thinking(request, variables),
        template_variables=variables,
        max_tokens=_max_tokens(request),
        stop=tuple(filter(None, [request.stop] if isinstance(request.stop, str) else request.stop)),
        choices=request.n,
        top_logprobs=_top_logprobs(request),
        sampling={name: value for name, value in fields.items() if name not in _WITHHELD},
    )
    return ChatRequest(
        turn,
        request.model,
        request.stream,
        include_usage=bool(request.stream_options and request.stream_options.include_usage),
        reasoning_format="inline" if request.reasoning_format == "none" else None,  # llama.cpp's word for unparsed
    )


def _invalid(path: str, reason: str) -> RequestError:
    return RequestError(f"{path or 'the body'}: {reason}", param=path or None)


def _message(message: ChatMessage, path: str) -> Message:
    role: Role = "system" if message.role == "developer" else message.role
    if role != "assistant" and message.tool_calls:
        raise _invalid(f"{path}.tool_calls", "Only the assistant makes calls")
    if role == "user" and message.content is msgspec.UNSET:
        raise _invalid(f"{path}.content", "Required, but missing")
    reasoning = message.reasoning_content or message.reasoning or ""
    content = message.content or ""
    if isinstance(content, list):
        thoughts = [part.thinking or part.text or "" for part in content if part.type in ("thinking", "reasoning")]
        reasoning = reasoning or "\n".join(thoughts)
        texts = (_text_of(part, f"{path}.content[{index}]") for index, part in enumerate(content))
        content = "\n".join(text for text in texts if text is not None)
    calls = tuple(Call(call.id or "", call.function.name, _arguments(call)) for call in message.tool_calls or ())
    return Message(role, content, reasoning, calls, message.tool_call_id or "", message.name or "")


def _text_of(part: Part, path: str) -> str | None:
    if part.type in ("thinking", "reasoning"):
        return None
    if part.type not in ("text", "input_text", "output_text", "refusal"):
        raise _invalid(f"{path}.type", f"Only text is supported, not {part.type}")
    if (text := part.refusal if part.type == "refusal" else part.text) is None:
        raise _invalid(f"{path}.text", "Required, but missing")
    return text


def _arguments(call: ToolCall) -> str:
    arguments = call.function.arguments
    return json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments or ""


def _tools(request: Body) -> tuple[Tool, ...]:
    tools: dict[str, Tool] = {}
    for index, function in enumerate(tool.function for tool in request.tools):
        if function.name in tools:
            raise _invalid(f"tools[{index}].function.name", f"{function.name} is declared twice")
        parameters = function.parameters or {"type": "object", "properties": {}}
        path = f"tools[{index}].function.parameters"
        tools[function.name] = Tool(function.name, function.description or "", parameters, bool(function.strict), path)
    return tuple(tools.values())


def _tool_choice(request: Body, tools: tuple[Tool, ...]) -> ToolChoice:
    match request.tool_choice:
        case NamedTool(function):  # exactly one call
            choice = ToolChoice(True, frozenset([function.name]), parallel=False)
        case AllowedTools(allowed):
            names = frozenset(tool.function.name for tool in allowed.tools)
            choice = ToolChoice(allowed.mode == "required", names, request.parallel_tool_calls)
        case mode:
            choice = ToolChoice(
                mode == "required", frozenset() if mode == "none" else None, request.parallel_tool_calls
            )
    if unknown := sorted((choice.names or set()) - {tool.name for tool in tools}):
        raise _invalid("tool_choice", f"{unknown[0]} is not among the tools")
    if choice.required and not (tools and choice.names != frozenset()):
        raise _invalid("tool_choice", "A call is required, but there is no tool to call")
    return choice


def _answer(request: Body) -> AnswerSchema | None:
    asked = request.response_format
    if asked.type == "text":
        return None if request.json_schema is None else AnswerSchema(request.json_schema, False, "json_schema")
    if asked.json_schema and asked.json_schema.schema is not None:
        path = "response_format.json_schema.schema"
        return AnswerSchema(asked.json_schema.schema, bool(asked.json_schema.strict), path)
    if asked.schema is not None:
        return AnswerSchema(asked.schema, False, "response_format.schema")
    if asked.type == "json_schema":
        raise _invalid("response_format.json_schema.schema", "Required, but missing")
    return AnswerSchema({"type": "object"}, False, "response_format")


def _max_tokens(request: Body) -> int | None:
    for name in ("max_completion_tokens", "max_tokens", "n_predict"):
        limit: int | None = getattr(request, name)
        if limit == 0:
            raise _invalid(name, "Expected `int` >= 1")
        if limit is not None:
            return None if limit < 0 else limit
    return None


def _top_logprobs(request: Body) -> int | None:
    if request.top_logprobs and not request.logprobs:
        raise _invalid("top_logprobs", "Needs logprobs to be true")
    return (request.top_logprobs or 0) if request.logprobs else request.n_probs or None


def _thinking(request: Body, variables: Json) -> Thinking:
    """Where several fields speak, the one nearest to the template wins."""
    effort = request.reasoning_effort or request.reasoning.effort
    enabled = _first(
        *(variables.get(name) for name in _SWITCH_NAMES),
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
        raise _invalid(path, "Expected true or false") from None


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
