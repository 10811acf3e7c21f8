"""What the pipeline knows of an attempt, whichever path it takes."""

from collections.abc import AsyncGenerator
from typing import Protocol

from proxy.attempts.answer import Answer
from proxy.core.events import Event, EventSink, Usage


class Attempt(Protocol):
    """One answer of the model, from the request to the last event."""

    answer: Answer
    written: int
    """The characters that the model has written so far."""
    is_streamed: bool
    """Whether the backend sends them as they are written."""
    starts_in_reasoning: bool
    """Whether the prompt may have opened the reasoning."""

    @property
    def usage(self) -> Usage:
        """The tokens spent so far."""

    def events(self, sink: EventSink) -> AsyncGenerator[list[Event]]:
        """Ask the backend, and yield the events that `sink` does not take. Raises GatewayError.

        The last event is `Finished`. An empty list says only that the backend is at work.
        """
