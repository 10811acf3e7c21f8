"""The stream of `/api/chat`: one JSON object on each line, of which the last has `done`."""

from typing import Any

from msgspec import Raw, Struct, json

from proxy.backends.chat.delta import Delta, Fragment
from proxy.core.errors import BackendError, GatewayError, ModelOutputError
from proxy.core.events import Usage
from proxy.core.turn import Json
from proxy.transport.failures import error_from
from proxy.transport.server import LONGEST_BODY, too_long

_GAVE_UP = "Ollama's stream ended before the answer did, as it does after about 30 equal tokens in a row"
_MOST_HIDDEN = 8  # tokens of an empty answer that have no line of their own: think tags, white space and the end


class _Function(Struct, gc=False):
    name: str = ""
    arguments: Raw = Raw(b"{}")


class _Call(Struct, gc=False):
    function: _Function


class _Message(Struct, gc=False, frozen=True):
    content: str = ""
    thinking: str = ""
    tool_calls: tuple[_Call, ...] | None = None


class _Line(Struct, gc=False):
    message: _Message = _Message()
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    load_duration: int = 0
    prompt_eval_duration: int = 0
    eval_duration: int = 0
    logprobs: list[Json] | None = None
    error: Any = None


_decode = json.Decoder(_Line).decode


def _timings(last: _Line) -> Json:
    """Return Ollama's counts and nanoseconds in the form of llama.cpp's timings."""
    return {
        "load_ms": last.load_duration / 1e6,
        "prompt_n": last.prompt_eval_count,
        "prompt_ms": last.prompt_eval_duration / 1e6,
        "predicted_n": last.eval_count,
        "predicted_ms": last.eval_duration / 1e6,
    }


class LineDecoder:
    """A `Decoder` of Ollama's stream, up to the line with `done`."""

    is_complete = False

    def __init__(self) -> None:
        self.is_over = False
        self.failure: GatewayError | None = None
        self._begun = bytearray()  # of a line
        self._calls = 0
        self._thoughts = 0  # lines of reasoning
        self._has_content = False

    def feed(self, data: bytes) -> list[Delta]:
        *lines, rest = data.split(b"\n")
        if lines and self._begun:
            lines[0], self._begun = bytes(self._begun) + lines[0], bytearray()
        self._begun += rest
        deltas: list[Delta] = []
        try:
            for line in lines:
                if line.strip() and not self.is_over:
                    deltas.append(self._delta(_decode(line)))
            if len(self._begun) > LONGEST_BODY:
                raise too_long()
        except (ValueError, RecursionError) as error:
            self.is_over, self.failure = True, BackendError(f"the backend sent something unreadable: {error}")
        except GatewayError as error:
            self.is_over, self.failure = True, error
        return deltas

    def finish(self) -> list[Delta]:
        deltas = self.feed(b"\n")
        if not self.is_over:
            self.is_over, self.failure = True, BackendError(_GAVE_UP)
        return deltas

    def _delta(self, line: _Line) -> Delta:
        if line.error is not None:
            raise error_from(line.error)
        message = line.message
        delta = Delta(message.thinking, message.content, logprobs=line.logprobs or ())
        if message.content:
            self._has_content = True
        elif message.thinking:
            self._thoughts += 1
        if message.tool_calls:
            delta.calls = [self._fragment(call.function) for call in message.tool_calls]
        if line.done:
            if line.done_reason not in ("stop", "length"):
                raise BackendError(f"Ollama ended the answer with the reason {line.done_reason[:64]!r}")
            self._check_for_loss(line)
            self.is_over = True
            delta.finish = "tool_calls" if self._calls and line.done_reason == "stop" else line.done_reason
            delta.usage = Usage(line.prompt_eval_count, 0, line.eval_count)
            delta.timings = _timings(line) if line.eval_duration else None
        return delta

    def _check_for_loss(self, last: _Line) -> None:
        """Raise if the answer is empty although the model wrote one: Ollama drops a call that it cannot read."""
        hidden = last.eval_count - self._thoughts
        if last.done_reason == "stop" and not (self._has_content or self._calls) and hidden > _MOST_HIDDEN:
            message = (
                f"Ollama has dropped the answer, about {hidden} tokens, as it does with a call that it cannot read"
            )
            raise ModelOutputError(message, code="empty_answer")

    def _fragment(self, function: _Function) -> Fragment:
        """Return a whole call. It is numbered here, since old versions give calls no id and all the same index."""
        number, self._calls, arguments = self._calls, self._calls + 1, bytes(function.arguments).decode()
        return Fragment(number, f"call{number}", function.name, "{}" if arguments == "null" else arguments)
