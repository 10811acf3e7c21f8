"""Events, turned into a Chat Completions reply. A whole reply is the same deltas, folded."""

import secrets
import time
from collections.abc import Iterator

import msgspec

from proxy.api.errors import envelope
from proxy.config import ReasoningFormat
from proxy.errors import GatewayError
from proxy.events import CallArguments, CallStarted, Content, Event, Finished, Reasoning
from proxy.pipeline import Batches
from proxy.turn import Json, Turn

_encode = msgspec.json.Encoder().encode


class _Choice:
    """Makes the entries of `choices` for the chunks of one answer."""

    def __init__(self, index: int, reasoning_format: ReasoningFormat) -> None:
        self.finished: Finished | None = None
        self._index = index
        self._format = reasoning_format
        self._begun = False
        self._in_think_tags = False
        self._calls = 0

    def entries(self, events: list[Event]) -> Iterator[Json]:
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
                case CallArguments(text):
                    yield self._entry({"tool_calls": [{"index": self._calls - 1, "function": {"arguments": text}}]})
                case CallStarted(name):
                    call = {"id": _new_id("call_"), "type": "function", "function": {"name": name, "arguments": ""}}
                    yield self._entry({"tool_calls": [{"index": self._calls} | call]})
                    self._calls += 1
                case Finished(reason):
                    self.finished = event
                    yield self._entry({}) | {"finish_reason": reason}

    def _entry(self, delta: Json, logprobs: Json | None = None) -> Json:
        return {"index": self._index, "delta": delta, "logprobs": logprobs, "finish_reason": None}


def _closer_before(event: Event) -> str:
    if isinstance(event, Content):
        return "\n</think>\n\n"
    if isinstance(event, CallStarted) or (isinstance(event, Finished) and event.reason != "length"):
        return "\n</think>"
    return ""


class Reply:
    """What a streamed and a whole reply share."""

    def __init__(self, model: str, reasoning_format: ReasoningFormat, turn: Turn) -> None:
        self.head: Json = {"id": _new_id("chatcmpl-"), "created": int(time.time()), "model": model}
        if reasoning_format == "inline" and turn.answer:  # or the content would not be the JSON
            reasoning_format = "reasoning_content"
        self.choices = [_Choice(index, reasoning_format) for index in range(turn.choices)]
        self.has_logprobs = turn.top_logprobs is not None

    def usage(self) -> Json:
        """The prompt counts once, however many choices there are."""
        usages = [choice.finished.usage for choice in self.choices if choice.finished]
        prompt, completion = usages[0].prompt, sum(usage.completion for usage in usages)
        counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        return {"usage": counts | {"prompt_tokens_details": {"cached_tokens": usages[0].cached}}}

    def timings(self, index: int = 0) -> Json:
        finished = self.choices[index].finished
        return {"timings": finished.timings} if finished and finished.timings else {}


class ChatStream:
    def __init__(self, reply: Reply, include_usage: bool) -> None:
        self._reply = reply
        self._include_usage = include_usage
        self._head = reply.head | {"object": "chat.completion.chunk"}

    def chunks(self, index: int, events: list[Event]) -> bytes:
        chunks = []
        for entry in self._reply.choices[index].entries(events):
            chunk = self._head | {"choices": [entry]}
            if entry["finish_reason"] and not self._include_usage:
                chunk |= self._reply.timings(index)  # in the last chunk, where llama-swap reads them
            chunks.append(_frame(chunk))
        return b"".join(chunks)

    def end(self) -> bytes:
        last: Json = self._head | {"choices": []} | self._reply.usage() | self._reply.timings()
        return (_frame(last) if self._include_usage else b"") + b"data: [DONE]\n\n"

    def failure(self, error: GatewayError) -> bytes:
        """The one form of error that every client library notices in a stream."""
        return _frame(envelope(error))


async def fold(reply: Reply, batches: Batches) -> Json:
    entries: list[list[Json]] = [[] for _ in reply.choices]
    async for index, events in batches:
        entries[index] += reply.choices[index].entries(events)
    choices = [_folded(choice, reply.has_logprobs) for choice in entries]
    return reply.head | {"object": "chat.completion", "choices": choices} | reply.usage() | reply.timings()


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

    message: Json = {"content": None if calls else ""} | {field: "".join(parts) for field, parts in texts.items()}
    if calls:
        message["tool_calls"] = [
            {"id": call["id"], "type": "function", "function": call["function"] | {"arguments": "".join(parts)}}
            for call, parts in calls
        ]
    tokens = [token for entry in entries if entry["logprobs"] for token in entry["logprobs"]["content"]]
    logprobs = {"content": tokens, "refusal": None} if has_logprobs else None
    last = entries[-1]
    return {"index": last["index"], "message": message, "logprobs": logprobs, "finish_reason": last["finish_reason"]}


def _frame(data: Json) -> bytes:
    return b"data: " + _encode(data) + b"\n\n"


def _new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
