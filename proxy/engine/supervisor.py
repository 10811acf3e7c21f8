"""Keeping the engine running. One task owns the process; everyone else only waits for it."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import aiohttp

from proxy.core.errors import BackendUnavailableError, SetupError
from proxy.engine.launch import Launch
from proxy.runtime import system

log = logging.getLogger(__name__)

# In seconds.
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
_STABLE_AFTER = 60.0  # an engine that ran this long starts its back-off afresh
_TERMINATE_GRACE = 1.5  # some builds ignore SIGTERM while a stream is open
_POLL_INTERVAL = 0.05


class Supervisor:
    """An async context manager that runs the engine's process, and restarts it when it ends.

    An engine that fails before it was ever ready is misconfigured, and is not tried again. Any other is.
    """

    def __init__(self, launch: Launch, on_restart: Callable[[], None]) -> None:
        self.api_key = secrets.token_urlsafe()
        """The engine's key, which keeps other programs, and web pages, from using its port."""
        self._launch = launch
        self._on_restart = on_restart
        self._url = ""
        self._ready = asyncio.Event()
        self._first_start: asyncio.Future[str | None] = asyncio.Future()
        self._last_lines: deque[str] = deque(maxlen=20)

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._supervise())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def started(self) -> None:
        """Wait for the first start, however long the model takes to load. Raises `SetupError` if it fails."""
        if failure := await asyncio.shield(self._first_start):
            raise SetupError(f"{self._launch.engine} could not start: {failure}")

    async def address(self, patience: float) -> str:
        """Return the engine's URL once it is ready. Raises `BackendUnavailableError` after `patience` seconds."""
        if not self._ready.is_set():
            try:
                await asyncio.wait_for(self._ready.wait(), patience)
            except TimeoutError:
                state = "restarting" if self._first_start.done() else "loading the model"
                raise BackendUnavailableError(f"the engine is {state}") from None
        return self._url

    async def _supervise(self) -> None:
        delay = _FIRST_DELAY
        while True:
            began = time.monotonic()
            try:
                failure = await self._run_once()
            except OSError as error:
                failure = str(error)
            if not self._first_start.done():
                self._first_start.set_result(failure)
                return
            if time.monotonic() - began > _STABLE_AFTER:
                delay = _FIRST_DELAY
            log.error("%s will be restarted in %g s: %s", self._launch.engine, delay, failure)
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)
            self._on_restart()

    async def _run_once(self) -> str:
        """Run the engine until it ends, and return why it did."""
        port = _free_port()
        self._url = f"http://127.0.0.1:{port}"
        self._last_lines.clear()
        command = *self._launch.command, "--host", "127.0.0.1", "--port", str(port)
        # Without GGML_NO_BACKTRACE, an abort first attaches a debugger, which can take minutes.
        variables = os.environ | {"LLAMA_API_KEY": self.api_key, "GGML_NO_BACKTRACE": "1"}
        async with system.tethered(command, variables) as process:
            status = await self._attend(process)
        summary = f"it {_ending(status)}." + (" Its last lines:" if self._last_lines else "")
        return "\n  ".join([summary, *self._last_lines])

    async def _attend(self, process: asyncio.subprocess.Process) -> int:
        assert process.stdout
        logging_task = asyncio.create_task(self._log(process.stdout))
        waiting_task = asyncio.create_task(self._wait_until_ready())
        try:
            return await process.wait()
        finally:
            waiting_task.cancel()
            self._ready.clear()
            for end in (process.terminate, process.kill):
                with suppress(ProcessLookupError, TimeoutError):
                    end()
                    await asyncio.wait_for(process.wait(), _TERMINATE_GRACE)
            with suppress(TimeoutError):
                await asyncio.wait_for(logging_task, 1)

    async def _wait_until_ready(self) -> None:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as http:
            while True:
                with suppress(aiohttp.ClientError, TimeoutError):
                    async with http.get(f"{self._url}/health") as response:
                        if response.status == 200:
                            break
                await asyncio.sleep(_POLL_INTERVAL)
        self._ready.set()
        if self._first_start.done():
            log.info("%s is ready again", self._launch.engine)
        else:
            self._first_start.set_result(None)

    async def _log(self, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            with suppress(ValueError):  # a line over the stream's limit, which the stream then drops
                if line := (await output.readline()).decode(errors="replace").rstrip():
                    self._last_lines.append(line[:300])
                    log.debug("engine: %s", line)
                    if not self._first_start.done() and (warning := self._launch.warning_for(line)):
                        log.warning("%s", warning)


def _ending(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with {status}"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
