"""Worker processes, for jobs whose cost a client's schema or a model's template decides.

A pattern can backtrack for longer than anyone will wait, in native code that holds the interpreter's lock. Only a
process can be stopped there. Each worker is ended by the kernel when its job has used up its CPU time.

There are three lanes, each a thread that feeds one process. The first is always warm. While it is busy, an express
lane opens: it tries the newest job, briefly, and leaves it to the others if that was not enough. So slow jobs, however
many, do not hold up a quick one. The spare lane opens when slow jobs wait. These two close when they have been idle.
"""

import asyncio
import atexit
import gc
import logging
import os
import pickle
import resource
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from proxy.errors import GatewayError

log = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST, _EXPRESS, _SPARE = range(3)
_BRIEF = 0.25  # seconds of CPU time, in the express lane
_BUSY = 0.05  # seconds on one job, after which another lane is opened
_IDLE = 60.0  # seconds
_MOST_MEMORY = 2 << 30  # bytes of address space
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import proxy.schema.compiler, {__name__}; {__name__}._serve()"


class OverrunError(Exception):
    """A job needed more time or memory than it was given."""


@dataclass(eq=False)
class _Job:
    call: Callable[[], Any]
    limit: float
    future: Future[Any] = field(default_factory=Future)
    is_slow: bool = False

    def settle(self, result: Any, error: Exception | None) -> None:
        with suppress(InvalidStateError):  # nobody waits for it any more
            if error:
                self.future.set_exception(error)
            else:
                self.future.set_result(result)


class _Worker:
    def __init__(self) -> None:
        """Start the process, and return when it is ready. Raises OSError or EOFError if it does not start."""
        command, pipe = [sys.executable, "-P", "-c", _PROGRAM, *sys.path], subprocess.PIPE
        # The environment is copied, since another thread may change it while the process starts.
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ.copy())
        assert self.process.stdin
        assert self.process.stdout
        self._jobs, self._results = self.process.stdin, self.process.stdout
        self._poll = select.poll()
        self._poll.register(self._results, select.POLLIN)
        atexit.register(self.process.kill)
        pickle.load(self._results)

    def run(self, job: _Job, limit: float, while_busy: Callable[[], None]) -> bool:
        """Settle the job, or return False if the process has not lived to finish it."""
        try:
            pickle.dump((job.call, limit), self._jobs)
            self._jobs.flush()
            while not self._poll.poll(_BUSY * 1000):
                if job.future.cancelled():
                    return False
                while_busy()
            job.settle(*pickle.load(self._results))
        except (OSError, EOFError, pickle.UnpicklingError):
            return False
        except Exception as error:  # the job or its result cannot be pickled, and the pipe is out of step
            job.settle(None, error)
            return False
        return True

    def close(self) -> None:
        atexit.unregister(self.process.kill)
        with suppress(OSError), self.process:
            self.process.kill()


class _Pool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Job] = []
        self._open: set[int] = set()

    def submit(self, job: _Job) -> None:
        with self._changed:
            self._waiting.append(job)
            self.open(_FIRST)
            self._changed.notify_all()

    def open(self, lane: int) -> None:
        with self._changed:
            if lane not in self._open:
                self._open.add(lane)
                threading.Thread(target=self._keep, args=(lane,), name=f"worker-{lane}", daemon=True).start()

    def _reinforce(self) -> None:
        with self._changed:
            self.open(_EXPRESS)
            if any(job.is_slow for job in self._waiting):
                self.open(_SPARE)

    def _keep(self, lane: int) -> None:
        """Keep a worker in `lane` until it is no longer needed."""
        try:
            is_needed = True
            while is_needed:
                with closing(_Worker()) as worker:
                    is_needed = self._feed(worker, lane)
        except Exception:
            log.exception("a worker process has failed")
            with self._changed:
                self._open.discard(lane)
                while self._waiting and _FIRST not in self._open:
                    self._waiting.pop().settle(None, GatewayError("the gateway's worker process has failed"))

    def _feed(self, worker: _Worker, lane: int) -> bool:
        """Give jobs to `worker` for as long as it lives, and return whether the lane needs another."""
        while job := self._next(lane):
            if worker.process.poll() is not None:  # it was killed while idle, which is not this job's doing
                self.submit(job)
                return True
            if not worker.run(job, _BRIEF if lane == _EXPRESS else job.limit, self._reinforce):
                if lane == _EXPRESS:
                    job.is_slow = True
                    self.submit(job)
                else:
                    job.settle(None, OverrunError())
                return True
        return False

    def _next(self, lane: int) -> _Job | None:
        """Wait for a job, or close the lane."""

        def candidate() -> _Job | None:
            self._waiting = [job for job in self._waiting if not job.future.done()]
            if lane == _EXPRESS:
                return next((job for job in reversed(self._waiting) if not job.is_slow), None)
            return next(iter(self._waiting), None)

        with self._changed:
            if job := self._changed.wait_for(candidate, None if lane == _FIRST else _IDLE):
                self._waiting.remove(job)
            else:
                self._open.discard(lane)
            return job


_pool = _Pool()


def warm_up() -> None:
    """Start the first worker ahead of the first job."""
    _pool.open(_FIRST)


async def run(call: Callable[[], T], limit: float) -> T:
    """Return or raise what `call` does in a worker. It must be a pure function that can be pickled.

    Raises OverrunError after `limit` seconds of CPU time.
    """
    _pool.submit(job := _Job(call, limit))
    result: T = await asyncio.wrap_future(job.future)
    return result


def _serve() -> None:
    """Be a worker, until the gateway closes the pipe."""
    os.nice(5)
    for number in (signal.SIGINT, signal.SIGTERM):  # they reach the whole group, while open requests still need us
        signal.signal(number, signal.SIG_IGN)
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    gc.freeze()
    outcome: tuple[Any, Exception | None] = None, None
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(outcome, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            outcome = _outcome_of(*pickle.load(sys.stdin.buffer))


def _outcome_of(call: Callable[[], Any], limit: float) -> tuple[Any, Exception | None]:
    signal.setitimer(signal.ITIMER_PROF, limit)  # its signal has no handler, and so ends the process
    try:
        return call(), None
    except MemoryError:
        return None, OverrunError()
    except Exception as error:
        return None, error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
