"""What happens to the events of one answer on either path: stop strings, the JSON value, log probabilities."""

from proxy.events import CallEnded, Content, Event, FinishReason
from proxy.logprobs import Logprobs
from proxy.parse import JsonAnswer, StopFilter
from proxy.schema import Contract
from proxy.turn import Turn


class Answer:
    def __init__(self, turn: Turn, contract: Contract) -> None:
        self.logprobs = None if turn.top_logprobs is None else Logprobs(turn.top_logprobs)
        self._stops = StopFilter(turn.stop) if turn.stop else None
        self._json = JsonAnswer(contract.answer.types) if contract.answer and not turn.begun_answer else None
        self._content: list[str] | None = [] if contract.is_binding else None  # kept only where it may be refused
        self._may_call = bool(turn.tools)
        self._called = False

    @property
    def content(self) -> str:
        """As the model wrote it, for showing to the model."""
        return "".join(self._content or ())

    @property
    def stopped(self) -> str | None:
        """The stop string that has ended the answer, which must still be finished."""
        return self._stops.matched if self._stops else None

    def feed(self, events: list[Event]) -> list[Event]:
        return self._passed(self._stops.feed(events) if self._stops else events)

    def finish(self, events: list[Event], cut: bool) -> list[Event]:
        """`cut` says that the token limit ended the text, not the model."""
        events = self.feed(events) + (self._passed(self._stops.flush()) if self._stops else [])
        if self._json:
            rest = self._json.finish(cut and not self.stopped)
            events += self.logprobs.attach(rest) if self.logprobs else rest
        return events

    def reason(self, cut: bool) -> FinishReason:
        return "length" if cut and not self.stopped else "tool_calls" if self._called else "stop"

    def _passed(self, events: list[Event]) -> list[Event]:
        if self._content is not None:
            self._content += (event.text for event in events if isinstance(event, Content))
        if self._json:
            events = self._json.feed(events)
        if self.logprobs:
            events = self.logprobs.attach(events)
        if self._may_call and CallEnded in map(type, events):
            self._called = True
        return events
