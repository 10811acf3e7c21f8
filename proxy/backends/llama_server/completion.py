"""The wire format of llama-server's `/completion` stream."""

from collections.abc import Container

import msgspec

from proxy.backends.raw import Piece
from proxy.core.errors import GatewayError
from proxy.core.turn import Json
from proxy.transport.failures import ended_early, error_from
from proxy.transport.sse import EventDecoder

_decode_piece = msgspec.json.Decoder(Piece).decode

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
    the last, so text in `maybe_end` waits for that event.
    """

    is_complete = False

    def __init__(self, maybe_end: Container[str]) -> None:
        self.is_over = False
        self.failure: GatewayError | None = None
        self._maybe_end = maybe_end
        self._events = EventDecoder()
        self._held: Piece | None = None

    def feed(self, data: bytes) -> list[Piece]:
        if self._events.is_between and not self._held and data[:6] == b"data: " and data[-2:] == b"\n\n":
            try:  # nearly every token comes as one event by itself
                piece = _decode_piece(data[6:])
            except (ValueError, RecursionError):
                return self._decoded(data)
            if not (piece.stop or piece.content in self._maybe_end) and piece.error is None:
                return [piece]
        return self._decoded(data)

    def _decoded(self, data: bytes) -> list[Piece]:
        pieces: list[Piece] = []
        try:
            for event, is_error in self._events.feed(data):
                piece = Piece(error=msgspec.json.decode(event)) if is_error else _decode_piece(event)
                if held := self._held:
                    self._held = None
                    if not (piece.stop_type == "eos" and piece.tokens_predicted == held.tokens_predicted):
                        pieces.append(held)
                if piece.error is not None:
                    return pieces + self._fail(error_from(piece.error))
                if piece.stop:
                    self.is_over = True
                    return [*pieces, piece]
                if piece.content in self._maybe_end:
                    self._held = piece
                else:
                    pieces.append(piece)
        except (ValueError, RecursionError) as error:
            return pieces + self._fail(error_from(f"it sent an unreadable event: {error}"))
        except GatewayError as error:
            return self._fail(error)
        return pieces

    def finish(self) -> list[Piece]:
        self._held = None
        return self._fail(ended_early())

    def _fail(self, failure: GatewayError) -> list[Piece]:
        self.is_over, self.failure = True, failure
        return [self._held] if self._held else []


def raw_text_of(body: bytes) -> tuple[str, GatewayError | None]:
    """Return the text of a stored stream, and the failure that it reports. The gateway may have hung up on it."""
    decoder = PieceDecoder(())
    return "".join(piece.content for piece in decoder.feed(body)), decoder.failure
