"""Events, turned into a reply of Anthropic's Messages API."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from proxy.api.blocks import TEXT, OutputBlock, OutputBlocks, Step, encode, named_frame
from proxy.api.encoded import encode_text
from proxy.api.messages.errors import error_body
from proxy.api.messages.request import MessagesRequest
from proxy.api.replies import new_id
from proxy.core.errors import GatewayError
from proxy.core.events import Event, Usage
from proxy.core.turn import Json
from proxy.runtime.settings import ReasoningFormat

_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
_UNSENT = b"%.0b"  # the template that makes nothing of a piece of text


class MessagesReply:
    """The writer of one Messages reply, streamed or whole. `own_fields` are added to those of the message."""

    def __init__(
        self, request: MessagesRequest, reasoning_format: ReasoningFormat, model: str, own_fields: Json
    ) -> None:
        self.call_ids: list[str] = []
        self._request = request
        self._ids: dict[int, str] = {}  # by the index of the call's block
        self._head: Json = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": model}
        self._head |= own_fields
        self._blocks = OutputBlocks(reasoning_format != "none")
        self._begun = False
        self._template = _UNSENT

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
            elif self._request.purpose == "answer":
                frames += (named_frame(event | {"index": block.index}) for event in self._events(step, block))
                self._template = self._template_for(block)
        return b"".join(frames)

    def keep_alive(self) -> bytes:
        return self.frames(0, []) + named_frame({"type": "ping"})

    def end(self) -> bytes:
        ending, usage = self._ending()
        events = _compaction_events(self._compaction()) if self._request.purpose == "compaction" else []
        events += {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}
        return b"".join(map(named_frame, events))

    def failure(self, error: GatewayError) -> bytes:
        return named_frame(error_body(error))

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        for _, events in batches:
            list(self._blocks.steps(events))
        return self.result()

    def result(self) -> Json:
        """Return the message, once the last event has been seen."""
        if self._request.purpose == "answer":
            content = [self._content(block, block.text) for block in self._blocks.all if not _is_cut_call(block)]
        else:
            content = [self._compaction()] if self._request.purpose == "compaction" else []
        ending, usage = self._ending()
        return self._head | {"content": content} | ending | {"usage": usage}

    def _ending(self) -> tuple[Json, Json]:
        finished = self._blocks.finished
        assert finished
        stop, usage = finished.stop if finished.reason == "stop" else None, finished.usage
        reason = "stop_sequence" if stop else _REASONS[finished.reason]
        if self._request.purpose == "warm_up":
            reason, stop, usage = "max_tokens", None, replace(usage, completion=0)
        elif self._request.purpose == "compaction" and reason == "end_turn":
            reason = "compaction"
        return {"stop_reason": reason, "stop_sequence": stop}, _usage(usage)

    def _compaction(self) -> Json:
        """Return the model's text as a compaction block. Half a summary would lose the rest, so it counts as none."""
        is_whole = self._blocks.finished and self._blocks.finished.reason == "stop"
        summary = "".join(block.text for block in self._blocks.all if is_whole and block.kind == "text").strip()
        changes = {"tool_changes": self._request.tool_changes} if self._request.tool_changes else {}
        return {"type": "compaction", "content": summary or None, "encrypted_content": None} | changes

    def _template_for(self, block: OutputBlock) -> bytes:
        if block.kind == "reasoning" and not self._request.shows_thinking:
            return _UNSENT
        kind, field = _DELTAS[block.kind]
        return named_frame({"type": "content_block_delta", "delta": {"type": kind, field: TEXT}, "index": block.index})

    def _events(self, step: Step, block: OutputBlock) -> Iterator[Json]:
        if step == "open":
            yield {"type": "content_block_start", "content_block": self._content(block, "")}
            return
        if block.kind == "reasoning":
            delta = {"type": "signature_delta", "signature": _signature(block.text, self._request.shows_thinking)}
            yield {"type": "content_block_delta", "delta": delta}
        # The SDK deletes an incomplete block, which would shift the index of any that followed.
        is_incomplete = _is_cut_call(block) and self._blocks.finished
        yield {"type": "content_block_stop"} | ({"incomplete": True} if is_incomplete else {})

    def _content(self, block: OutputBlock, text: str) -> Json:
        if block.kind == "reasoning":
            is_shown = self._request.shows_thinking
            signature = text and _signature(text, is_shown)
            return {"type": "thinking", "thinking": text if is_shown else "", "signature": signature}
        if block.kind == "text":
            return {"type": "text", "text": text}
        if block.index not in self._ids:
            self._ids[block.index] = new_id("toolu_")
            self.call_ids.append(self._ids[block.index])
        call = {"id": self._ids[block.index], "name": block.name, "input": msgspec.Raw(text or "{}")}
        return {"type": "tool_use"} | call | self._request.members.get(block.name, {})


def _is_cut_call(block: OutputBlock) -> bool:
    return block.kind == "call" and block.is_cut


def _compaction_events(block: Json) -> list[Json]:
    delta = {"type": "compaction_delta", "content": block["content"], "encrypted_content": None}
    return [
        {"type": "content_block_start", "index": 0, "content_block": block | {"content": None}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
    ]


def _usage(usage: Usage) -> Json:
    """Return the usage in Anthropic's form, where the cached tokens are not among the input tokens."""
    cache = {"cache_read_input_tokens": usage.cached, "cache_creation_input_tokens": 0}
    return {"input_tokens": max(usage.prompt - usage.cached, 0), "output_tokens": usage.completion} | cache


def _signature(reasoning: str, is_shown: bool) -> str:
    """Return a thinking block's signature, which carries the reasoning if the block does not show it.

    Nothing checks the hash of shown reasoning, but pydantic-ai sends unsigned thinking back as a user's message.
    """
    return hashlib.sha256(reasoning.encode()).hexdigest() if is_shown else encode_text(reasoning)
