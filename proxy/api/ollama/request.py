"""A request to `/api/chat` or `/api/generate`, turned into a Turn."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, cycle
from typing import Any, get_args

from proxy.api.bodies import NO_PARAMETERS, convert, invalid, unique_tools
from proxy.api.ollama.body import ChatBody, GenerateBody, OllamaBody, OllamaCall, OllamaMessage, OllamaTool
from proxy.api.ollama.context import texts_in
from proxy.api.options import read_sampling
from proxy.api.stored.state import rename
from proxy.core.errors import RequestError
from proxy.core.turn import AnswerSchema, Call, Json, Media, Message, Role, Thinking, Tool, Turn

ROLES: dict[str, Role] = {"developer": "system", **{role: role for role in get_args(Role)}}
_SPEAKERS: tuple[Role, ...] = ("user", "assistant")


@dataclass(frozen=True, slots=True)
class OllamaRequest:
    """A request of Ollama's API: its turn, and what the reply needs to know of it."""

    turn: Turn
    model: str
    stream: bool
    is_chat: bool
    said: Sequence[str] = ()
    """The prompts and answers that the reply's `context` is to hold before its own answer, if it is to have one."""
    began: int = field(default_factory=time.monotonic_ns)


def read_chat(fields: Json) -> OllamaRequest:
    """Parse the fields of a request to `/api/chat`, or raise a `RequestError` that names the faulty one."""
    request = convert(fields, ChatBody)
    tools = unique_tools(_tool(tool, index) for index, tool in enumerate(request.tools))
    turn = replace(_shared(request, fields), messages=tuple(_history(request.messages)), tools=tools)
    return OllamaRequest(turn, request.model, request.stream, is_chat=True)


def read_generate(fields: Json) -> OllamaRequest:
    """Do the same for `/api/generate`."""
    request = convert(fields, GenerateBody)
    for name in ("suffix", "template"):
        if getattr(request, name):
            raise invalid(name, "Only Ollama itself takes this. Write the whole prompt, and set raw.")
    earlier = texts_in(request.context)
    if earlier is None:
        raise invalid("context", "Expected that of an earlier answer of the gateway")
    if request.raw and (request.system or earlier or request.images):
        raise invalid("raw", "A raw prompt cannot have system, context or images")
    messages = [Message("system", request.system)] if request.system else []
    messages += map(Message, cycle(_SPEAKERS), earlier)
    messages.append(Message("user", request.prompt, media=_images(request.images, "images")))
    turn = replace(_shared(request, fields), messages=tuple(messages), is_verbatim=request.raw)
    said = () if request.raw else (*earlier, request.prompt)
    return OllamaRequest(turn, request.model, request.stream, is_chat=False, said=said)


def _shared(request: OllamaBody, fields: Json) -> Turn:
    options = {name: _as_integer(value) for name, value in request.options.items() if value is not None}
    limit = convert(options.get("num_predict", -1), int, "options.num_predict")
    try:
        turn = read_sampling(options, "stop")
    except RequestError as error:
        rename(error, error.param or "", f"options.{error.param}")
        raise
    own = {"shift": True} | {name: fields[name] for name in ("keep_alive", "shift") if name in fields}
    own["options"] = {name: value for name, value in options.items() if name != "stop"}
    return replace(
        turn,
        max_tokens=limit if limit > 0 else None,
        thinking=_thinking(request.think),
        answer=_answer(request.format),
        may_truncate=request.truncate,
        top_logprobs=request.top_logprobs if request.logprobs else None,
        for_ollama=own,
    )


def _as_integer(value: Any) -> Any:
    """Return 40 for 40.0, since every number is a float to Ollama, and some of its clients write them so."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _thinking(think: bool | str | None) -> Thinking:
    return Thinking(think != "none", think) if isinstance(think, str) else Thinking(think)


def _answer(asked: str | Json) -> AnswerSchema | None:
    if asked == "":
        return None
    return AnswerSchema(asked if isinstance(asked, dict) else {"type": "object"}, False, "format")


def _tool(tool: OllamaTool, index: int) -> Tool:
    function, path = tool.function, f"tools[{index}].function.parameters"
    return Tool(function.name, function.description or "", function.parameters or NO_PARAMETERS, path=path)


def _history(messages: list[OllamaMessage]) -> Iterator[Message]:
    """Yield the messages, with an id for each call and each result. Most clients send none."""
    numbers = count()
    unanswered: list[Call] = []
    for index, message in enumerate(messages):
        role, path = ROLES.get(message.role.lower()), f"messages[{index}]"
        if not role:
            raise invalid(f"{path}.role", f"Expected one of {', '.join(ROLES)}")
        calls = tuple(_call(call, next(numbers)) for call in message.tool_calls or () if role == "assistant")
        unanswered = list(calls) or unanswered
        call_id = _answered(message, unanswered) if role == "tool" else ""
        media = _images(message.images or (), f"{path}.images")
        yield Message(role, message.content or "", message.thinking or "", calls, call_id, media=media)


def _call(call: OllamaCall, number: int) -> Call:
    given = call.function.arguments or {}
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return Call(call.id or f"call{number:05}", call.function.name or "", arguments)


def _answered(result: OllamaMessage, unanswered: list[Call]) -> str:
    """Take out the call that a result answers, by its id, its tool or its place, and return that call's id."""
    by_id = [call for call in unanswered if call.id == result.tool_call_id]
    by_name = [call for call in unanswered if call.name == (result.tool_name or result.name)]
    candidates = by_id or by_name or unanswered
    if not candidates:
        return result.tool_call_id or ""
    return unanswered.pop(unanswered.index(candidates[0])).id


def _images(images: Sequence[str], path: str) -> tuple[Media, ...]:
    """Return images that are given in bare base64. Servers tell their types from their data."""
    return tuple(Media("image", f"{path}[{at}]", f"data:image/png;base64,{data}") for at, data in enumerate(images))
