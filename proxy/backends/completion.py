"""The wire format of llama-server's `/completion` stream, and of its errors."""

from collections.abc import Container
from typing import Any

import msgspec

from proxy.errors import BackendError, BackendUnavailableError, GatewayError, RequestError
from proxy.turn import Json

_LONGEST_EVENT = 16 << 20


class Progress(msgspec.Struct):
    cache: int = 0


class Piece(msgspec.Struct):
    """One event of the stream: a token's text, progress on the prompt, or the end."""

    content: str = ""
    stop: bool = False
    stop_type: str = ""
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: Json | None = None
    prompt_progress: Progress | None = None
    completion_probabilities: list[Json] | None = None
    error: Any = None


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
    """Bytes in, pieces out. An error event is returned as a piece too, so that the text before it is not lost.

    Under `--special` the server prints the end-of-turn token. Only the event after it shows that a token was
    the last, so text in `maybe_end` waits for that event.
    """

    def __init__(self, maybe_end: Container[str]) -> None:
        self._maybe_end = maybe_end
        self._line = b""
        self._held: Piece | None = None

    def feed(self, data: bytes) -> list[Piece]:
        *lines, self._line = (self._line + data).split(b"\n")
        if len(self._line) > _LONGEST_EVENT:
            raise BackendError(f"the backend sent a line of over {_LONGEST_EVENT} bytes")
        pieces = []
        for line in lines:
            if line.startswith(b"data:"):
                piece = _read(line[5:])
            elif line.startswith(b"error:"):  # b6441
                piece = Piece(error=_json_or_text(line[6:]))
            else:
                continue
            if held := self._held:
                self._held = None
                if not (piece.stop_type == "eos" and piece.tokens_predicted == held.tokens_predicted):
                    pieces.append(held)
            if piece.content in self._maybe_end and not piece.stop:
                self._held = piece
            else:
                pieces.append(piece)
        return pieces


def error_from_response(status: int, body: bytes) -> GatewayError:
    reported = _json_or_text(body)
    return error_from(reported.get("error", reported) if isinstance(reported, dict) else reported, status)


def error_from(reported: Any, status: int | None = None) -> GatewayError:
    details = reported if isinstance(reported, dict) else {"message": reported}
    message = str(details.get("message") or "no reason given")[:1000]
    status = status or details.get("code")
    if details.get("type") == "exceed_context_size_error":
        sizes = f"{details.get('n_prompt_tokens')} tokens, and the context holds {details.get('n_ctx')}"
        return RequestError(f"messages: the prompt has {sizes}", param="messages", code="context_length_exceeded")
    if status == 400:
        return RequestError(f"the backend refused the request: {message}")
    if status in (401, 403):
        return BackendError("the backend wants an API key: set backend_api_key to the right one")
    if status == 503:
        return BackendUnavailableError(f"the backend is not ready: {message}")
    return BackendError(f"the backend failed ({status or 'no status'}): {message}")


def _read(data: bytes) -> Piece:
    try:
        return _decode_piece(data)
    except ValueError as error:
        return Piece(error=f"it sent an unreadable event: {error}")


def _json_or_text(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return data.decode(errors="replace").strip()
