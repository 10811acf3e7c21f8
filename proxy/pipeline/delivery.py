"""The way of one attempt's events to the client: judged, and then sent on or held."""

from proxy.attempts import Attempt
from proxy.core.errors import ModelOutputError
from proxy.core.events import Event, joined
from proxy.pipeline.context import RequestContext
from proxy.pipeline.judge import Judge

_LOOSE = 256  # events; a long answer that is kept token by token takes long to put together at its end


class Delivery:
    """The `EventSink` of one attempt.

    Most batches are a little more text, which `offer` holds or writes to the client at once. The others go through
    `judged`, and then up the stack of generators to the reply.
    """

    def __init__(self, attempt: Attempt, judge: Judge, context: RequestContext, most_held: int, is_held: bool) -> None:
        self.held: list[Event] = []
        self._joined = 0  # how many of them have been joined with their neighbours
        self._attempt = attempt
        self._judge = judge
        self._context = context
        self._most_held = most_held
        self._is_held = is_held
        self._write = None if is_held else context.write
        self._delivered = 0  # of the characters written
        self._is_open = False  # not before the first text, which begins the reply and rules out a failover

    def offer(self, events: list[Event]) -> bool:
        if not (self._is_open and self._judge.passes_at_once(events)):
            return False
        if events and self._write:
            self._is_open = self._write(events)
            self._delivered = self._attempt.written
        else:
            self._hold(events)
        return True

    async def judged(self, events: list[Event]) -> list[Event]:
        """Return the events that the client is to get now. Raises ModelOutputError if too much is held back."""
        attempt, context = self._attempt, self._context
        if context.first_token is None and attempt.written and attempt.is_streamed:
            context.first_token = context.age
        if not self._judge.passes_at_once(events):
            with context.own_work():
                events = await self._judge.feed(events)
        if not self._is_held and context.note(events):
            self._delivered = attempt.written
        self._hold(events if self._is_held else [])
        self._is_open = attempt.written > 0 and (self._is_held or self._write is not None)
        return [] if self._is_held else events

    def _hold(self, events: list[Event]) -> None:
        self.held += events
        if len(self.held) > self._joined + _LOOSE:
            self.held[self._joined :] = joined(self.held[self._joined :])
            self._joined = len(self.held)
        if (size := self._attempt.written - self._delivered) > self._most_held:
            message = f"{size} characters of the answer are held back, and max_held_characters allows {self._most_held}"
            raise ModelOutputError(message, code="answer_too_long")
