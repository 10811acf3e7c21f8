"""Events, turned into Ollama's lines of JSON. A whole reply is one such line, with all the text."""

import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec

from proxy.api.ollama.context import context_for
from proxy.api.ollama.request import OllamaRequest
from proxy.api.replies import new_id
from proxy.core.buffers import text_buffer
from proxy.core.errors import GatewayError
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Event, Finished, Reasoning
from proxy.core.turn import Json
from proxy.runtime.settings import ReasoningFormat

_encode_lines = msgspec.json.Encoder().encode_lines
_ON_ONE_LINE = str.maketrans("\r\n", "  ")  # in valid JSON, these stand only between values


def error_body(error: GatewayError) -> Json:
    """Return an error as the body that Ollama sends."""
    return {"error": str(error)}


def line_of(model: str, is_chat: bool, content: str = "", thinking: str = "", calls: Sequence[Json] = ()) -> Json:
    """Return a line of an answer that has not ended, in the form of `/api/chat` or of `/api/generate`."""
    line: Json = {"model": model, "created_at": datetime.now(UTC), "done": False}
    if is_chat:
        part = line["message"] = {"role": "assistant", "content": content}
    else:
        part = line
        part["response"] = content
    if thinking:
        part["thinking"] = thinking
    if calls:
        part["tool_calls"] = calls
    return line


class OllamaReply:
    """The writer of one reply, streamed or whole. A call goes out whole, and not at all if it was cut off."""

    _finished: Finished

    def __init__(self, request: OllamaRequest, reasoning_format: ReasoningFormat, model: str, own_fields: Json) -> None:
        self.call_ids: list[str] = []
        self._request = request
        self._model = request.model or model
        self._shows_reasoning = reasoning_format != "none"
        self._answer = text_buffer()
        self._name = ""  # of the latest call
        self._arguments: list[str] = []
        self._first_text = 0  # nanoseconds

    def frames(self, index: int, events: list[Event]) -> bytes:
        lines = list(filter(None, (self._line([event]) for event in events)))
        if lines and not self._first_text:
            self._first_text = time.monotonic_ns()
        return _encode_lines(lines)

    def keep_alive(self) -> bytes:
        """Return a line without text, since clients fail on one that is empty."""
        return _encode_lines([self._empty()])

    def end(self) -> bytes:
        return _encode_lines([self._empty() | self._ending()])

    def failure(self, error: GatewayError) -> bytes:
        return _encode_lines([error_body(error)])

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        line = self._line(event for _, events in batches for event in events)
        return (line or self._empty()) | self._ending()

    def _empty(self) -> Json:
        return line_of(self._model, self._request.is_chat)

    def _line(self, events: Iterable[Event]) -> Json | None:
        """Return the line that holds what some events have for the client, if they have anything."""
        texts: list[str] = []
        thoughts: list[str] = []
        calls: list[Json] = []
        logprobs: list[Json] = []
        for event in events:
            match event:
                case Content(text):
                    texts.append(text)
                    logprobs += event.logprobs
                case Reasoning(text) if self._shows_reasoning:
                    thoughts.append(text)
                case CallStarted(name):
                    self._name, self._arguments = name, []
                case CallArguments(text):
                    self._arguments.append(text)
                case CallEnded():
                    calls.append(self._call())
                case Finished():
                    self._finished = event
        if not (texts or thoughts or calls):
            return None
        content = "".join(texts)
        if self._request.said:
            self._answer.write(content)
        line = line_of(self._model, self._request.is_chat, content, "".join(thoughts), calls)
        return line | {"logprobs": logprobs} if logprobs else line

    def _call(self) -> Json:
        arguments = msgspec.Raw("".join(self._arguments).translate(_ON_ONE_LINE) or "{}")
        function = {"index": len(self.call_ids), "name": self._name, "arguments": arguments}
        self.call_ids.append(new_id("call_"))
        return {"id": self.call_ids[-1], "function": function}

    def _ending(self) -> Json:
        usage, reason = self._finished.usage, "length" if self._finished.reason == "length" else "stop"
        ending: Json = {"done": True, "done_reason": reason}
        ending |= {"prompt_eval_count": usage.prompt, "eval_count": usage.completion} | self._durations()
        if self._request.said:
            ending["context"] = context_for([*self._request.said, self._answer.getvalue()])
        return ending

    def _durations(self) -> Json:
        """Return the backend's own times, or else the gateway's. None is 0, since clients divide by them."""
        began, now, timings = self._request.began, time.monotonic_ns(), self._finished.timings or {}
        first_text = self._first_text or began

        def reported(name: str, otherwise: int) -> int:
            milliseconds = timings.get(name)
            return max(round(milliseconds * 1e6) if isinstance(milliseconds, int | float) else otherwise, 1)

        return {
            "total_duration": max(now - began, 1),
            "load_duration": reported("load_ms", 0),
            "prompt_eval_duration": reported("prompt_ms", first_text - began),
            "eval_duration": reported("predicted_ms", now - first_text),
        }
