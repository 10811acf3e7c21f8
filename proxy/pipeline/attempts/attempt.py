"""What the pipeline knows of an attempt, whichever path it takes."""

from typing import Protocol

from proxy.core.events import Usage
from proxy.core.sinks import Sink
from proxy.pipeline.attempts.answer import Answer


class Attempt(Protocol):
    """One answer of the model, from the request to the last event."""

    answer: Answer
    written: int
    """The characters that the model has written so far."""
    is_streamed: bool
    """Whether the backend sends them as they are written."""
    starts_in_reasoning: bool
    """Whether the prompt may have opened the reasoning."""
    owes_answer: bool
    """Whether a turn that ends with reasoning alone is to be asked again. That is known at its end."""

    @property
    def usage(self) -> Usage:
        """The tokens spent so far."""

    async def run(self, sink: Sink) -> None:
        """Ask the backend, and give the events to `sink`. The last is `Finished`. Raises GatewayError."""
