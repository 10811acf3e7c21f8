"""Work whose cost a client's schema decides, run so that it cannot stall other clients.

A pattern can backtrack and a schema can branch for longer than anyone will wait, and a thread would not help:
the regular expression engine holds the interpreter's lock. So a job first runs in place, under a CPU timer that
interrupts it. The rare one that needs longer starts again in a child process, under a longer timer.

Jobs must be pure functions, and import nothing, since they can be stopped at any point.
"""

import asyncio
import gc
import os
import pickle
import resource
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

LONGEST = 5.0  # seconds of CPU time

_MOST_CHILDREN = 2
_children: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class Overrun(BaseException):
    """The result of a job that ran out of time. Not an Exception, so that no job catches it."""


async def run_each(job: Callable[..., T], arguments: Sequence[tuple[Any, ...]], in_place: float) -> list[T | Overrun]:
    """Each job may take `in_place` seconds here. From the first that needs more, they are the child's."""
    results: list[T | Overrun] = []
    while in_place and len(results) < len(arguments) and threading.current_thread() is threading.main_thread():
        if results:
            await asyncio.sleep(0)
        if isinstance(result := _timed(job, arguments[len(results)], in_place), Overrun):
            break
        results.append(result)
    if rest := arguments[len(results) :]:
        results += await _in_child(job, rest)
    return results


def _timed(job: Callable[..., T], arguments: tuple[Any, ...], seconds: float) -> T | Overrun:
    running = True

    def interrupt(*_: object) -> None:
        if running:
            raise Overrun

    signal.signal(signal.SIGVTALRM, interrupt)
    gc.disable()  # a collection would be charged to the job, and other code's finalizers interrupted
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)  # again, should a finalizer swallow the first
        return job(*arguments)
    except Overrun:
        return Overrun()
    finally:
        running = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        gc.enable()


async def _in_child(job: Callable[..., T], arguments: Sequence[tuple[Any, ...]]) -> list[T | Overrun]:
    async with _children.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_MOST_CHILDREN)):
        pipe = asyncio.subprocess.PIPE
        command = sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"
        child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
        try:
            output, _ = await child.communicate(pickle.dumps((job, arguments)))
        finally:
            with suppress(ProcessLookupError):
                child.kill()
    return [Overrun() for _ in arguments] if child.returncode else list(pickle.loads(output))


def _serve() -> None:
    """The child. Once a second job has run out of time, the rest are not tried."""
    os.nice(10)
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    job, arguments = pickle.load(sys.stdin.buffer)
    results, overruns = [], 0
    for each in arguments:
        results.append(_timed(job, each, LONGEST) if overruns < 2 else Overrun())
        overruns += isinstance(results[-1], Overrun)
    pickle.dump(results, sys.stdout.buffer)
