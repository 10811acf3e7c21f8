"""The check of a turn's JSON against its schemas: the answer, and the arguments of each call."""

from functools import partial

from proxy.core.buffers import text_buffer
from proxy.core.errors import RefusedCall, Violation
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Event, Finished, Reasoning
from proxy.core.sinks import Pending, Sink, deliver
from proxy.core.turn import Call, Turn
from proxy.pipeline.context import RequestContext
from proxy.schema import Contract
from proxy.telemetry import metrics


class Inspector:
    """The sink that validates. A call that arrives in one batch with its end goes on only if it is accepted."""

    def __init__(self, turn: Turn, contract: Contract, context: RequestContext, sink: Sink) -> None:
        self._sink = sink
        self._contract = contract
        self._context = context
        self._content = text_buffer()
        self._content.write(turn.begun_answer)
        self._name = ""
        self._arguments = text_buffer()
        self._has_called = False

    def send(self, events: list[Event]) -> Pending | None:
        """Inspect events, as a `Sink`."""
        if not all(type(event) in (Reasoning, Content, CallArguments) for event in events):
            return partial(self._inspect, events)
        for event in events:
            self._keep(event)
        return self._sink(events)

    def _keep(self, event: Event) -> None:
        if type(event) is CallArguments:
            self._arguments.write(event.text)
        elif self._contract.answer and type(event) is Content:
            self._content.write(event.text)

    async def _inspect(self, events: list[Event]) -> None:
        sound = 0
        for index, event in enumerate(events):
            self._keep(event)
            try:
                with self._context.own_work():
                    match event:
                        case CallStarted(name):
                            sound, self._name, self._arguments = index, name, text_buffer()
                        case CallEnded():
                            await self._check_call(Call("rejected0", self._name, self._arguments.getvalue()))
                        case Finished(reason) if reason != "length":
                            sound = index
                            await self._check_answer()
            except Violation:
                await deliver(self._sink, events[:sound])
                raise
        await deliver(self._sink, events)

    async def _check_call(self, call: Call) -> None:
        self._has_called = True
        if call.name not in self._contract.strictness:
            return
        fault = await self._contract.fault_in_call(call.name, call.arguments)
        is_error = self._contract.strictness[call.name]
        metrics.validations["valid" if not fault else "rejected" if is_error else "tolerated"].inc()
        if fault and is_error:
            raise RefusedCall(f"the arguments for {call.name} break their schema at {fault}", "invalid_arguments", call)

    async def _check_answer(self) -> None:
        text, answer = self._content.getvalue(), self._contract.answer
        if answer and (text or not self._has_called):
            no_value = f"$: it holds no JSON {' or '.join(sorted(answer.types))}"
            fault = await self._contract.fault_in_answer(text) if text else no_value
            metrics.validations["rejected" if fault else "valid"].inc()
            if fault:
                raise Violation(f"the answer breaks the schema at {fault}", "invalid_answer")
