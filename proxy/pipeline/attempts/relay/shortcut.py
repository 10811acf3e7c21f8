"""The way of a healthy token past the steps that would only hand it on.

A step names its *stops*: the characters without which it would pass on any further text, unchanged and at once. They
are None while it holds text back or has to see everything. Text that bypasses the steps is shown to them later, in one
piece, which leaves them as they would have been because they do not depend on where text is cut.
"""

from functools import lru_cache

from proxy.backends.chat.delta import Delta, Field
from proxy.core.events import Content, Event, Reasoning

TextEventType = type[Content | Reasoning]
Stops = frozenset[str] | None

NO_STOPS = frozenset[str]()


@lru_cache(maxsize=256)
def union(*steps: Stops) -> Stops:
    """Return the stops of several steps in a row."""
    return None if None in steps else NO_STOPS.union(*filter(None, steps))


class Shortcut:
    """The fast path that turns the text of one field straight into events of one kind."""

    def __init__(self, field: Field, kind: TextEventType, stops: frozenset[str]) -> None:
        self._is_content = field == "content"
        self._kind = kind
        self._is_harmless = stops.isdisjoint
        self._texts: list[str] = []

    def feed(self, delta: Delta) -> list[Event] | None:
        """Return the event for `delta`, or None if that has to go the long way."""
        text, other = (delta.content, delta.reasoning) if self._is_content else (delta.reasoning, delta.content)
        if not text or other or delta.calls or delta.tool_was_run or not self._is_harmless(text):
            return None
        self._texts.append(text)
        return [self._kind(text)]

    def bypassed(self) -> Delta | None:
        """Return all the text that has come this way, if any has."""
        if not (text := "".join(self._texts)):
            return None
        return Delta(content=text) if self._is_content else Delta(reasoning=text)
