"""Worker processes, for jobs whose cost a client's schema or a model's template decides.

A pattern can backtrack for longer than anyone will wait, in native code that holds the interpreter's lock. Only a
process can be stopped there. Each worker is ended by the kernel when its job has used up its CPU time.

Each worker is fed by a thread. One is always warm; another starts while all are busy, and ends when it has been idle.
The last free worker is kept for quick jobs: it tries the newest job, briefly, and leaves it to the others if that was
not enough. So slow jobs, however many, do not hold up a quick one.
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
from functools import partial
from typing import Any, TypeVar

from proxy.core.errors import GatewayError

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_WORKERS = 3
_BRIEF = 0.25  # seconds of CPU time
_BUSY = 0.05  # seconds on one job, after which another worker is started for those that wait
_IDLE = 60.0  # seconds
_MOST_MEMORY = 2 << 30  # bytes of address space
_CRASHES = (signal.SIGABRT, signal.SIGSEGV)  # as native code ends when it has used up its memory or its stack

_preloaded: list[str] = []


class OverrunError(Exception):
    """A job needed more time or memory than it was given."""


class WorkerLostError(GatewayError):
    """Something outside the gateway has ended a job's workers. The same request may succeed later."""

    status = 503
    kind = "unavailable_error"


@dataclass(eq=False)
class _Job:
    call: Callable[[], Any]
    limit: float
    future: Future[Any] = field(default_factory=Future)
    is_slow: bool = False
    has_lost_a_worker: bool = False

    def settle(self, result: Any, error: Exception | None) -> None:
        with suppress(InvalidStateError):  # nobody waits for it any more
            if error:
                self.future.set_exception(error)
            else:
                self.future.set_result(result)


class _Worker:
    def __init__(self) -> None:
        """Start the process, and return when it is ready. Raises OSError or EOFError if it does not start."""
        modules = ", ".join([*_preloaded, __name__])
        program = f"import sys; sys.path[:] = sys.argv[1:]; import {modules}; {__name__}._serve()"
        command, pipe = [sys.executable, "-P", "-c", program, *sys.path], subprocess.PIPE
        # Another thread may change the environment while the process starts, and Ctrl-C is for the gateway alone.
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ.copy(), process_group=0)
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

    def close(self) -> int:
        """End the process, and return the signal of which it has died."""
        atexit.unregister(self.process.kill)
        with suppress(OSError), self.process:
            self.process.kill()
        return -self.process.wait()


class _Pool:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[_Job] = []
        self._size = 0
        self._busy = 0
        self._unhurried = 0  # of the busy workers, those whose job has its whole limit

    def submit(self, job: _Job) -> None:
        with self._changed:
            self._waiting.append(job)
            if not self._size:
                self.grow()
            self._changed.notify()

    def grow(self) -> None:
        """Start a worker, unless one is free or starting."""
        with self._changed:
            if self._busy == self._size < _MOST_WORKERS:
                self._size += 1
                threading.Thread(target=self._keep_worker, name="worker", daemon=True).start()

    def _relieve(self, running: _Job) -> None:
        if self._waiting or running.is_slow:
            self.grow()

    def _keep_worker(self) -> None:
        try:
            is_needed = True
            while is_needed and threading.main_thread().is_alive():
                with closing(_Worker()) as worker:
                    is_needed = self._feed(worker)
        except (OSError, EOFError) as error:
            if threading.main_thread().is_alive():
                log.error("a worker process could not be started: %r", error)
            with self._changed:
                self._size -= 1
                while self._waiting and not self._size:
                    self._waiting.pop().settle(None, GatewayError("the gateway cannot start a worker process"))

    def _feed(self, worker: _Worker) -> bool:
        """Give jobs to `worker` for as long as it lives, and return whether another is needed in its place."""
        while True:
            with self._changed:
                if not (job := self._changed.wait_for(self._next, _IDLE)):
                    if self._size - self._busy > 1:
                        self._size -= 1
                        return False
                    continue
                if worker.process.poll() is not None:  # it was killed while idle
                    self._changed.notify()
                    return True
                self._waiting.remove(job)
                is_hurried = self._is_last_free
                self._busy += 1
                if not is_hurried:
                    self._unhurried += 1
            has_lived = worker.run(job, _BRIEF if is_hurried else job.limit, partial(self._relieve, job))
            ending = 0 if has_lived else worker.close()
            with self._changed:
                self._busy -= 1
                if not is_hurried:
                    self._unhurried -= 1
                if not has_lived:
                    self._after_loss(job, ending, is_hurried)
                    self._changed.notify()
                    return True
            del job  # it may hold a whole history

    def _after_loss(self, job: _Job, ending: int, was_hurried: bool) -> None:
        """Queue a job again, or fail it. Only its own timer, or a crash that repeats, shows that it is to blame."""
        if ending == signal.SIGPROF and was_hurried:
            job.is_slow = True
        elif ending == signal.SIGPROF or (job.has_lost_a_worker and ending in _CRASHES):
            job.settle(None, OverrunError())
        elif job.has_lost_a_worker:
            job.settle(None, WorkerLostError("the gateway's worker processes are being killed, perhaps for memory"))
        else:
            job.has_lost_a_worker = True
        self._waiting.append(job)  # `_next` drops one that is settled

    @property
    def _is_last_free(self) -> bool:
        return self._unhurried == _MOST_WORKERS - 1

    def _next(self) -> _Job | None:
        self._waiting = [job for job in self._waiting if not job.future.done()]
        quick = (job for job in reversed(self._waiting) if not job.is_slow)
        return next(quick if self._is_last_free else iter(self._waiting), None)


_pool = _Pool()


def preload(module: str) -> None:
    """Have each worker that starts from now on import `module` first, so that no job is charged for the import."""
    _preloaded.append(module)


def warm_up() -> None:
    """Start the first worker ahead of the first job."""
    _pool.grow()


async def run(call: Callable[[], T], limit: float) -> T:
    """Return or raise what `call` does in a worker. It must be a pure function that can be pickled.

    Raises OverrunError after `limit` seconds of CPU time, or WorkerLostError.
    """
    return await asyncio.wrap_future(submit(call, limit))


def submit(call: Callable[[], T], limit: float) -> Future[T]:
    """Do as `run` does, for a thread that may block."""
    _pool.submit(job := _Job(call, limit))
    return job.future


def _serve() -> None:
    """Be a worker, until the gateway closes the pipe."""
    os.nice(5)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to all, while open requests still need us
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    gc.freeze()
    outcome: tuple[Any, Exception | None] = None, None
    with suppress(EOFError, BrokenPipeError), os.fdopen(os.dup(sys.stdout.fileno()), "wb") as results:
        while True:
            pickle.dump(outcome, results)
            results.flush()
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
