"""Making a model call a tool where its backend ignores `tool_choice`.

No chat route takes both tools and a grammar. So the tools are described in words, and the grammar asks for calls in a
syntax of ordinary characters, which no tokenizer hides and no backend's parser claims. Where no grammar can be
used, the call is asked for as an answer in JSON, under a schema.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec

from proxy.backends.chat.delta import Delta, Fragment
from proxy.core.turn import AnswerSchema, Json, Message, Tool, ToolChoice, Turn
from proxy.parse.dialects import Dialect
from proxy.parse.dialects.blocks import Calls, Members, Section
from proxy.parse.dialects.markup import Pattern
from proxy.parse.json_text import encode
from proxy.pipeline.attempts.steering import with_last_words
from proxy.prompt.spelling import describe_tools, for_template

_SYNTAX = Calls(
    section=Section(open=Pattern("<calls>["), separator=Pattern(", "), close=Pattern("]")),
    members=Members(name=("name",), arguments=("arguments",)),
)


class _NamedCall(msgspec.Struct):
    name: str
    arguments: msgspec.Raw


@lru_cache(maxsize=16)
def with_forced_syntax(dialect: Dialect) -> Dialect:
    """Return the dialect with the syntax of forced calls in place of its own."""
    return msgspec.structs.replace(dialect, calls=_SYNTAX, siblings=(), variants=())


def with_tools_in_words(turn: Turn) -> Turn:
    """Return the turn with its tools described in the system text, and none declared."""
    tools = list(map(for_template, turn.offered_tools))
    messages = (Message("system", describe_tools(tools, _SYNTAX)), *turn.messages)
    return replace(turn, messages=messages, tools=(), tool_choice=ToolChoice())


def with_call_as_answer(turn: Turn) -> Turn:
    """Return the turn with no tools, asking in words and by a schema for one call as its answer."""
    tools = turn.offered_tools
    listing = "\n".join(encode(for_template(tool)["function"]) for tool in tools)
    if len(tools) == 1:
        words, schema = f"Call this tool:\n{listing}\nAnswer with its arguments alone, as JSON.", tools[0].parameters
    else:
        form = '{"name": ..., "arguments": {...}}'
        words, schema = f"Call one of these tools:\n{listing}\nAnswer with JSON of the form {form}.", _one_of(tools)
    answer = AnswerSchema({"type": "object"} | schema, False, "tools")
    return replace(with_last_words(turn, words), tools=(), tool_choice=ToolChoice(), answer=answer)


def as_call(whole: Delta, tools: Sequence[Tool]) -> Delta:
    """Return the answer to `with_call_as_answer` with its content as a call, or unchanged if it is none."""
    name, arguments = tools[0].name, whole.content.strip()
    if len(tools) > 1:
        try:
            named = msgspec.json.decode(arguments, type=_NamedCall)
        except (ValueError, RecursionError):
            return whole
        name, arguments = named.name, bytes(named.arguments).decode()
    if not arguments.startswith("{"):
        return whole
    finish = "tool_calls" if whole.finish == "stop" else whole.finish
    return msgspec.structs.replace(whole, content="", calls=[Fragment(0, "forced", name, arguments)], finish=finish)


def _one_of(tools: Sequence[Tool]) -> Json:
    """Return the schema of a call to any of the tools. Their own schemas become definitions, references and all."""
    definitions, calls = {}, []
    for number, tool in enumerate(tools):
        place = f"#/$defs/tool{number}"
        moved = msgspec.json.encode(tool.parameters).replace(b'"$ref":"#', f'"$ref":"{place}'.encode())
        definitions[f"tool{number}"] = {"type": "object"} | msgspec.json.decode(moved)
        members = {"name": {"const": tool.name}, "arguments": {"$ref": place}}
        calls.append({"properties": members, "required": list(members), "additionalProperties": False})
    return {"anyOf": calls, "$defs": definitions}
