"""One worker process, as the gateway sees it."""

import atexit
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psutil

from proxy.runtime import system
from proxy.runtime.offload import worker_main
from proxy.runtime.offload.worker_main import Outcome


class Worker:
    """A process that has imported `modules`. Creating one waits for that, and raises OSError or EOFError."""

    def __init__(self, modules: Sequence[str]) -> None:
        main = worker_main.__name__
        program = f"import sys; sys.path[:] = sys.argv[1:]; import {', '.join([*modules, main])}; {main}.serve()"
        command, pipe = [sys.executable, "-P", "-c", program, *sys.path], subprocess.PIPE
        # Another thread may change the environment while the process starts.
        self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ.copy(), **system.APART)
        assert self._child.stdin
        assert self._child.stdout
        self._calls, self._outcomes = self._child.stdin, self._child.stdout
        atexit.register(self.kill)
        self._process = psutil.Process(pickle.load(self._outcomes))  # on Windows the child is only a launcher
        self._process.nice(system.LOW_PRIORITY)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def usage(self) -> tuple[float, int]:
        """Return its seconds of CPU time so far, and its bytes of memory. Raises psutil.Error."""
        return system.cpu_seconds(self._process), self._process.memory_info().rss

    def run(self, call: Callable[[], Any], limit: float) -> Outcome | None:
        """Return the outcome of a call, or None if the process has not lived to give it."""
        try:
            data = pickle.dumps((call, limit))
        except Exception as error:
            return None, error
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            self._calls.write(data)
            self._calls.flush()
            outcome: Outcome = pickle.load(self._outcomes)
            return outcome
        return None

    def kill(self) -> None:
        """End the process at once."""
        self._child.kill()

    def close(self) -> bool:
        """End the process, and return whether it had crashed."""
        atexit.unregister(self.kill)
        with suppress(OSError), self._child:
            self.kill()
        return system.is_crash(self._child.wait())
