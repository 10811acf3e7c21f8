"""Events, turned into a reply of the Responses API. A whole reply is the response of the stream's last event."""

import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count

from proxy.api.blocks import NUMBER, TEXT, OutputBlock, OutputBlocks, Step, encode, named_frame
from proxy.api.encoded import encode_text
from proxy.api.errors import envelope
from proxy.api.replies import new_id
from proxy.api.responses.output import NamedEvent, OutputItem, item_for
from proxy.api.responses.request import ResponsesRequest
from proxy.api.stored.ids import UNSTORED
from proxy.core.errors import GatewayError, ModelOutputError
from proxy.core.events import Event, Finished, Usage
from proxy.core.turn import Json
from proxy.runtime.settings import ReasoningFormat

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponsesReply:
    """The writer of one Responses reply, streamed or whole. `own_fields`, such as `id`, replace the usual ones."""

    _item: OutputItem  # the latest

    def __init__(
        self, request: ResponsesRequest, reasoning_format: ReasoningFormat, model: str, own_fields: Json
    ) -> None:
        self.call_ids: list[str] = []
        self._request = request
        self._blocks = OutputBlocks(reasoning_format != "none", request.turn.top_logprobs is not None)
        self._numbers = count()
        self._begun = False
        self._template = b""
        self._output: list[Json] = []  # the items that have ended
        self._head: Json = {
            "id": new_id(UNSTORED),
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
        }
        self._head |= request.echoed | own_fields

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
        response = self._response("failed") | {"store": False, "error": {"code": code, "message": str(error)}}
        return event + self._framed([("failed", {"response": response})])

    def whole(self, batches: Iterable[tuple[int, list[Event]]]) -> Json:
        for _, events in batches:
            for _ in self._events(events, has_deltas=False):
                pass
        return self.result()

    def result(self) -> Json:
        """Return the response, once the last event has been seen.

        Raises `ModelOutputError` if a summary is empty or cut off, since the client would give up its history for it.
        """
        if self._request.compacts and not self._output:
            raise ModelOutputError("the model did not finish a summary of the conversation", code="no_summary")
        return self._result

    def mark_unstored(self) -> None:
        """Make the response, which has ended, say that it is not stored."""
        self._result["store"] = False

    @cached_property
    def _result(self) -> Json:
        finished = self._blocks.finished
        assert finished
        usage = {"usage": _usage(finished.usage)}
        reason = "interrupted" if finished.is_context_full else _INCOMPLETE.get(finished.reason)
        if reason:
            return self._response("incomplete") | usage | {"incomplete_details": {"reason": reason}}
        return self._response("completed") | usage | {"completed_at": int(time.time())}

    def _response(self, status: str) -> Json:
        # Open Responses requires `usage` from the start, and OpenAI's schema does not let it be null.
        unknown = dict.fromkeys(("completed_at", "error", "incomplete_details")) | {"usage": _usage(Usage())}
        return self._head | {"status": status, "output": self._output} | unknown

    def _framed(self, events: Iterable[NamedEvent]) -> bytes:
        return b"".join(_frame(event, next(self._numbers)) for event in events)

    def _events(self, events: list[Event], has_deltas: bool = True) -> Iterator[NamedEvent]:
        if self._request.prewarms:
            events = _without_output(events)
        if not self._begun:
            self._begun = True
            yield from ((name, {"response": self._response("in_progress")}) for name in ("created", "in_progress"))
        for step, block in self._blocks.steps(events):
            if not self._request.compacts and (has_deltas or step != "add"):
                yield from self._step(step, block)
        if self._request.compacts and not self._output:
            yield from self._compaction()

    def _step(self, step: Step, block: OutputBlock) -> Iterator[NamedEvent]:
        if step == "add":
            if delta := self._item.delta(*block.last):
                yield delta
        elif step == "open":
            self._item = item_for(block, self._request)
            if block.kind == "call":
                self.call_ids.append(self._item.fields["call_id"])
            delta = self._item.delta(TEXT, ())
            self._template = _frame(delta, NUMBER) if delta else b""
            yield from self._item.begin()
        else:
            yield from self._item.end(block)
            self._output.append(self._item.fields)

    def _compaction(self) -> Iterator[NamedEvent]:
        """Yield the events of the one item that holds the summary, once that is complete."""
        finished = self._blocks.finished
        if not finished or finished.reason in _INCOMPLETE:
            return
        if summary := "".join(block.text for block in self._blocks.all if block.kind == "text").strip():
            item = {"id": new_id("cmp_"), "type": "compaction", "encrypted_content": encode_text(summary)}
            self._output.append(item)
            yield from ((f"output_item.{stage}", {"output_index": 0, "item": item}) for stage in ("added", "done"))


def _without_output(events: list[Event]) -> list[Event]:
    ends = (event for event in events if isinstance(event, Finished))
    return [Finished("stop", Usage(end.usage.prompt, end.usage.cached)) for end in ends]


def _frame(event: NamedEvent, number: object) -> bytes:
    name, fields = event
    return named_frame({"type": f"response.{name}", "sequence_number": number, **fields})


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
