"""What chat routes send, in every spelling, as deltas of one shape. A whole reply is one delta."""

import json
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from proxy.backends.failures import ended_early, error_from, error_in_body
from proxy.backends.server import LONGEST_BODY, too_long
from proxy.backends.sse import EventDecoder
from proxy.errors import BackendError, GatewayError
from proxy.events import Usage
from proxy.turn import Json

Field = Literal["reasoning", "content"]


class Fragment(Struct, frozen=True):
    """Some of a call."""

    index: int | None
    id: str
    name: str
    arguments: str
    was_object: bool = False

    @classmethod
    def of(cls, index: int, name: str, arguments: Any) -> "Fragment":
        return cls(index, f"text{index}", name, json.dumps(arguments, ensure_ascii=False))


class Delta(Struct):
    reasoning: str = ""
    content: str = ""
    calls: Sequence[Fragment] = ()
    has_role: bool = False
    finish: str = ""
    usage: Usage | None = None
    """None for counts of zero too, which is how LocalAI says that it has none."""
    timings: Json | None = None
    prompt_progress: Json | None = None
    logprobs: Sequence[Json] = ()
    tool_was_run: str = ""
    """The name of a tool that the backend has run itself, through MCP."""
    is_whole: bool = False

    @property
    def has_text(self) -> bool:
        return bool(self.reasoning or self.content)

    @property
    def size(self) -> int:
        size = len(self.reasoning) + len(self.content)
        for fragment in self.calls:
            size += len(fragment.arguments) + 1
        return size

    @classmethod
    def joined(cls, deltas: Sequence["Delta"]) -> "Delta":
        """A stream as the whole reply that it adds up to."""

        def last(name: str) -> Any:
            return next(filter(None, (getattr(delta, name) for delta in reversed(deltas))), None)

        return cls(
            "".join(delta.reasoning for delta in deltas),
            "".join(delta.content for delta in deltas),
            [fragment for delta in deltas for fragment in delta.calls],
            finish=last("finish") or "",
            usage=last("usage"),
            timings=last("timings"),
            logprobs=[token for delta in deltas if delta.content for token in delta.logprobs],
            is_whole=True,
        )


class _Function(Struct):
    name: str | None = None
    arguments: Raw = Raw()


class _Call(Struct):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None


class _Part(Struct):
    type: str = "text"
    text: str | None = None
    thinking: Any = None


class _Message(Struct):
    role: str | None = None
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    tool_calls: list[_Call] | None = None
    function_call: _Function | None = None


class _Logprobs(Struct):
    content: list[Json] | None = None


class _Choice(Struct):
    delta: _Message | None = None
    message: _Message | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Chunk(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: Json | None = None
    prompt_progress: Json | None = None
    error: Any = None
    object: Any = None
    type: Any = None
    name: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode
_NO_CHOICE, _NO_MESSAGE = _Choice(), _Message()


class DeltaDecoder:
    """Bytes in, deltas out, up to the proper end. A whole reply is taken too, whatever its content type says."""

    def __init__(self) -> None:
        self.is_over = False
        self.is_complete = False
        self.failure: GatewayError | None = None
        self._events: EventDecoder | None = None  # once the body is seen to be a stream
        self._body = bytearray()

    def feed(self, data: bytes) -> list[Delta]:
        return self._decoded(data, is_last=False)

    def finish(self) -> list[Delta]:
        deltas = self._decoded(b"", is_last=True)
        if not (self.is_over or self.is_complete):
            self.failure = ended_early()
        self.is_over = True
        return deltas

    def _decoded(self, data: bytes, is_last: bool) -> list[Delta]:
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
                for document in _documents(event):
                    if document == b"[DONE]":
                        self.is_over = True
                        return deltas
                    deltas.append(delta := _read(document))
                    self.is_complete = self.is_complete or bool(delta.finish)
        except GatewayError as error:
            self.is_over, self.failure = True, error
        return deltas

    def _gathers(self, data: bytes) -> bool:
        """Whether the body is a whole reply, or may yet be."""
        self._body += data if self._body else data.lstrip()
        if len(self._body) > LONGEST_BODY:
            raise too_long()
        return not self._body or self._body.startswith((b"{", b"<"))


def deltas_of(body: bytes) -> tuple[list[Delta], GatewayError | None]:
    """Of a body that has all arrived, with the failure that ends it, if one does."""
    decoder = DeltaDecoder()
    deltas = decoder.feed(body)
    return deltas + ([] if decoder.is_over else decoder.finish()), decoder.failure


def _documents(event: bytes) -> list[bytes]:
    """An event is one JSON text, on any number of lines. A server that sends no blank lines has one on each."""
    event = event.strip()
    if b"\n" in event:
        try:
            msgspec.json.decode(event, type=Raw)
        except (ValueError, RecursionError):
            return [line.strip() for line in event.split(b"\n") if line.strip()]
    return [event] if event else []


def _whole(body: bytes) -> Delta:
    delta = _read(body)
    if not delta.is_whole:
        raise BackendError("the backend's reply holds no answer")
    return delta


def _read(document: bytes) -> Delta:
    try:
        try:
            return _delta(_decode(document), document)
        except UnicodeDecodeError:
            return _delta(_decode(document.decode(errors="replace")), document)
    except (ValueError, RecursionError) as error:
        raise BackendError(f"the backend sent something unreadable: {error}") from None


def _delta(chunk: _Chunk, document: bytes) -> Delta:
    if chunk.error:
        raise error_from(chunk.error)
    if "error" in (chunk.object, chunk.type):  # vLLM's flat form
        raise error_in_body(document)
    choice = chunk.choices[0] if chunk.choices else _NO_CHOICE
    if choice.finish_reason in ("error", "abort"):
        raise BackendError(f"the backend ended the answer with {choice.finish_reason}")
    message = choice.delta or choice.message or _NO_MESSAGE
    is_whole = message is choice.message

    reasoning = message.reasoning_content or (message.reasoning if isinstance(message.reasoning, str) else "")
    content = message.content or message.refusal or ""
    if isinstance(content, list):
        reasoning = reasoning or "".join(map(_thought_in, content))
        content = "".join(part.text or "" for part in content if part.type in ("text", "output_text"))
    calls = message.tool_calls or ([_Call(0, None, message.function_call)] if message.function_call else ())
    return Delta(
        reasoning,
        content,
        [_fragment(call, at if is_whole else call.index) for at, call in enumerate(calls)] if calls else (),
        message.role is not None,
        choice.finish_reason or "",
        _usage(chunk.usage) if chunk.usage else None,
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


def _fragment(call: _Call, index: int | None) -> Fragment:
    function = call.function or _Function()
    written = bytes(function.arguments)  # an object is kept as it was written, with its numbers and its order
    is_text = written[:1] in (b'"', b"n", b"")
    arguments = (msgspec.json.decode(written or b"null") or "") if is_text else written.decode()
    return Fragment(index, str(call.id or ""), function.name or "", arguments, not is_text)


def _usage(counts: _Usage) -> Usage | None:
    cached = (counts.prompt_tokens_details or _Details()).cached_tokens
    reasoning = (counts.completion_tokens_details or _Details()).reasoning_tokens
    usage = Usage(counts.prompt_tokens or 0, cached or 0, counts.completion_tokens or 0, reasoning or 0)
    return usage if usage.prompt or usage.completion else None
