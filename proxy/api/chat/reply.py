"""Events, turned into a Chat Completions reply. A whole reply is the same deltas, folded."""

import time
from collections.abc import Iterable, Iterator

import msgspec

from proxy.api.chat.request import ChatRequest
from proxy.api.errors import envelope
from proxy.api.free_text import free_text_in
from proxy.api.replies import new_id
from proxy.core.errors import ContextOverflowError, GatewayError
from proxy.core.events import (
    TEXTS,
    CallArguments,
    CallEnded,
    CallStarted,
    Content,
    Event,
    Finished,
    Progress,
    Reasoning,
)
from proxy.core.turn import Json
from proxy.runtime.settings import ReasoningFormat

_encode = msgspec.json.Encoder().encode
_HOLE = "\0"


class _Choice:
    """The writer of the entries of `choices` for the chunks of one answer."""

    def __init__(self, index: int, reasoning_format: ReasoningFormat, custom_tools: frozenset[str]) -> None:
        self.finished: Finished | None = None
        self._index = index
        self._format = reasoning_format
        self._begun = False
        self._in_think_tags = False
        self._custom_tools = custom_tools
        self._custom_name = ""  # of the latest call, if it is to a custom tool: its text is known only at its end
        self._custom_arguments: list[str] = []
        self.call_ids: list[str] = []

    def entries(self, events: list[Event]) -> Iterator[Json]:
        """Yield the entries for a batch of events. The answer's first entry gives the role."""
        if not self._begun:
            self._begun = True
            yield self._entry({"role": "assistant"})
        for event in events:
            if self._in_think_tags and (closer := _closer_before(event)):
                self._in_think_tags = False
                yield self._entry({"content": closer})
            match event:
                case Content(text, logprobs=logprobs):
                    yield self._entry({"content": text}, {"content": logprobs, "refusal": None} if logprobs else None)
                case Reasoning(text) if self._format == "inline":
                    yield self._entry({"content": text if self._in_think_tags else "<think>\n" + text})
                    self._in_think_tags = True
                case Reasoning(text) if self._format != "none":
                    yield self._entry({self._format: text})
                case CallArguments(text) if self._custom_name:
                    self._custom_arguments.append(text)
                case CallArguments(text):
                    part = {"index": len(self.call_ids) - 1, "function": {"arguments": text}}
                    yield self._entry({"tool_calls": [part]})
                case CallStarted(name) if name in self._custom_tools:
                    self._custom_name, self._custom_arguments = name, []
                case CallStarted(name):
                    self._custom_name = ""
                    yield self._new_call("function", {"name": name, "arguments": ""})
                case CallEnded() if self._custom_name:
                    text = free_text_in("".join(self._custom_arguments))
                    yield self._new_call("custom", {"name": self._custom_name, "input": text})
                case Progress(fields):
                    yield self._entry({}) | {"progress": fields}
                case Finished(reason):
                    self.finished = event
                    yield self._entry({}) | {"finish_reason": reason}

    def _new_call(self, kind: str, fields: Json) -> Json:
        self.call_ids.append(new_id("call_"))
        call = {"index": len(self.call_ids) - 1, "id": self.call_ids[-1], "type": kind, kind: fields}
        return self._entry({"tool_calls": [call]})

    def _entry(self, delta: Json, logprobs: Json | None = None) -> Json:
        return {"index": self._index, "delta": delta, "logprobs": logprobs, "finish_reason": None}


def _closer_before(event: Event) -> str:
    if isinstance(event, Content):
        return "\n</think>\n\n"
    if isinstance(event, CallStarted) or (isinstance(event, Finished) and event.reason != "length"):
        return "\n</think>"
    return ""


class ChatReply:
    """The writer of one Chat Completions reply, streamed or whole."""

    def __init__(self, request: ChatRequest, reasoning_format: ReasoningFormat, model: str, own_fields: Json) -> None:
        self._request = request
        self._head: Json = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": model, **own_fields}
        self._chunk = self._head | {"object": "chat.completion.chunk"}
        reasoning_format = request.reasoning_format or reasoning_format
        if reasoning_format == "inline" and request.turn.wants_json:  # or the content would not be the JSON
            reasoning_format = "reasoning_content"
        self._choices = [
            _Choice(index, reasoning_format, request.custom_tools) for index in range(request.turn.choices)
        ]
        self.call_ids = self._choices[0].call_ids
        self._repeats_frames = request.turn.top_logprobs is None
        self._last: tuple[int, type] | None = None
        self._template = b""

    def frames(self, index: int, events: list[Event]) -> bytes:
        """Return the SSE frames for a batch of one choice's events.

        Most events are a piece of text like the one before, and their frames differ in that text alone.
        """
        if len(events) != 1:
            return b"".join([self.frames(index, [event]) for event in events]) if events else self._frames(index, [])
        event = events[0]
        if self._template and self._last == (index, type(event)):
            return self._template % _encode(event.text)  # type: ignore[union-attr]
        frames, is_like_last = self._frames(index, events), self._last == (index, type(event))
        self._last, self._template = (index, type(event)), b""
        if frames and is_like_last and self._repeats_frames and isinstance(event, TEXTS):
            before, _, after = self._frames(index, [type(event)(_HOLE)]).replace(b"%", b"%%").rpartition(_encode(_HOLE))
            self._template = before + b"%b" + after
        return frames

    def _frames(self, index: int, events: list[Event]) -> bytes:
        frames = []
        for entry in self._choices[index].entries(events):
            reports = entry.pop("progress", None)
            if entry["finish_reason"] and not self._request.include_usage:
                reports = self._timings(index)  # in the last chunk, where llama-swap reads them
            chunk = self._chunk | {"choices": [_in_old_fields(entry) if self._request.has_functions else entry]}
            frames.append(_frame(chunk | reports if reports else chunk))
        return b"".join(frames)

    def keep_alive(self) -> bytes:
        """Return an empty delta for each unfinished choice, since a comment does not reset LangChain's time-out."""
        waiting = (index for index, choice in enumerate(self._choices) if not choice.finished)
        return b"".join(self.frames(index, [Progress({})]) for index in waiting)

    def end(self) -> bytes:
        last: Json = self._chunk | {"choices": []} | self._usage() | self._timings()
        return (_frame(last) if self._request.include_usage else b"") + b"data: [DONE]\n\n"

    def failure(self, error: GatewayError) -> bytes:
        """Return an error frame, in the one form that every client library notices in a stream."""
        body = envelope(error)
        if self._request.agent == "opencode" and isinstance(error, ContextOverflowError):  # it reads only the message
            body["error"]["message"] = _encode({"type": "error"} | envelope(error)).decode()
        return _frame(body)

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        entries: list[list[Json]] = [[] for _ in self._choices]
        for index, events in batches:
            entries[index] += self._choices[index].entries(events)
        choices = [_folded(choice, self._request.turn.top_logprobs is not None) for choice in entries]
        if self._request.has_functions:
            choices = list(map(_in_old_fields, choices))
        return self._head | {"object": "chat.completion", "choices": choices} | self._usage() | self._timings()

    def _usage(self) -> Json:
        """Return the `usage` field. The prompt counts once, however many choices there are."""
        usages = [choice.finished.usage for choice in self._choices if choice.finished]
        prompt, completion = usages[0].prompt, sum(usage.completion for usage in usages)
        counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        details = {
            "prompt_tokens_details": {"cached_tokens": usages[0].cached},
            "completion_tokens_details": {"reasoning_tokens": sum(usage.reasoning for usage in usages)},
        }
        return {"usage": counts | details}

    def _timings(self, index: int = 0) -> Json:
        finished = self._choices[index].finished
        return {"timings": finished.timings} if finished and finished.timings else {}


def _in_old_fields(choice: Json) -> Json:
    """Rewrite a choice for a request with `functions`, which allows one call and has another name for it."""
    message = choice.get("message") or choice["delta"]
    if calls := message.pop("tool_calls", None):
        message["function_call"] = calls[0]["function"]
    return choice | {"finish_reason": "function_call"} if choice["finish_reason"] == "tool_calls" else choice


def _folded(entries: list[Json], has_logprobs: bool) -> Json:
    texts: dict[str, list[str]] = {}
    calls: list[tuple[Json, list[str]]] = []
    for entry in entries:
        for field, value in entry["delta"].items():
            if field != "tool_calls":
                texts.setdefault(field, []).append(value)
            elif "id" in value[0]:
                calls.append((value[0], []))
            else:
                calls[-1][1].append(value[0]["function"]["arguments"])

    message: Json = {"content": None if calls else "", "refusal": None}
    message |= {field: "".join(parts) for field, parts in texts.items()}
    for call, parts in calls:
        del call["index"]
        if parts:
            call["function"]["arguments"] = "".join(parts)
        message.setdefault("tool_calls", []).append(call)
    tokens = [token for entry in entries if entry["logprobs"] for token in entry["logprobs"]["content"]]
    logprobs = {"content": tokens, "refusal": None} if has_logprobs else None
    last = entries[-1]
    return {"index": last["index"], "message": message, "logprobs": logprobs, "finish_reason": last["finish_reason"]}


def _frame(data: Json) -> bytes:
    return b"data: " + _encode(data) + b"\n\n"
