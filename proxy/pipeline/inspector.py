"""The sink that holds back what may break a schema, until it is known to fit or has been settled."""

from functools import partial
from typing import Any

from proxy.core.errors import ModelOutputError
from proxy.core.events import TEXTS, CallArguments, CallEnded, CallStarted, Content, Event, Finished, Reasoning
from proxy.core.sinks import Pending, Sink, deliver
from proxy.core.turn import Turn
from proxy.parse.json_flow import JsonFlow
from proxy.pipeline.drafts import JsonDraft
from proxy.pipeline.schemas import jobs
from proxy.pipeline.settler import Settler
from proxy.schema import Contract


class Inspector:
    """The check of one try's JSON. If it `flows`, the sound beginning of a value goes on before its end.

    A call that arrives in one batch with its end goes on only if it is accepted. Settling a value may take a request,
    for which the backend must be free, so a value in doubt waits for `finish`, and so does all that follows it.
    """

    def __init__(self, turn: Turn, contract: Contract, settler: Settler, flows: bool, sink: Sink) -> None:
        self._contract = contract
        self._settler = settler
        self._flows = flows
        self._sink = sink
        self._answer: JsonDraft | None = None
        if schema := contract.answer:
            self._answer = JsonDraft(schema, tool=None, is_binding=True, begun=turn.begun_answer)
            if flows:
                self._answer.let_flow(JsonFlow(schema.places, settler.gaps.may_fill))
        self._call: JsonDraft | None = None
        self._has_called = False
        self._waiting: list[Event] = []
        self._is_reading = True

    def send(self, events: list[Event]) -> Pending | None:
        """Inspect events, as a `Sink`."""
        if self._waiting:
            self._waiting += events
            return self._sink([])
        if not events:
            return self._sink(events)
        kind = type(events[0])
        if kind not in TEXTS or (len(events) > 1 and any(type(event) is not kind for event in events)):
            return partial(self._inspect, events)
        if kind is Reasoning:
            self._settler.gaps.disarm()
            return self._sink(events)
        draft = self._call if kind is CallArguments else self._answer
        pieces: list[Any] = events
        if not draft or (len(pieces) == 1 and draft.passes(pieces[0].text)):
            return self._sink(events)
        for piece in pieces:
            draft.add(piece)
        return partial(self._inspect, []) if draft.needs_check else self._sink(draft.release())

    async def finish(self) -> None:
        """Settle what has waited for the end of the backend's stream. Raises GatewayError."""
        self._is_reading = False
        if self._waiting:
            await self._inspect(self._waiting)

    async def _inspect(self, events: list[Event]) -> None:
        passed: list[Event] = []
        for index, event in enumerate(events):
            if self._is_reading and await self._must_wait(event):
                self._waiting = events[index:]
                break
            try:
                passed += await self._passed(event)
            except ModelOutputError:
                await deliver(self._sink, passed)
                raise
        else:
            passed += await self._sound_beginnings()
        await deliver(self._sink, passed)

    async def _sound_beginnings(self) -> list[Event]:
        """Return what may leave of the values that are still open. Only a live call is open between two batches."""
        if self._flows and self._call and not self._call.flow:
            places = await jobs.places_in(self._call.schema)
            self._flows = places is not None
            if places:
                self._call.let_flow(JsonFlow(places))
        events: list[Event] = []
        for draft in filter(None, (self._answer, self._call)):
            await draft.check()
            events += draft.release()
        return events

    async def _must_wait(self, event: Event) -> bool:
        if type(event) is CallEnded and self._call:
            return not await self._settler.is_sound(self._call)
        return type(event) is Finished and self._answer is not None

    async def _passed(self, event: Event) -> list[Event]:
        """Return the events that go on in the place of `event`. Raises GatewayError."""
        match event:
            case Reasoning():
                self._settler.gaps.disarm()
            case Content() if self._answer:
                self._answer.add(event)
                return []
            case CallArguments() if self._call:
                self._call.add(event)
                return []
            case CallStarted(name):
                return self._unfinished_call() + self._begin_call(name)
            case CallEnded():
                call, self._call, self._has_called = self._call, None, True
                if call:
                    return [*await self._settler.settle(call), event]
            case Finished(reason):
                return [*self._unfinished_call(), *await self._end_answer(is_cut=reason == "length"), event]
        return [event]

    def _begin_call(self, name: str) -> list[Event]:
        schema = self._contract.tools.get(name)
        if not schema:
            return [CallStarted(name)]
        self._call = JsonDraft(schema, name, is_binding=self._contract.strictness[name])
        return []

    def _unfinished_call(self) -> list[Event]:
        call, self._call = self._call, None
        return call.rest_as(call.text) if call else []

    async def _end_answer(self, is_cut: bool) -> list[Event]:
        answer, self._answer = self._answer, None
        if not answer or (self._has_called and not answer.text):
            return []
        return answer.rest_as(answer.text) if is_cut else await self._settler.settle(answer)
