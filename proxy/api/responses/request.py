"""A request of the Responses API, turned into a Turn. Unknown fields are ignored at every level."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from proxy.api.agents import AGENT_FIELD
from proxy.api.bodies import checked_tool_choice, convert, invalid
from proxy.api.options import read_sampling
from proxy.api.responses.echo import echoed_fields
from proxy.api.responses.items import TRIGGER, InputItems
from proxy.api.responses.summary import asking_for_summary
from proxy.api.responses.tools import DeclaredTool, Toolbox, ToolReference
from proxy.core.turn import AnswerSchema, Json, Message, ToolChoice, Turn

_Mode = Literal["none", "auto", "required"]


class _Choice(ToolReference):
    mode: _Mode = "auto"
    tools: list[ToolReference] = []


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    description: str | None = None
    schema: Json | bool | None = None
    strict: bool | None = None


class _Text(Struct):
    format: _Format | None = None


class _CacheOptions(Struct):
    prewarm: bool | None = None


class _Body(Struct):
    input: str | list[Json] = []
    model: str = ""
    instructions: str = ""
    stream: bool = False
    tools: list[Json] = []
    tool_choice: _Mode | _Choice = "auto"
    parallel_tool_calls: bool = True
    text: _Text = msgspec.field(default_factory=_Text)
    max_output_tokens: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=100)] = 0
    include: list[str] = []
    generate: bool = True
    prompt_cache_options: _CacheOptions = msgspec.field(default_factory=_CacheOptions)


@dataclass(frozen=True, slots=True)
class ResponsesRequest:
    """A Responses request: its turn, and what the reply needs to know of it."""

    turn: Turn
    model: str
    stream: bool
    echoed: Json
    """The fields of the response that repeat the request."""
    declared: dict[str, DeclaredTool]
    """The tools, by the names that the model knows them by."""
    encodes_reasoning: bool
    summarizes_reasoning: bool
    """Whether the client asks for a summary of the reasoning, which is all that some clients show."""
    compacts: bool
    """Whether the answer is a summary of the conversation, for a `compaction` item."""
    prewarms: bool
    """Whether the client wants no output, and only has the backend read the prompt into its cache."""


def read_request(fields: Json) -> ResponsesRequest:
    """Parse the fields of a Responses request, or raise a `RequestError` that names the faulty one."""
    request = convert(fields, _Body)
    given = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
    toolbox = Toolbox(request.tools)
    items = InputItems(given, toolbox)
    messages = [Message("system", request.instructions)] if request.instructions else []
    messages = messages + items.messages
    if not messages:
        raise invalid("input", "Required, but missing")
    choice = _tool_choice(request, toolbox)
    declared = toolbox.offered()
    tools = tuple(tool.function for tool in declared.values())
    text, text_path = items.text or (fields.get("text", {}), "text")
    prewarms = request.prompt_cache_options.prewarm or not request.generate
    updated = {"reasoning_effort": items.effort} if items.effort else {}
    turn = replace(
        read_sampling(fields | updated, "reasoning", "metadata", "user", *updated),
        messages=tuple(messages),
        tools=tools,
        tool_choice=checked_tool_choice(choice, tools),
        hosted_tools=toolbox.hosted(),
        answer=_answer(convert(text, _Text, text_path).format or _Format(), f"{text_path}.format"),
        max_tokens=1 if prewarms else request.max_output_tokens,
        compacts_by_usage=fields.get(AGENT_FIELD) == "codex",
        may_truncate=fields.get("truncation") == "auto",
        top_logprobs=request.top_logprobs if "message.output_text.logprobs" in request.include else None,
    )
    reasoning = fields.get("reasoning", {})
    compacts = bool(given) and given[-1].get("type") == TRIGGER
    return ResponsesRequest(
        asking_for_summary(turn) if compacts else turn,
        request.model,
        request.stream,
        echoed_fields(fields),
        declared,
        encodes_reasoning="reasoning.encrypted_content" in request.include,
        summarizes_reasoning=(reasoning.get("summary") or reasoning.get("generate_summary") or "none") != "none",
        compacts=compacts and not prewarms,
        prewarms=prewarms,
    )


def _tool_choice(request: _Body, toolbox: Toolbox) -> ToolChoice:
    asked, parallel = request.tool_choice, request.parallel_tool_calls
    if isinstance(asked, str):
        return ToolChoice(asked == "required", frozenset() if asked == "none" else None, parallel)
    if asked.type == "allowed_tools":
        names = toolbox.chosen([] if asked.mode == "none" else asked.tools)
        return ToolChoice(asked.mode == "required", names, parallel)
    names = toolbox.chosen([asked])
    if not names:
        raise invalid("tool_choice.type", "Expected a tool that is declared, and that the client runs")
    return ToolChoice(True, names, parallel=False)


def _answer(asked: _Format, path: str) -> AnswerSchema | None:
    if asked.type == "json_object":
        return AnswerSchema({"type": "object"}, False, path)
    if asked.type == "text":
        return None
    path += ".schema"
    if asked.schema is None:
        raise invalid(path, "Required, but missing")
    return AnswerSchema(asked.schema, bool(asked.strict), path, asked.name or "answer", asked.description or "")
