"""All that differs between Windows and the other systems, which are Linux and macOS."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import psutil

_start = partial(asyncio.create_subprocess_exec, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

if sys.platform != "win32":
    import resource

    APART: dict[str, Any] = {"start_new_session": True}
    """The options that keep a child process from getting the Ctrl-C that is meant for the gateway."""
    LOW_PRIORITY = min(os.nice(0) + 5, 19)
    STOP = signal.SIGTERM
    """The signal by which a service is asked to stop."""
    RELOAD: Sequence[signal.Signals] = (signal.SIGHUP,)

    # The watchdog reads a pipe that only the gateway can write to. However the gateway ends, SIGKILL too, the kernel
    # closes that pipe, and the watchdog kills the process group.
    _GUARDED = """
exec 3<&0 </dev/null
/bin/sh -c 'trap "" INT TERM; read _; kill -s KILL 0' <&3 >/dev/null 2>&1 &
exec "$@" 3<&-
"""

    def run(main: Coroutine[Any, Any, None]) -> None:
        """Run a server on the quickest event loop that the system has."""
        import uvloop

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (10240, 65536):  # a full queue needs more sockets than usual, and macOS may refuse the second
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
        uvloop.run(main)

    def on_signal(number: signal.Signals, handler: Callable[[], object]) -> None:
        """Have the running loop call `handler` for a signal."""
        asyncio.get_running_loop().add_signal_handler(number, handler)

    def cpu_seconds(process: psutil.Process) -> float:
        """Return the CPU time that a process has taken. Raises psutil.Error."""
        times = process.cpu_times()
        return times.user + times.system

    def is_crash(status: int) -> bool:
        """Tell whether a process has ended as native code does when it has used up its memory or its stack."""
        return -status in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS)

    def split_words(line: str) -> list[str]:
        """Split a command line as the system's shell does. Raises ValueError."""
        return shlex.split(line)

    @asynccontextmanager
    async def tethered(command: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start a program, with its output in a pipe. It and its children end with the context, or with the gateway."""
        lifeline, our_end = os.pipe()
        try:
            process = await _start("/bin/sh", "-c", _GUARDED, "sh", *command, stdin=lifeline, env=env, **APART)
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        finally:
            os.close(lifeline)
            os.close(our_end)

else:
    import win32api
    import win32con
    import win32job

    APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    LOW_PRIORITY = psutil.BELOW_NORMAL_PRIORITY_CLASS
    STOP = signal.SIGBREAK
    RELOAD: Sequence[signal.Signals] = ()

    def run(main: Coroutine[Any, Any, None]) -> None:
        """Run a server on asyncio's own event loop, since uvloop has no build for Windows."""
        asyncio.run(main)

    def on_signal(number: signal.Signals, handler: Callable[[], object]) -> None:
        """Have the running loop call `handler` for a signal."""
        loop = asyncio.get_running_loop()
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))

    def cpu_seconds(process: psutil.Process) -> float:
        """Return the CPU time of a process's threads, which Wine knows too. Raises psutil.Error."""
        return sum(thread.user_time + thread.system_time for thread in process.threads())

    def is_crash(status: int) -> bool:
        """Tell whether a process has ended with one of the system's own error codes."""
        return status >> 28 == 0xC

    def split_words(line: str) -> list[str]:
        """Split a command line in which a backslash belongs to a path. Raises ValueError."""
        words = shlex.shlex(line, posix=True)
        words.whitespace_split, words.escape, words.commenters = True, "", ""
        return list(words)

    @asynccontextmanager
    async def tethered(command: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start a program in a job, which the system ends when the gateway's handle to it is closed in any way."""
        job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(job, kind, limits)
        try:
            process = await _start(*command, stdin=subprocess.DEVNULL, env=env, **APART)
            with suppress(win32api.error):  # it has ended already
                rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
                win32job.AssignProcessToJobObject(job, win32api.OpenProcess(rights, False, process.pid))
            yield process
        finally:
            job.Close()
