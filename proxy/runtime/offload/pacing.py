"""Keeping the work on one large request from holding the event loop, and with it every other stream.

Most requests take well under a millisecond, which a thread or a process would double. So a step first runs in place,
under a CPU timer that interrupts it. The rare one that needs longer starts again elsewhere. Steps must therefore be
pure functions.
"""

import asyncio
import gc
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

from proxy.runtime.offload import workers

T = TypeVar("T")

_IN_PLACE = 0.03  # seconds of CPU time
_NOTICEABLE = 0.002  # seconds, after which the loop gets a turn before the request's next step

_is_large = ContextVar("is_large", default=False)
_is_timing = False


class _Interrupted(BaseException):
    """A step has used up its time in place. This is not an Exception, so that no step catches it."""


def note_large_request() -> None:
    """Have the further steps of this task's request run elsewhere at once."""
    _is_large.set(True)


async def in_thread_if_slow(step: Callable[[], T]) -> T:
    """Run a step whose cost is in proportion to the request's size."""
    return await _paced(step, asyncio.to_thread)


async def in_worker_if_slow(step: Callable[[], T], limit: float) -> T:
    """Run a step of any cost. Raises `workers.OverrunError` after `limit` seconds of CPU time."""
    return await _paced(step, lambda step: workers.run(step, limit))


async def _paced(step: Callable[[], T], elsewhere: Callable[[Callable[[], T]], Awaitable[T]]) -> T:
    start = time.monotonic()
    if _is_large.get() or not (finished := _in_place(step)):
        note_large_request()
        return await elsewhere(step)
    if time.monotonic() - start > _NOTICEABLE:
        await asyncio.sleep(0)
    return finished[0]


def _in_place(step: Callable[[], T]) -> tuple[T] | None:
    global _is_timing
    if threading.current_thread() is not threading.main_thread():  # no other gets signals
        return None
    _handle_timer()
    gc.disable()  # a collection would be charged to the step, and other code's finalizers interrupted
    try:
        try:
            _is_timing = True
            signal.setitimer(signal.ITIMER_VIRTUAL, _IN_PLACE, _IN_PLACE)  # again, should a finalizer swallow the first
            return (step(),)
        finally:
            _is_timing = False
    except _Interrupted:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        gc.enable()


@cache
def _handle_timer() -> None:
    def interrupt(*_: object) -> None:
        if _is_timing:
            raise _Interrupted

    signal.signal(signal.SIGVTALRM, interrupt)
