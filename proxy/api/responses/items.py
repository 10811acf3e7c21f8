"""The input items of the Responses API, turned into messages."""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct

from proxy.api.bodies import convert, invalid
from proxy.core.turn import Call, Json, Media, Message, text_and_media

FREE_TEXT = "input"
"""The name of the one argument of a custom tool. Models know only tools that take an object."""

_ENCODED_PREFIX = "truestream:"


class _Part(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    filename: str | None = None
    input_audio: Json | None = None


class _MessageItem(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]


class _ReasoningItem(Struct):
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None


class _CallItem(Struct):
    name: str
    call_id: str = ""
    namespace: str | None = None
    arguments: str | Json | None = None
    input: str | None = None


class _OutputItem(Struct):
    output: str | list[_Part]
    call_id: str = ""


def flat_name(namespace: str | None, name: str) -> str:
    """Return the name by which the model knows a tool, which includes its namespace."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def encode_reasoning(reasoning: str) -> str:
    """Encode reasoning for `encrypted_content`, which is all that some clients send back. It is not secret."""
    return _ENCODED_PREFIX + base64.b64encode(reasoning.encode()).decode()


def messages_in(items: Iterable[Json]) -> list[Message]:
    """Turn input items into messages, or raise a `RequestError` that names the faulty item.

    The items of one answer become one message. Those of hosted tools are left out, as the tools are.
    """
    messages: list[Message] = []
    for index, item in enumerate(items):
        if not (message := _message(item, f"input[{index}]")):
            continue
        if messages and (last := messages[-1]).role == message.role == "assistant" and not message.media:
            messages[-1] = replace(
                last,
                content="\n".join(filter(None, (last.content, message.content))),
                reasoning="\n".join(filter(None, (last.reasoning, message.reasoning))),
                calls=last.calls + message.calls,
            )
        else:
            messages.append(message)
    return messages


def _message(item: Json, path: str) -> Message | None:
    kind: Any = item.get("type") or "message"
    if kind == "message":
        given = convert(item, _MessageItem, path)
        text, media = text_and_media(_parts(given.content, f"{path}.content"))
        return Message("system" if given.role == "developer" else given.role, text, media=media)
    if kind == "reasoning":
        reasoning = _reasoning(convert(item, _ReasoningItem, path))
        return Message("assistant", reasoning=reasoning) if reasoning else None
    if kind in ("function_call", "custom_tool_call"):
        called = convert(item, _CallItem, path)
        arguments = {FREE_TEXT: called.input or ""} if kind == "custom_tool_call" else called.arguments or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return Message("assistant", calls=(Call(called.call_id, flat_name(called.namespace, called.name), text),))
    if kind in ("function_call_output", "custom_tool_call_output"):
        result = convert(item, _OutputItem, path)
        text, media = text_and_media(_parts(result.output, f"{path}.output"))
        return Message("tool", text, call_id=result.call_id, media=media)
    if isinstance(kind, str) and (kind.endswith(("_call", "_output")) or kind.startswith("mcp_")):
        return None
    raise invalid(f"{path}.type", "Expected a message, reasoning, a call or a call's output")


def _reasoning(thought: _ReasoningItem) -> str:
    if not thought.content and (thought.encrypted_content or "").startswith(_ENCODED_PREFIX):
        with suppress(ValueError):
            return base64.b64decode((thought.encrypted_content or "").removeprefix(_ENCODED_PREFIX)).decode()
    return "\n".join(part.text or "" for part in thought.content or thought.summary or ())


def _parts(content: str | list[_Part], path: str) -> Iterator[str | Media]:
    for index, part in enumerate([_Part("text", content)] if isinstance(content, str) else content):
        place = f"{path}[{index}]"
        if part.type in ("text", "input_text", "output_text", "refusal"):
            if (text := part.refusal if part.type == "refusal" else part.text) is None:
                raise invalid(f"{place}.text", "Required, but missing")
            yield text
        else:
            kind, data = _media(part, place)
            yield Media(0, {"type": kind, kind: data}, f"{place}.type")


def _media(part: _Part, path: str) -> tuple[str, Json]:
    if part.type == "input_image" and part.image_url:
        return "image_url", {"url": part.image_url} | (
            {"detail": part.detail} if part.detail in ("low", "high") else {}
        )
    if part.type == "input_file" and part.file_data:
        return "file", {"file_data": part.file_data, "filename": part.filename or "file"}
    if part.type == "input_audio" and part.input_audio:
        return "input_audio", part.input_audio
    raise invalid(path, "Expected text, or an image, a file or audio with its data, since the gateway stores no files")
