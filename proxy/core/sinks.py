"""The one road of events: down a chain of sinks, from the backend's connection to the client's.

Waking a task for each token would cost more than parsing it. So a sink is a plain function, which the connection's
callback can call. Where it has to wait for something, it returns the rest of its work, and nothing more is read from
the backend until the request's task has done that. This keeps the order and the flow control.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from proxy.core.events import Event

Pending = Callable[[], Awaitable[None]]
"""The rest of a sink's work. It is no coroutine yet, since it is never begun if the client has left."""
Sink = Callable[[list[Event]], Pending | None]
"""A function that takes the next events of one choice. An empty list says only that the backend is at work."""
ReplySink = Callable[[int, list[Event]], Pending | None]
"""A function that takes the index of a choice, and its next events."""


async def nothing() -> None:
    """Be the pending work of a callback that only has to wake its task."""


async def deliver(sink: Sink, events: list[Event]) -> None:
    """Give events to a sink, and do any work that it leaves pending."""
    if pending := sink(events):
        await pending()


async def follow(stream: AsyncGenerator[Pending], is_over: Callable[[], bool]) -> None:
    """Do the work that a backend's stream leaves pending, until it ends or `is_over` says to hang up."""
    async with aclosing(stream):
        async for pending in stream:
            await pending()
            if is_over():
                return


def tapped(sink: ReplySink, observe: Callable[[int, list[Event]], None]) -> ReplySink:
    """Return a sink that shows all events to an observer on their way to `sink`."""

    def send(choice: int, events: list[Event]) -> Pending | None:
        observe(choice, events)
        return sink(choice, events)

    return send
