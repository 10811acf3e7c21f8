"""The wire format of llama-server's `/completion` stream."""

from collections.abc import Callable, Container
from typing import Any

import msgspec

from proxy.backends.raw import Piece
from proxy.core.errors import GatewayError
from proxy.core.turn import Json
from proxy.transport.failures import ended_early, error_from
from proxy.transport.sse import EventDecoder


class _Event(msgspec.Struct, gc=False):
    content: str = ""
    tokens: tuple[int, ...] = ()
    stop: bool = False
    stop_type: str = ""
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: Json | None = None
    prompt_progress: Json | None = None
    completion_probabilities: list[Json] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode

# What every request sends, whatever the client asked.
FIXED_FIELDS: Json = {
    # Only a stream with progress events is cancelled promptly when we hang up.
    "stream": True,
    "return_progress": True,
    # Otherwise the last event repeats the whole prompt.
    "response_fields": ["stop", "stop_type", "content", "tokens_predicted", "tokens_evaluated", "timings"],
    # b8646 and b9222 run a chat parser even on this route, and it fails on invalid UTF-8. This one accepts anything.
    "chat_parser": '{"parsers":[{"type":"epsilon"}],"rules":{},"root":0}',
    "stop": [],
    "n_cmpl": 1,
}


class PieceDecoder:
    """A `Decoder` of pieces, up to the one with `stop`.

    Under `--special` the server prints the end-of-turn token. Only the event after it shows that a token was
    the last, so text in `maybe_end` waits for that event. Once the prompt is read, `on_read` gets the last
    two reports of progress.
    """

    is_complete = False

    def __init__(self, maybe_end: Container[str], on_read: Callable[[list[Json]], None] = lambda _: None) -> None:
        self.is_over = False
        self.failure: GatewayError | None = None
        self._maybe_end = maybe_end
        self._events = EventDecoder()
        self._held: Piece | None = None
        self._cached = 0
        self._reports: list[Json] = []
        self._on_read = on_read

    def feed(self, data: bytes) -> list[Piece]:
        if self._events.is_between and not self._held and data[:6] == b"data: " and data[-2:] == b"\n\n":
            try:  # nearly every token comes as one event by itself
                event = _decode(data[6:])
            except (ValueError, RecursionError):
                return self._decoded(data)
            if not (event.stop or event.content in self._maybe_end) and event.error is None:
                return [self._piece(event)]
        return self._decoded(data)

    def _decoded(self, data: bytes) -> list[Piece]:
        pieces: list[Piece] = []
        try:
            for text, is_error in self._events.feed(data):
                event = _Event(error=msgspec.json.decode(text)) if is_error else _decode(text)
                held, self._held = self._held, None
                if held and not (event.stop_type == "eos" and event.tokens_predicted == held.completion):
                    pieces.append(held)
                if event.error is not None:
                    return pieces + self._fail(error_from(event.error))
                if event.stop:
                    self.is_over = True
                    return [*pieces, self._piece(event)]
                if event.content in self._maybe_end:
                    self._held = self._piece(event)
                else:
                    pieces.append(self._piece(event))
        except (ValueError, RecursionError) as error:
            return pieces + self._fail(error_from(f"it sent an unreadable event: {error}"))
        except GatewayError as error:
            return self._fail(error)
        return pieces

    def _piece(self, event: _Event) -> Piece:
        if event.prompt_progress:
            self._note_progress(event.prompt_progress)
        if event.timings:
            self._cached = event.timings.get("cache_n", self._cached)
        piece = Piece(
            event.content,
            event.tokens_predicted,
            event.tokens_evaluated,
            self._cached,
            None,
            event.completion_probabilities,
            event.prompt_progress,
            event.timings,
            event.tokens,
        )
        if event.stop:
            piece.end = "length" if event.stop_type == "limit" else "stop"
        return piece

    def _note_progress(self, report: Json) -> None:
        self._cached, self._reports = report.get("cache", 0), [*self._reports[-1:], report]
        if report.get("processed") == report.get("total"):
            self._on_read(self._reports)

    def finish(self) -> list[Piece]:
        self._held = None
        return self._fail(ended_early())

    def _fail(self, failure: GatewayError) -> list[Piece]:
        self.is_over, self.failure = True, failure
        return [self._held] if self._held else []
