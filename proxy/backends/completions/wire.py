"""The wire format of a stream of `/v1/completions`, with usage in every chunk."""

from typing import Any

import msgspec

from proxy.backends.raw import Piece
from proxy.core.errors import BackendError, GatewayError
from proxy.core.turn import Json
from proxy.transport.failures import ended_early, error_from, error_in_body
from proxy.transport.sse import EventDecoder


class _Logprobs(msgspec.Struct, gc=False):
    tokens: list[str] = []
    token_logprobs: list[float | None] = []
    top_logprobs: list[dict[str, float | None] | None] = []


class _Choice(msgspec.Struct, gc=False):
    text: str = ""
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    prompt_tokens_details: _Details | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class CompletionsDecoder:
    """A `Decoder` of pieces. The last waits for the end of the stream, since the full counts follow the reason."""

    is_complete = False

    def __init__(self) -> None:
        self.is_over = False
        self.failure: GatewayError | None = None
        self._events = EventDecoder()
        self._usage = _Usage()
        self._reason: str | None = None

    def feed(self, data: bytes) -> list[Piece]:
        pieces: list[Piece] = []
        try:
            for event, _ in self._events.feed(data):
                if event.strip() == b"[DONE]":
                    return pieces + self.finish()
                pieces += self._read(event)
        except (ValueError, RecursionError) as error:
            self.is_over, self.failure = True, error_from(f"it sent an unreadable event: {error}")
        except GatewayError as error:
            self.is_over, self.failure = True, error
        return pieces

    def finish(self) -> list[Piece]:
        self.is_over = True
        if not self._reason:
            self.failure = ended_early()
            return []
        last = self._piece("")
        last.end = "stop" if self._reason == "stop" else "length"
        return [last]

    def _read(self, event: bytes) -> list[Piece]:
        chunk = _decode(event)
        if chunk.error or chunk.object == "error":
            raise error_in_body(event)
        self._usage = chunk.usage or self._usage
        if not chunk.choices:
            return []
        choice = chunk.choices[0]
        if choice.finish_reason in ("error", "abort"):
            raise BackendError(f"the backend ended the answer with {choice.finish_reason}")
        self._reason = choice.finish_reason or self._reason
        piece = self._piece(choice.text)
        piece.logprobs = _entries(choice.logprobs) if choice.logprobs else None
        return [piece]

    def _piece(self, text: str) -> Piece:
        usage, details = self._usage, self._usage.prompt_tokens_details
        return Piece(text, usage.completion_tokens, usage.prompt_tokens, (details and details.cached_tokens) or 0)


def _entries(logprobs: _Logprobs) -> list[Json]:
    """Return log probabilities in the form of Chat Completions."""
    rows = zip(logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=False)
    return [_entry(token, logprob) | {"top_logprobs": _ranked(others or {})} for token, logprob, others in rows]


def _ranked(others: dict[str, float | None]) -> list[Json]:
    known = {token: logprob for token, logprob in others.items() if logprob is not None}
    return [_entry(token, known[token]) for token in sorted(known, key=known.__getitem__, reverse=True)]


def _entry(token: str, logprob: float | None) -> Json:
    return {"token": token, "bytes": list(token.encode()), "logprob": logprob}
