"""One answer of the model, through the backend's chat route."""

import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

import msgspec

from proxy.attempts.answer import Answer
from proxy.attempts.relay import forcing
from proxy.attempts.relay.asking import RequestBuilder
from proxy.attempts.relay.expectations import Expectations
from proxy.attempts.relay.mender import Mender
from proxy.attempts.relay.probe import probe
from proxy.attempts.steering import progress_fields, wants_progress
from proxy.backends import Route
from proxy.backends.chat.delta import Delta
from proxy.core.errors import GatewayError
from proxy.core.events import CallEnded, Event, EventSink, Finished, Progress, Reasoning, Repair, Repaired, Usage
from proxy.core.turn import Turn
from proxy.dialects import Dialect, shipped
from proxy.offload import pacing
from proxy.prompt.control_text import WORD_JOINER
from proxy.schema import Contract
from proxy.settings import Settings, limit_of

_ROLE = Delta(has_role=True)


class RelayAttempt:
    """An `Attempt` that asks a chat route and mends its answer. `is_held` says that nobody sees it before its end."""

    starts_in_reasoning = True  # for all that is known

    def __init__(
        self,
        route: Route,
        turn: Turn,
        expected: Expectations,
        contract: Contract,
        settings: Settings,
        is_held: bool,
        is_retry: bool,
    ) -> None:
        self.answer = Answer(turn, contract)
        self.usage = Usage()
        self.written = 0
        self.is_streamed = not is_held
        self._route = route
        self._turn = turn
        self._contract = contract
        self._settings = settings
        self._is_held = is_held
        self._requests = RequestBuilder(route, turn, expected, settings.grammar, is_retry)
        self._expected = expected
        self._reports = not is_held and wants_progress(turn)
        self._has_reasoned = False  # whether the client has the reasoning of a stream that was lost
        self._is_plain = False  # whether the answer needs only mending

    @staticmethod
    def dialect() -> Dialect:
        """Return the dialect for the contract: whatever the model writes, arguments are steered as JSON."""
        return shipped()["plain"]

    async def events(self, sink: EventSink) -> AsyncGenerator[list[Event]]:
        if self._needs_probe():
            await probe(self._route, self._expected, self._turn.thinking.enabled)
        if self._turn.sampling.get("grammar"):  # it can make any model write anything
            self._expected.learn_nothing()
        await self._requests.prepare(self._contract)
        while True:
            try:
                async with aclosing(self._ask(sink)) as batches:
                    async for events in batches:
                        yield events
                return
            except GatewayError as error:
                if self.written or not self._requests.amend(error):
                    raise

    async def _ask(self, sink: EventSink) -> AsyncGenerator[list[Event]]:
        answer, requests, adapter = self.answer, self._requests, self._route.model.adapter
        hold = limit_of(self._settings.call_hold_bytes)
        takes_any_call = self._settings.undeclared_calls == "call" and self._turn.allows_any_call
        for is_whole in (self._is_held, True):
            mender = Mender(self._expected, self._turn, is_whole, hold, takes_any_call)
            # Stop strings end a stream early, so it is not put together first.
            gathers = requests.asks_call_as_json or (is_whole and not self._turn.stop)
            gathered: list[Delta] | None = [] if gathers else None
            if requests.is_marked:
                mender.note(Repair.CONTROL_TEXT)
            self._is_plain = answer.passes_text and not (requests.is_marked or self._reports or self._has_reasoned)
            handle = partial(self._handle, mender, gathered, sink)
            body = await pacing.in_thread_if_slow(partial(requests.body, is_whole, mender.note))
            self.is_streamed = body["stream"]
            batches = self._route.client.stream(adapter.chat_path, body, adapter.chat_decoder(), handle)
            del body  # a long stream need not keep it
            async with aclosing(batches):
                async for events in batches:
                    yield events
                    if mender.is_over or answer.stopped:
                        break
            if gathered:
                whole = Delta.joined(gathered)
                if requests.asks_call_as_json:
                    whole = forcing.as_call(whole, self._turn.offered_tools)
                yield self._mended([whole], mender)
            events = [] if answer.stopped else mender.finish()
            self.usage += mender.counter.usage
            if not mender.is_lost:
                break
            yield events
            self._has_reasoned = True

        counter = mender.counter
        events = answer.finish(_without_reasoning(events) if self._has_reasoned else events, counter.is_cut)
        reason = "content_filter" if counter.reported == "content_filter" else answer.reason(counter.is_cut)
        if reason != counter.reported and not answer.stopped:
            events.append(Repaired(Repair.FINISH_REASON))
        yield [*events, Finished(reason, self.usage, counter.timings, answer.stopped)]

    def _needs_probe(self) -> bool:
        expected, config = self._expected, self._route.model.config.settings
        may_double = not self._is_held and config.doubled_first_token != "no"
        if may_double and config.doubled_first_token == "yes":
            may_double = expected.has_tools and expected.start is None
        may_need_start = self._requests.wants_constraint and expected.start is None
        return (
            expected.quirks.may_double_first_token
            and config.probe
            and not expected.findings.probed
            and (may_double or may_need_start)
        )

    def _handle(
        self, mender: Mender, gathered: list[Delta] | None, sink: EventSink, deltas: list[Delta]
    ) -> list[Event] | None:
        if self._is_plain and self.written and gathered is None and len(deltas) == 1:  # the same, by a shorter way
            self.written += deltas[0].size
            events = mender.feed(deltas[0])
            if len(events) != 1 or type(events[0]) is CallEnded:
                events = self.answer.feed(events)
            return events if mender.is_over or not sink.offer(events) else None
        for delta in deltas:
            self.written += delta.size
            if self._requests.is_marked:
                _unmark(delta)
        # LocalAI sends the role before it has loaded the model, and an error then should keep its status.
        if not self.written and all(delta == _ROLE for delta in deltas):
            return None
        if gathered is not None:
            gathered += deltas
        events = self._mended(deltas, mender) if gathered is None else []
        return events if mender.is_over or self.answer.stopped or not sink.offer(events) else None

    def _mended(self, deltas: list[Delta], mender: Mender) -> list[Event]:
        logprobs, events = self.answer.logprobs, []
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
        return self.answer.feed(_without_reasoning(events) if self._has_reasoned else events)


def _unmark(delta: Delta) -> None:
    """Take out the word joiners that the model has copied from its prompt."""

    def plain(text: str) -> str:
        return text.replace(WORD_JOINER, "")

    delta.reasoning, delta.content = plain(delta.reasoning), plain(delta.content)
    delta.calls = [
        msgspec.structs.replace(each, name=plain(each.name), arguments=plain(each.arguments)) for each in delta.calls
    ]


def _without_reasoning(events: list[Event]) -> list[Event]:
    return [event for event in events if not isinstance(event, Reasoning)]
