"""One answer of the model, through the backend's chat route."""

import sys
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

import msgspec

from proxy.backends import Route
from proxy.backends.chat.delta import Delta
from proxy.core.errors import BackendError, GatewayError, Violation
from proxy.core.events import CallEnded, Event, Finished, Progress, Reasoning, Repaired, Usage
from proxy.core.repairs import Repair
from proxy.core.sinks import Pending, Sink, deliver, follow, nothing
from proxy.core.turn import Turn
from proxy.parse.dialects import Dialect, shipped
from proxy.pipeline.attempts.answer import Answer
from proxy.pipeline.attempts.relay import forcing
from proxy.pipeline.attempts.relay.asking import Form, FormError, RequestBuilder
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.mender import Mender
from proxy.pipeline.attempts.steering import progress_fields, wants_progress
from proxy.prompt.control_text import WORD_JOINER
from proxy.runtime.offload import pacing
from proxy.runtime.settings import Settings, limit_of
from proxy.schema import Contract

_ROLE = Delta(has_role=True)


class RelayAttempt:
    """An `Attempt` that asks a chat route in some `form`, and mends its answer."""

    starts_in_reasoning = True  # for all that is known
    _mender: Mender
    _sink: Sink

    def __init__(
        self, route: Route, turn: Turn, expected: Expectations, contract: Contract, settings: Settings, form: Form
    ) -> None:
        self.answer = Answer(turn, contract, expected.quotations)
        self.usage = Usage()
        self.owes_answer = settings.recover_turns and not (turn.decoding.grammar or turn.decoding.ignores_end)
        self.written = 0
        self.is_streamed = not form.is_whole
        self._route = route
        self._turn = turn
        self._contract = contract
        self._settings = settings
        self._form = form
        self._request = RequestBuilder(route, turn, expected, settings.grammar, form)
        self._expected = expected
        self._reports = not form.is_whole and wants_progress(turn)
        self._gathered: list[Delta] | None = None  # the deltas of an answer that is mended in one piece
        self._is_plain = False  # whether the answer needs only mending

    @staticmethod
    def dialect() -> Dialect:
        """Return the dialect for the contract: whatever the model writes, arguments are steered as JSON."""
        return shipped()["plain"]

    async def run(self, sink: Sink) -> None:
        route, outlook = self._route, self._expected.outlook(self._form.is_whole)
        await route.model.adapter.probe(route.client, route.name, outlook, self._request.wants_constraint)
        if self._turn.decoding.grammar:  # it can make any model write anything
            self._expected.learn_nothing()
        await self._request.prepare(self._contract)
        self._begin(sink)
        try:
            await follow(await self._stream(), self._is_over)
        except GatewayError as error:
            form = None if self.written else self._request.form_after(error)
            if form:
                raise FormError(str(error), form) from None
            if isinstance(error, BackendError) and (events := self._mender.without_doubt()):
                await deliver(sink, self.answer.feed(events))
            raise
        if self._gathered:
            await deliver(sink, self._mended([self._whole(self._gathered)]))
        await self._finish()

    def _begin(self, sink: Sink) -> None:
        turn, request, is_whole = self._turn, self._request, self._form.is_whole
        takes_any_call = self._settings.undeclared_calls == "call" and turn.allows_any_call
        self._sink = sink
        hold, most_doubted = limit_of(self._settings.call_hold_bytes), self._settings.max_held_characters // 2
        self._mender = Mender(self._expected, turn, is_whole, hold, takes_any_call, most_doubted)
        self.owes_answer &= not self._mender.faults.explains_blank_answers
        if request.is_marked:
            self._mender.note(Repair.CONTROL_TEXT)
        # Stop strings end a stream early, so it is not put together first.
        if request.asks_call_as_json or (is_whole and not turn.stop):
            self._gathered = []
        else:
            self._is_plain = self.answer.passes_text and not (request.is_marked or self._reports)

    async def _stream(self) -> AsyncGenerator[Pending]:
        adapter = self._route.model.adapter
        body = await pacing.paced(partial(self._request.body, self._mender.note))
        self.is_streamed = body["stream"]
        return self._route.client.stream(adapter.chat_path, body, adapter.chat_decoder(), self._handle)

    def _is_over(self) -> bool:
        return self._mender.is_over or bool(self.answer.stopped)

    def _whole(self, deltas: list[Delta]) -> Delta:
        whole = Delta.joined(deltas)
        return forcing.as_call(whole, self._turn.offered_tools) if self._request.asks_call_as_json else whole

    async def _finish(self) -> None:
        answer, mender, counter = self.answer, self._mender, self._mender.counter
        events = [] if answer.stopped else mender.finish()
        self.usage = counter.usage
        if mender.is_lost:
            await deliver(self._sink, events)
            raise FormError("the backend has lost the answer", replace(self._form, is_whole=True))
        if mender.has_lost_call and not answer.stopped:
            await deliver(self._sink, answer.feed(events))
            raise Violation("the backend's parser has dropped a call that it could not read", "malformed_call")
        events = answer.finish(events, counter.is_cut)
        reason = "content_filter" if counter.reported == "content_filter" else answer.reason(counter.is_cut)
        if reason != counter.reported and not answer.stopped:
            events.append(Repaired(Repair.FINISH_REASON))
        await deliver(self._sink, [*events, Finished(reason, self.usage, counter.timings, answer.stopped)])

    def _handle(self, deltas: list[Delta]) -> Pending | None:
        if self._is_plain and self.written and len(deltas) == 1:  # the same, by a shorter way
            self.written += deltas[0].size
            events = self._mender.feed(deltas[0])
            if len(events) == 1 and type(events[0]) is not CallEnded:
                return self._sink(events)
            return self._send(self.answer.feed(events))
        for delta in deltas:
            self.written += delta.size
            if self._request.is_marked:
                _unmark(delta)
        # A server may send the role before it has loaded the model, and an error then should keep its status.
        if not self.written and all(delta == _ROLE for delta in deltas):
            return None
        if self._gathered is None:
            return self._send(self._mended(deltas))
        self._gathered += deltas
        return self._sink([])

    def _send(self, events: list[Event]) -> Pending | None:
        """Send events, and wake the task if the answer has ended with them."""
        pending = self._sink(events)
        return pending or (nothing if self._is_over() else None)

    def _mended(self, deltas: list[Delta]) -> list[Event]:
        mender, logprobs, events = self._mender, self.answer.logprobs, []
        for delta in deltas:
            if mender.is_over:
                break
            # A chat route does not say where its tokens are, so they go with the next content.
            if logprobs and delta.content:
                logprobs.note(delta.logprobs, 0, sys.maxsize)
            events += (found := mender.feed(delta))
            if logprobs and found and isinstance(found[-1], Reasoning):
                logprobs.forget()
            if self._reports and not delta.finish:
                fields = progress_fields(self._turn, delta.prompt_progress, delta.timings)
                events += [Progress(fields)] if fields else []
        return self.answer.feed(events)


def _unmark(delta: Delta) -> None:
    """Take out the word joiners that the model has copied from its prompt."""

    def plain(text: str) -> str:
        return text.replace(WORD_JOINER, "")

    delta.reasoning, delta.content = plain(delta.reasoning), plain(delta.content)
    delta.calls = [
        msgspec.structs.replace(each, name=plain(each.name), arguments=plain(each.arguments)) for each in delta.calls
    ]
