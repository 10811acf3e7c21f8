"""Events, turned into a reply of the Responses API. A whole reply is the response of the stream's last event."""

import json
import time
from collections.abc import Iterable, Iterator
from itertools import count

from proxy.api.blocks import NUMBER, TEXT, OutputBlock, OutputBlocks, Step, encode, named_frame
from proxy.api.errors import envelope
from proxy.api.replies import new_id
from proxy.api.responses.items import FREE_TEXT, encode_reasoning
from proxy.api.responses.request import ResponsesRequest
from proxy.core.errors import GatewayError
from proxy.core.events import Event, Usage
from proxy.core.turn import Json
from proxy.settings import ReasoningFormat

OUR_IDS = "resp_unstored"

_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "reasoning", "temperature", "top_p", "user")),
    "metadata": {},
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "truncation": "disabled",
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# For each type of item: the prefix of its id, the stem of its events, and the field of the last of them.
_ITEMS = {
    "message": ("msg_", "output_text", "text"),
    "reasoning": ("rs_", "reasoning_text", "text"),
    "function_call": ("fc_", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc_", "custom_tool_call_input", "input"),
}


class ResponsesReply:
    """The writer of one Responses reply, streamed or whole. `own_fields`, such as `id`, replace the usual ones."""

    def __init__(
        self, request: ResponsesRequest, reasoning_format: ReasoningFormat, model: str, own_fields: Json | None = None
    ) -> None:
        self.call_ids: list[str] = []
        self._request = request
        self._blocks = OutputBlocks(reasoning_format != "none", request.turn.top_logprobs is not None)
        self._numbers = count()
        self._begun = False
        self._template = b""
        self._output: list[Json] = []
        self._head: Json = {"id": new_id(OUR_IDS), "object": "response", "created_at": int(time.time()), "model": model}
        self._head |= {name: request.fields.get(name, usual) for name, usual in _ECHOED.items()}
        # LangChain reads the format from the response.
        text = request.fields.get("text", {})
        self._head |= {"text": text | {"format": text.get("format") or {"type": "text"}}, "store": False}
        self._head |= own_fields or {}

    def frames(self, index: int, events: list[Event]) -> bytes:
        if text := self._blocks.extend(events):
            return self._template and self._template % (next(self._numbers), encode(text))
        return self._framed(self._events(events))

    def keep_alive(self) -> bytes:
        """Return an event, and not a comment, since Codex times the wait for the next event."""
        return self.frames(0, []) or self._framed([("in_progress", {"response": self._response("in_progress")})])

    def end(self) -> bytes:
        response = self.result()
        return self._framed([(response["status"], {"response": response})])

    def failure(self, error: GatewayError) -> bytes:
        """Return an `error` event that is both nested and flat, and then `response.failed`.

        The SDK raises only on a nested error, its types declare a flat one, and Codex waits for `failed`.
        """
        details = envelope(error)
        event = named_frame(details["error"] | details | {"type": "error", "sequence_number": next(self._numbers)})
        code = error.code if error.code == "context_length_exceeded" else "server_error"
        response = self._response("failed") | {"error": {"code": code, "message": str(error)}}
        return event + self._framed([("failed", {"response": response})])

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        for _, events in batches:
            for step, block in self._blocks.steps(events):
                if step != "add":
                    list(self._step(step, block))
        return self.result()

    def _framed(self, events: Iterable[tuple[str, Json]]) -> bytes:
        return b"".join(
            named_frame({"type": f"response.{name}", "sequence_number": next(self._numbers), **fields})
            for name, fields in events
        )

    def _events(self, events: list[Event]) -> Iterator[tuple[str, Json]]:
        if not self._begun:
            self._begun = True
            yield from ((name, {"response": self._response("in_progress")}) for name in ("created", "in_progress"))
        for step, block in self._blocks.steps(events):
            yield from self._step(step, block)

    def _step(self, step: Step, block: OutputBlock) -> Iterator[tuple[str, Json]]:
        """Yield the API's events for one step of a block.

        Each event is encoded before the next is made, so the item can be filled in as it goes.
        """
        if step == "open":
            self._output.append(self._item(block))
        item = self._output[-1]
        _, stem, field = _ITEMS[item["type"]]
        place: Json = {"item_id": item["id"], "output_index": block.index}
        if block.kind != "call":
            place["content_index"] = 0

        if step == "add":
            if field != "input":  # free text is known only when its JSON is complete
                yield f"{stem}.delta", place | _delta(block, *block.last)
        elif step == "open":
            head = {"type": f"response.{stem}.delta", "sequence_number": NUMBER}
            self._template = b"" if field == "input" else named_frame(head | place | _delta(block, TEXT, ()))
            yield "output_item.added", {"output_index": block.index, "item": item}
            if block.kind != "call":
                yield "content_part.added", place | {"part": _part(block)}
        else:
            item["status"] = "incomplete" if block.is_cut else "completed"
            yield from self._ending(block, item, place)
            yield "output_item.done", {"output_index": block.index, "item": item}

    def _ending(self, block: OutputBlock, item: Json, place: Json) -> Iterator[tuple[str, Json]]:
        _, stem, field = _ITEMS[item["type"]]
        if block.kind == "call":
            item[field] = block.text
            if field == "input":
                item[field] = "" if block.is_cut else json.loads(block.text)[FREE_TEXT]
                yield f"{stem}.delta", place | {"delta": item[field]}
            yield f"{stem}.done", place | {"name": item["name"], field: item[field]}
            return
        part = _part(block)
        item["content"] = [part]
        if block.kind == "reasoning" and self._request.encodes_reasoning:
            item["encrypted_content"] = encode_reasoning(part["text"])
        yield f"{stem}.done", place | {name: part[name] for name in ("text", "logprobs") if name in part}
        yield "content_part.done", place | {"part": part}

    def _item(self, block: OutputBlock) -> Json:
        item: Json
        if block.kind == "call":
            tool = self._request.declared[block.name]
            item = {"type": "custom_tool_call" if tool.is_custom else "function_call", "call_id": new_id("call_")}
            self.call_ids.append(item["call_id"])
            item |= {"name": tool.name, _ITEMS[item["type"]][2]: ""}
            item |= {"namespace": tool.namespace} if tool.namespace else {}
        elif block.kind == "text":
            item = {"type": "message", "role": "assistant", "content": []}
        else:
            item = {"type": "reasoning", "summary": [], "content": []}
        return {"id": new_id(_ITEMS[item["type"]][0]), "status": "in_progress"} | item

    def _response(self, status: str) -> Json:
        output = [item for item in self._output if item["status"] != "in_progress"]
        unknown = dict.fromkeys(("error", "incomplete_details", "usage"))
        return self._head | {"status": status, "output": output} | unknown

    def result(self) -> Json:
        """Return the response, once the last event has been seen."""
        finished = self._blocks.finished
        assert finished
        reason = _INCOMPLETE.get(finished.reason)
        details = {"incomplete_details": reason and {"reason": reason}, "usage": _usage(finished.usage)}
        return self._response("incomplete" if reason else "completed") | details


def _delta(block: OutputBlock, text: object, logprobs: tuple[Json, ...]) -> Json:
    return {"delta": text} | ({"logprobs": logprobs} if block.kind == "text" else {})


def _part(block: OutputBlock) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": [], "logprobs": block.logprobs}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
