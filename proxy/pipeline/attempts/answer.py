"""What happens to the events of one answer on either path: stop strings, the JSON value, log probabilities."""

from proxy.core.buffers import text_buffer
from proxy.core.errors import Violation
from proxy.core.events import CallEnded, Content, Event, FinishReason
from proxy.core.turn import Turn
from proxy.parse import EndAfterCalls, JsonAnswer, Quotations, StopFilter
from proxy.pipeline.attempts.logprobs import Logprobs
from proxy.schema import Contract


class Answer:
    """The last steps of an attempt's events, before they are judged."""

    def __init__(
        self, turn: Turn, contract: Contract, quotations: Quotations, after_calls: EndAfterCalls | None = None
    ) -> None:
        self.logprobs = None if turn.top_logprobs is None else Logprobs(turn.top_logprobs)
        self.stopped: str | None = None
        """The stop string that has ended the answer, which must still be finished."""
        self._stops = StopFilter(turn.stop) if turn.stop else None
        self._after_calls = after_calls
        self._json: JsonAnswer | None = None
        if contract.answer and not turn.begun_answer:
            self._json = JsonAnswer(contract.answer.types, contract.answer.resembles, quotations)
        self._content = text_buffer() if contract.is_binding else None  # kept only where it may be refused
        self._called = False
        self.passes_text = not (self.logprobs or self._stops or self._after_calls or self._json or self._content)
        """Whether a piece of text would come out as it is, so that it need not be fed."""

    @property
    def content(self) -> str:
        """The answer as the model wrote it, for showing to the model."""
        return self._content.getvalue() if self._content else ""

    @property
    def is_over(self) -> bool:
        """Whether the gateway has ended the answer, so that nothing more is wanted of the model."""
        return bool(self.stopped or (self._after_calls and self._after_calls.has_ended))

    def feed(self, events: list[Event], is_last: bool = False) -> list[Event]:
        """Return the events that may go on now."""
        if self._after_calls:
            events = self._after_calls.feed(events)
        if stops := self._stops:
            events = stops.feed(events) + (stops.flush() if is_last else [])
            self.stopped = stops.matched
        for event in events:
            if type(event) is CallEnded:
                self._called = True
            elif self._content and type(event) is Content:
                self._content.write(event.text)
        if self._json:
            events = self._json.feed(events)
        return self.logprobs.attach(events) if self.logprobs else events

    def finish(self, events: list[Event], cut: bool) -> list[Event]:
        """Return the last events. `cut` says that the token limit ended the text. Raises Violation."""
        events = self.feed(events, is_last=True)
        if self._json:
            rest = self._json.finish(cut and not self.is_over, self._called)
            if self._json.doubt:
                raise Violation(f"the answer breaks the schema at $: {self._json.doubt}", "invalid_answer")
            events += self.logprobs.attach(rest) if self.logprobs else rest
        return events

    def reason(self, cut: bool) -> FinishReason:
        """Return why the answer has ended."""
        if cut and not self.is_over:
            return "length"
        return "tool_calls" if self._called else "stop"
