"""Warm worker processes, for work whose cost a client decides.

A thread would not do: a regular expression that backtracks cannot be interrupted, and holds the GIL meanwhile. So a
guard measures the CPU time and the memory of each job, and kills the worker of one that takes too much. By the clock,
an innocent job would fail whenever the model keeps every core busy.

Slow jobs cannot starve quick ones. The last free worker takes the newest job, and gives it only a moment. One that
needs more then waits for one of the other workers.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import psutil

from proxy.core.errors import GatewayError
from proxy.runtime.offload.worker import Worker

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_WORKERS = 3
_BRIEF = 0.25  # seconds of CPU time
_TICK = 0.05  # seconds between two looks of the guard
_IDLE = 60.0  # seconds
_MOST_MEMORY = 2 << 30  # bytes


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
                self.future.set_exception(OverrunError() if isinstance(error, MemoryError) else error)
            else:
                self.future.set_result(result)


@dataclass(eq=False)
class _Run:
    """One job on one worker."""

    job: _Job
    worker: Worker
    is_hurried: bool
    began: float | None = None
    """The worker's CPU time when the guard first saw this run, which most runs are too short for."""
    was_stopped: bool = False

    def check(self) -> float:
        """Kill the worker if the job takes too much, or is no longer wanted. Return the CPU time that it has taken."""
        try:
            seconds, memory = self.worker.usage()
        except psutil.Error:
            return 0
        if self.began is None:
            self.began = seconds
        spent, limit = seconds - self.began, _BRIEF if self.is_hurried else self.job.limit
        if spent > limit or memory > _MOST_MEMORY or self.job.future.cancelled():
            self.was_stopped = True
            self.worker.kill()
        return spent

    def take_loss(self, has_crashed: bool) -> None:
        """Fail the job, or mark it for another run. Only the guard, or a crash that repeats, shows its fault."""
        job = self.job
        if self.was_stopped and self.is_hurried:
            job.is_slow = True
        elif self.was_stopped or (has_crashed and job.has_lost_a_worker):
            job.settle(None, OverrunError())
        elif job.has_lost_a_worker:
            job.settle(None, WorkerLostError("the gateway's worker processes are being killed, perhaps for memory"))
        else:
            job.has_lost_a_worker = True


class _Pool:
    """The workers, each with a thread that feeds it, and the guard's thread."""

    def __init__(self) -> None:
        self.modules: list[str] = []
        self._changed = threading.Condition()
        self._waiting: list[_Job] = []
        self._runs: set[_Run] = set()
        self._size = 0
        self._is_guarded = False

    def submit(self, job: _Job) -> None:
        with self._changed:
            self._waiting.append(job)
            if not self._size:
                self.grow()
            self._changed.notify()

    def grow(self) -> None:
        """Start a worker, unless one is free or starting."""
        with self._changed:
            if len(self._runs) == self._size < _MOST_WORKERS:
                self._size += 1
                threading.Thread(target=self._keep_worker, name="worker", daemon=True).start()

    def _keep_worker(self) -> None:
        try:
            is_needed = True
            while is_needed and threading.main_thread().is_alive():
                with closing(Worker(self.modules)) as worker:
                    is_needed = self._feed(worker)
        except (OSError, EOFError, psutil.Error) as error:
            if threading.main_thread().is_alive():
                log.error("a worker process could not be started: %r", error)
            with self._changed:
                self._size -= 1
                while self._waiting and not self._size:
                    self._waiting.pop().settle(None, GatewayError("the gateway cannot start a worker process"))

    def _feed(self, worker: Worker) -> bool:
        """Give jobs to `worker` for as long as it lives, and return whether another is needed in its place."""
        while True:
            with self._changed:
                job = self._changed.wait_for(self._next, _IDLE)
                if not job and self._size - len(self._runs) > 1:
                    self._size -= 1
                    return False
                if not worker.is_alive:
                    self._changed.notify()
                    return True
                run = job and self._begin(job, worker)
            if run and not self._finish(run):
                return True
            del job, run  # they may hold a whole history

    def _begin(self, job: _Job, worker: Worker) -> _Run:
        run = _Run(job, worker, is_hurried=self._is_last_free)
        self._waiting.remove(job)
        self._runs.add(run)
        if not self._is_guarded:
            self._is_guarded = True
            threading.Thread(target=self._guard, name="guard", daemon=True).start()
        return run

    def _finish(self, run: _Run) -> bool:
        """Wait for a run's end, and return whether its worker can take another."""
        outcome = run.worker.run(run.job.call, run.job.limit)
        with self._changed:
            self._runs.remove(run)
            if outcome:
                run.job.settle(*outcome)
            else:
                run.take_loss(has_crashed=run.worker.close())
                self._waiting.append(run.job)  # `_next` drops it if it is settled
                self._changed.notify()
        return bool(outcome) and not run.was_stopped

    def _guard(self) -> None:
        """Watch the runs for as long as there are any, and start another worker while one is slow or holds up a job."""
        while True:
            time.sleep(_TICK)
            with self._changed:
                if not self._runs:
                    self._is_guarded = False
                    return
                was_seen = any(run.began is not None for run in self._runs)
                longest = max([run.check() for run in self._runs])
                if longest > _BRIEF or (was_seen and self._waiting):
                    self.grow()

    @property
    def _is_last_free(self) -> bool:
        return sum(not run.is_hurried for run in self._runs) == _MOST_WORKERS - 1

    def _next(self) -> _Job | None:
        self._waiting = [job for job in self._waiting if not job.future.done()]
        quick = (job for job in reversed(self._waiting) if not job.is_slow)
        return next(quick if self._is_last_free else iter(self._waiting), None)


_pool = _Pool()


def preload(module: str) -> None:
    """Have each worker that starts from now on import `module` first, so that no job is charged for the import."""
    _pool.modules.append(module)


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
    job = _Job(call, limit)
    _pool.submit(job)
    return job.future
