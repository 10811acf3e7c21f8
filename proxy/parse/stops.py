"""Ending an answer before the model does: at a stop string, or where it goes on after its calls.

Stop strings are matched here because llama-server loses text that only resembles one, and matches in reasoning.
"""

from collections.abc import Sequence

from proxy.events import CallEnded, Content, Event, Progress, Repair, Repaired


class StopFilter:
    """Ends the events at the first stop string to be completed in their content."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.matched: str | None = None
        self._stops = stops
        self._held = Content("")

    def feed(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if self.matched:
                break
            if isinstance(event, Content):
                passed += self._content(event)
            elif isinstance(event, Repaired | Progress):
                passed.append(event)
            else:
                passed += *self.flush(), event
        return passed

    def flush(self) -> list[Event]:
        held, self._held = self._held, Content("")
        return [held] if held.text else []

    def _content(self, event: Content) -> list[Event]:
        text = self._held.text + event.text
        offset = event.offset - len(self._held.text)
        if matches := [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]:
            _, safe, self.matched = min(matches)
            self._held = Content("")
        else:
            safe = min(_beginning_of(stop, text) for stop in self._stops)
            self._held = Content(text[safe:], offset + safe)
        return [Content(text[:safe], offset)] if safe else []


class EndAfterCalls:
    """Ends the events at the first text that follows a call.

    A model that was not trained for tools goes on to invent the result. A grammar cannot end its turn, since it
    would take the `<` of `<result>` for the beginning of another call, and force one.
    """

    def __init__(self) -> None:
        self.has_ended = False
        self._has_called = False

    def feed(self, events: list[Event]) -> list[Event]:
        passed: list[Event] = []
        for event in events:
            if self.has_ended:
                break
            self._has_called |= isinstance(event, CallEnded)
            if not (self._has_called and isinstance(event, Content)):
                passed.append(event)
            elif event.text.strip():
                self.has_ended = True
                passed.append(Repaired(Repair.TEXT_AFTER_CALLS))
        return passed


def _beginning_of(stop: str, text: str) -> int:
    """Where the longest end of `text` that could grow into `stop` begins."""
    at = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
