"""Ending an answer before the model does: at a stop string, or where it goes on after its calls.

Stop strings are matched here because llama-server loses text that only resembles one, and matches in reasoning.
"""

import re
from bisect import bisect_right
from collections.abc import Sequence

from proxy.core.events import CallEnded, Content, Event, Progress, Repaired
from proxy.core.repairs import Repair


class StopFilter:
    """A filter that ends the events at the first stop string to be completed in their content, of however many."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.matched: str | None = None
        self._stops: list[str] = []  # sorted, less those that begin with another, which would always be first
        for stop in sorted(stops):
            if not (self._stops and stop.startswith(self._stops[-1])):
                self._stops.append(stop)
        self._longest = max(map(len, self._stops))
        self._initials = re.compile(f"[{re.escape(''.join({stop[0] for stop in self._stops}))}]")
        self._held = Content("")
        self._begun: list[int] = []  # the places in it at which a stop string may have begun

    def feed(self, events: list[Event]) -> list[Event]:
        """Return the events up to a stop string, holding back content that may be the beginning of one."""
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
        """Release the content that is held back."""
        held, self._held, self._begun = self._held, Content(""), []
        return [held] if held.text else []

    def _content(self, event: Content) -> list[Event]:
        held, stops = len(self._held.text), self._stops
        text, offset = self._held.text + event.text, event.offset - held
        matches, begun = [], []
        for at in [*self._begun, *(found.start() for found in self._initials.finditer(text, held))]:
            place = bisect_right(stops, rest := text[at : at + self._longest])
            if place and rest.startswith(stop := stops[place - 1]):
                matches.append((at + len(stop), at, stop))
            elif place < len(stops) and stops[place].startswith(rest):
                begun.append(at)
        if matches:
            _, safe, self.matched = min(matches)
            self.flush()
        else:
            safe = begun[0] if begun else len(text)
            self._held, self._begun = Content(text[safe:], offset + safe), [at - safe for at in begun]
        return [Content(text[:safe], offset)] if safe else []


class EndAfterCalls:
    """A filter that ends the events at the first text that follows a call.

    A model that was not trained for tools goes on to invent the result. A grammar cannot end its turn, since it
    would take the `<` of `<result>` for the beginning of another call, and force one. A model that `knows_calls` may
    mean what it says there, so its turn ends only at text that begins like a result, and not at prose.
    """

    def __init__(self, knows_calls: bool = False) -> None:
        self.has_ended = False
        self._knows_calls = knows_calls
        self._blank: list[Event] | None = None  # what has come since a call, for as long as it is white space

    def feed(self, events: list[Event]) -> list[Event]:
        """Return the events that come before such text, and a repair in its place."""
        passed: list[Event] = []
        for event in events:
            if self.has_ended:
                break
            if self._blank is None or not isinstance(event, Content):
                passed.append(event)
                self._blank = [] if isinstance(event, CallEnded) else self._blank
            elif not (text := event.text.lstrip()):
                self._blank.append(event)
            elif self._knows_calls and text[0] not in "<[{`":
                passed += *self._blank, event
                self._blank = None
            else:
                self.has_ended = True
                passed.append(Repaired(Repair.TEXT_AFTER_CALLS))
        return passed
