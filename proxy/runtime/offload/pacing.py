"""Keeping the work on one large request from holding the event loop, and with it every other stream.

The steps of a small request take well under a millisecond, which a thread would double. So they run in place, and
those of a large request in a thread. Which of the two a request is follows from its size, before the work begins.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

LARGE = 32 << 10
"""The bytes from which a request is large."""

_size = ContextVar("size", default=0)


def weigh(size: int) -> None:
    """Add to the size of this task's request: its body, what it has loaded, or work that is worth so many bytes."""
    _size.set(_size.get() + size)


async def paced(step: Callable[[], T]) -> T:
    """Run a step whose cost is in proportion to the request's size."""
    if _size.get() < LARGE:
        return step()
    return await asyncio.to_thread(step)
