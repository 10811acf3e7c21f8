"""A template, tools and messages, as Transformers takes them, in the terms of the gateway's parser."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from proxy.core.turn import Call, Json, Message, Role, Tool, Turn
from proxy.parse.dialects import Dialect, shipped
from proxy.prompt import ChatTemplate, Prompter, TemplateError, inference


class _Function(msgspec.Struct):
    name: str
    parameters: Json | None = None
    arguments: Json | str = ""


class _Part(msgspec.Struct):
    text: str = ""


class _Said(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None
    tool_calls: list[Json] | None = None


_ROLES: dict[str, Role] = {"user": "user", "tool": "tool", "ipython": "tool", "assistant": "assistant"}


def turn_of(messages: Iterable[Mapping[str, Any]], tools: Iterable[Mapping[str, Any]]) -> Turn:
    """Return the messages and the tools as a turn. Raises ValueError, which names the faulty field."""
    functions = (_function_in(tool) for tool in msgspec.convert(list(tools), list[Json]))
    declared = tuple(Tool(each.name, parameters=each.parameters or {}) for each in functions)
    return Turn(tuple(map(_message, msgspec.convert(list(messages), list[_Said]))), declared)


def dialect_of(name: str, template: str, eos_token: str, turn: Turn) -> Dialect:
    """Return the dialect that is named, or else the one that reads a template. Raises ValueError."""
    if name in shipped():
        return shipped()[name]
    if name:
        raise ValueError(f"dialect: {name!r} is none of {', '.join(shipped())}")
    if not template:
        raise ValueError("give the model's chat template, or the name of its dialect")
    try:
        return _prompter(template, eos_token).dialect_for(turn)
    except (TemplateError, inference.InferenceError) as error:
        raise ValueError(f"template: no dialect reads it, so name one instead: {error}") from None


@lru_cache(maxsize=16)
def _prompter(source: str, eos_token: str) -> Prompter:
    template = ChatTemplate(source, eos=eos_token)
    prompter = Prompter(template)
    if prompter.needs_inference:
        file = inference.infer(template)
        return Prompter(template, dialect=inference.loaded(file), inferred_file=file)
    if prompter.doubt:
        raise TemplateError(prompter.doubt)
    return prompter


def _function_in(fields: Json) -> _Function:
    return msgspec.convert(fields.get("function", fields), _Function)


def _message(said: _Said) -> Message:
    parts = said.content if isinstance(said.content, list) else [_Part(said.content or "")]
    calls = tuple(_call(_function_in(call)) for call in said.tool_calls or ())
    return Message(_ROLES.get(said.role, "system"), "\n".join(part.text for part in parts), calls=calls)


def _call(called: _Function) -> Call:
    arguments = called.arguments
    return Call("", called.name, arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode())
