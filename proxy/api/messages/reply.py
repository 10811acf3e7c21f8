"""Events, turned into a reply of Anthropic's Messages API."""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from proxy.api.blocks import TEXT, OutputBlock, OutputBlocks, Step, encode, named_frame
from proxy.api.errors import anthropic_envelope
from proxy.api.messages.request import MessagesRequest
from proxy.api.replies import new_id
from proxy.core.errors import GatewayError
from proxy.core.events import Event, Usage
from proxy.core.turn import Json
from proxy.settings import ReasoningFormat

_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class MessagesReply:
    """The writer of one Messages reply, streamed or whole. `own_fields` are added to those of the message."""

    def __init__(
        self, request: MessagesRequest, reasoning_format: ReasoningFormat, model: str, own_fields: Json | None = None
    ) -> None:
        self.call_ids: list[str] = []
        self._request = request
        self._ids: dict[int, str] = {}  # by the index of the call's block
        self._head: Json = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model}
        self._head |= own_fields or {}
        self._blocks = OutputBlocks(reasoning_format != "none")
        self._begun = False
        self._template = b""

    def frames(self, index: int, events: list[Event]) -> bytes:
        if text := self._blocks.extend(events):
            return self._template % encode(text)
        frames = []
        if not self._begun:  # the counts are not known yet, and clients take them from the last delta
            self._begun = True
            message: Json = self._head | {
                "content": [],
                "stop_reason": None,
                "stop_sequence": None,
                "usage": _usage(Usage()),
            }
            frames.append(named_frame({"type": "message_start", "message": message}))
        for step, block in self._blocks.steps(events):
            if step == "add":
                frames.append(self._template % encode(block.last[0]))
                continue
            frames += (named_frame(event | {"index": block.index}) for event in self._events(step, block))
            kind, field = _DELTAS[block.kind]
            delta = {"type": "content_block_delta", "delta": {"type": kind, field: TEXT}, "index": block.index}
            self._template = named_frame(delta)
        return b"".join(frames)

    def keep_alive(self) -> bytes:
        return self.frames(0, []) + named_frame({"type": "ping"})

    def end(self) -> bytes:
        ending, usage = self._ending()
        last = named_frame({"type": "message_delta", "delta": ending, "usage": usage})
        return last + named_frame({"type": "message_stop"})

    def failure(self, error: GatewayError) -> bytes:
        return named_frame(anthropic_envelope(error))

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        for _, events in batches:
            list(self._blocks.steps(events))
        return self.result()

    def result(self) -> Json:
        """Return the message, once the last event has been seen."""
        whole = (block for block in self._blocks.all if not (block.kind == "call" and block.is_cut))
        content = [self._content(block, block.text) for block in whole]
        ending, usage = self._ending()
        return self._head | {"content": content} | ending | {"usage": usage}

    def _ending(self) -> tuple[Json, Json]:
        finished = self._blocks.finished
        assert finished
        stop = finished.stop if finished.reason == "stop" else None
        reason = "stop_sequence" if stop else _REASONS[finished.reason]
        return {"stop_reason": reason, "stop_sequence": stop}, _usage(finished.usage)

    def _events(self, step: Step, block: OutputBlock) -> Iterator[Json]:
        if step == "open":
            yield {"type": "content_block_start", "content_block": self._content(block, "")}
            return
        if block.kind == "reasoning":
            delta = {"type": "signature_delta", "signature": _signature(block.text)}
            yield {"type": "content_block_delta", "delta": delta}
        yield {"type": "content_block_stop"}

    def _content(self, block: OutputBlock, text: str) -> Json:
        if block.kind == "reasoning":
            return {"type": "thinking", "thinking": text, "signature": text and _signature(text)}
        if block.kind == "text":
            return {"type": "text", "text": text}
        if block.index not in self._ids:
            self._ids[block.index] = new_id("toolu_")
            self.call_ids.append(self._ids[block.index])
        call = {"id": self._ids[block.index], "name": block.name, "input": msgspec.Raw(text or "{}")}
        return {"type": "tool_use"} | call


def _signature(text: str) -> str:
    """Return a signature for a thinking block.

    Nothing checks it, but pydantic-ai sends thinking that has no signature back as a user's message.
    """
    return hashlib.sha256(text.encode()).hexdigest()


def _usage(usage: Usage) -> Json:
    """Return the usage in Anthropic's form, where the cached tokens are not among the input tokens."""
    cache = {"cache_read_input_tokens": usage.cached, "cache_creation_input_tokens": 0}
    return {"input_tokens": max(usage.prompt - usage.cached, 0), "output_tokens": usage.completion} | cache
