"""The way of one attempt's events to the client: judged, and then sent on or held."""

from typing import Protocol

from proxy.core.errors import ModelOutputError
from proxy.core.events import Event, Outlet, joined
from proxy.pipeline.context import RequestContext
from proxy.pipeline.judge import Judge

_LOOSE = 256  # events; a long answer that is kept token by token takes long to put together at its end


class Source(Protocol):
    written: int
    """Characters so far."""
    is_streamed: bool


class Delivery:
    """Most batches are a little more text, and go `express`. The others go through `judged`, and then up the stack."""

    def __init__(
        self,
        source: Source,
        judge: Judge,
        context: RequestContext,
        most_held: int,
        is_held: bool,
        outlet: Outlet | None,
    ) -> None:
        self.held: list[Event] = []
        self._joined = 0  # how many of them have been joined with their neighbours
        self._source = source
        self._judge = judge
        self._context = context
        self._most_held = most_held
        self._is_held = is_held
        self._outlet = outlet
        self._delivered = 0  # of the characters written
        self._is_open = False  # not before the first text, which begins the reply and rules out a failover

    def express(self, events: list[Event]) -> bool:
        """Whether it has dealt with them."""
        if not (self._is_open and self._judge.passes_at_once(events)):
            return False
        if events and self._outlet and not self._is_held:
            self._is_open = self._outlet(events)
            self._delivered = self._source.written
        else:
            self._hold(events)
        return True

    async def judged(self, events: list[Event]) -> list[Event]:
        """Those that the client is to get now."""
        source, context = self._source, self._context
        if context.first_token is None and source.written and source.is_streamed:
            context.first_token = context.age
        if not self._judge.passes_at_once(events):
            with context.own_work():
                events = await self._judge.feed(events)
        if not self._is_held and context.note(events):
            self._delivered = source.written
        self._hold(events if self._is_held else [])
        self._is_open = source.written > 0 and (self._is_held or self._outlet is not None)
        return [] if self._is_held else events

    def _hold(self, events: list[Event]) -> None:
        self.held += events
        if len(self.held) > self._joined + _LOOSE:
            self.held[self._joined :] = joined(self.held[self._joined :])
            self._joined = len(self.held)
        if (size := self._source.written - self._delivered) > self._most_held:
            message = f"{size} characters of the answer are held back, and max_held_characters allows {self._most_held}"
            raise ModelOutputError(message, code="answer_too_long")
