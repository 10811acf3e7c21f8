"""What chat routes send, in every spelling, as deltas of one shape. A whole reply is one delta."""

import json
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from proxy.backends.chat.delta import Delta, Field, Fragment
from proxy.backends.chat.halves import SplitCharacters
from proxy.core.errors import BackendError, GatewayError
from proxy.core.events import Usage
from proxy.core.reading import without_lone_surrogates
from proxy.core.turn import Json
from proxy.transport.failures import ended_early, error_from, error_in_body
from proxy.transport.feed import decode_whole
from proxy.transport.server import LONGEST_BODY, too_long
from proxy.transport.sse import EventDecoder

__all__ = ["Delta", "DeltaDecoder", "Field", "Fragment", "deltas_of"]


class _Wire(Struct, gc=False):
    """Several are made for each token, and none is ever part of a cycle."""


class _Function(_Wire):
    name: str | None = None
    arguments: Raw = Raw()


class _Call(_Wire):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None


class _Part(_Wire):
    type: str = "text"
    text: str | None = None
    thinking: Any = None


class _Message(_Wire):
    role: str | None = None
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None


class _Logprobs(_Wire):
    content: list[Json] | None = None


class _Choice(_Wire):
    delta: _Message | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Details(_Wire):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(_Wire):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Chunk(_Wire):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: Json | None = None
    prompt_progress: Json | None = None
    error: Any = None
    object: Any = None
    type: Any = None
    name: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode
_decode_text = msgspec.json.Decoder(str | None).decode
_NO_CHOICE, _NO_MESSAGE, _NO_FUNCTION, _NO_DETAILS = _Choice(), _Message(), _Function(), _Details()


class DeltaDecoder:
    """A `Decoder` of Chat Completions, up to the proper end. It takes a whole reply too, whatever its content type."""

    def __init__(self) -> None:
        self.is_over = False
        self.is_complete = False
        self.failure: GatewayError | None = None
        self._events: EventDecoder | None = None  # once the body is seen to be a stream
        self._body = bytearray()
        self._halves = SplitCharacters()

    def feed(self, data: bytes, is_last: bool = False) -> list[Delta]:
        deltas: list[Delta] = []
        try:
            if not self._events:
                if self._gathers(data):
                    self.is_complete = is_last and bool(self._body)
                    return [_whole(bytes(self._body))] if self.is_complete else []
                self._events, data = EventDecoder(), bytes(self._body)
                self._body.clear()
            for event, is_error in self._events.finish() if is_last else self._events.feed(data):
                if is_error:
                    raise error_in_body(event)
                try:
                    delta = None if self._halves.held else _delta(_decode(event), event)
                except (ValueError, RecursionError):
                    delta = None
                if delta:
                    deltas.append(delta)
                    if delta.finish:
                        self.is_complete = True
                    continue
                self._read_unusual(event, deltas)
                if self.is_over:
                    break
        except GatewayError as error:
            self.is_over, self.failure = True, error
        if (self.is_over or is_last) and self._halves.held:
            deltas.append(self._halves.mend(Delta(), is_last=True))
        return deltas

    def finish(self) -> list[Delta]:
        deltas = self.feed(b"", is_last=True)
        if not (self.is_over or self.is_complete):
            self.failure = ended_early()
        self.is_over = True
        return deltas

    def _read_unusual(self, event: bytes, deltas: list[Delta]) -> None:
        """Add the deltas of an event that is not simply one chunk of whole characters."""
        for document in _documents(event):
            if document == b"[DONE]":
                self.is_over = True
                return
            delta = _read(document, keeps_halves=True)
            deltas.append(self._halves.mend(delta, is_last=bool(delta.finish)))
            self.is_complete = self.is_complete or bool(delta.finish)

    def _gathers(self, data: bytes) -> bool:
        """Keep `data`, and tell whether the body is a whole reply, or may yet be."""
        self._body += data if self._body else data.lstrip()
        if len(self._body) > LONGEST_BODY:
            raise too_long()
        return not self._body or self._body.startswith((b"{", b"<"))


def deltas_of(body: bytes) -> tuple[list[Delta], GatewayError | None]:
    """Return the deltas of a body that has all arrived, and the failure that ends it, if one does."""
    return decode_whole(DeltaDecoder(), body)


def _documents(event: bytes) -> list[bytes]:
    """Return the JSON text of an event, or that of each of its lines if the server sends no blank ones."""
    event = event.strip()
    if b"\n" in event:
        try:
            msgspec.json.decode(_legible(event), type=Raw)
        except (ValueError, RecursionError):
            return [client.strip() for client in event.split(b"\n") if client.strip()]
    return [event] if event else []


def _whole(body: bytes) -> Delta:
    delta = _read(body, keeps_halves=False)
    if not delta.is_whole:
        raise BackendError("the backend's reply holds no answer")
    return delta


def _legible(document: bytes) -> bytes:
    """Return `document` with U+FFFD for each part of a character, since msgspec refuses those."""
    return without_lone_surrogates(document.decode(errors="replace").encode())


def _read(document: bytes, keeps_halves: bool) -> Delta:
    """Return a chunk's delta. With `keeps_halves`, parts of characters are surrogates, to be joined later."""
    try:
        legible = _legible(document)
        delta = _delta(_decode(legible), legible)
        if keeps_halves and legible != document:
            _restore_halves(delta, json.loads(document.decode(errors="surrogateescape")))
    except (ValueError, RecursionError) as error:
        raise BackendError(f"the backend sent something unreadable: {error}") from None
    return delta


def _restore_halves(delta: Delta, chunk: Json) -> None:
    """Give `delta` its texts as Python's own decoder has read them into `chunk`."""
    choice = chunk["choices"][0] if chunk.get("choices") else {}
    message = choice.get("delta") or {}
    functions = [call.get("function") or {} for call in message.pop("tool_calls", None) or ()]
    functions = functions or [message.get("function_call") or {}]
    message.pop("function_call", None)
    if message:
        texts = _delta(_Chunk([_Choice(msgspec.convert(message, _Message))]), b"")
        delta.reasoning, delta.content = texts.reasoning, texts.content
    calls = list(delta.calls)
    for at, function in enumerate(functions):
        if calls and isinstance(arguments := function.get("arguments"), str):
            calls[at] = replace(calls[at], arguments=arguments)
    delta.calls = calls


def _delta(chunk: _Chunk, document: bytes) -> Delta:
    if chunk.error:
        raise error_from(chunk.error)
    if chunk.object == "error" or chunk.type == "error":  # vLLM's flat form
        raise error_in_body(document)
    choice = chunk.choices[0] if chunk.choices else _NO_CHOICE
    if choice.finish_reason in ("error", "abort"):
        raise BackendError(f"the backend ended the answer with {choice.finish_reason}")
    message = choice.delta or choice.message or _NO_MESSAGE
    is_whole = message is choice.message

    reasoning = message.reasoning_content or (message.reasoning if type(message.reasoning) is str else "")
    content = message.content or message.refusal or ""
    if not isinstance(content, str):
        reasoning = reasoning or "".join(map(_thought_in, content))
        content = "".join(part.text or "" for part in content if part.type in ("text", "output_text"))
    calls = message.tool_calls or ([_Call(0, None, message.function_call)] if message.function_call else ())
    counts = chunk.usage
    return Delta(
        reasoning,
        content,
        _fragments(calls, is_whole) if calls else (),
        message.role is not None,
        choice.finish_reason or "",
        _usage(counts) if counts and (counts.prompt_tokens or counts.completion_tokens) else None,
        chunk.timings,
        chunk.prompt_progress,
        (choice.logprobs and choice.logprobs.content) or (),
        str(chunk.name) if chunk.type == "mcp_tool_result" else "",
        is_whole,
    )


def _thought_in(part: _Part) -> str:
    if isinstance(part.thinking, list):  # Mistral's
        return "".join(inner.text or "" for inner in msgspec.convert(part.thinking, list[_Part]))
    return str(part.thinking or part.text or "") if part.type in ("thinking", "reasoning") else ""


def _fragments(calls: list[_Call], is_whole: bool) -> list[Fragment]:
    fragments: list[Fragment] = []
    for call in calls:
        function = call.function or _NO_FUNCTION
        written = bytes(function.arguments)  # an object is kept as it was written, with its numbers and its order
        is_text = written[:1] in (b'"', b"n", b"")
        arguments = (_decode_text(written or b"null") or "") if is_text else written.decode()
        index = len(fragments) if is_whole else call.index
        fragments.append(Fragment(index, str(call.id or ""), function.name or "", arguments, not is_text))
    return fragments


def _usage(counts: _Usage) -> Usage:
    cached = (counts.prompt_tokens_details or _NO_DETAILS).cached_tokens
    reasoning = (counts.completion_tokens_details or _NO_DETAILS).reasoning_tokens
    return Usage(counts.prompt_tokens or 0, cached or 0, counts.completion_tokens or 0, reasoning or 0)
