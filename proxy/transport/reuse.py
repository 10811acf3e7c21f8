"""Whether a server's connections may be used again, which saves each request the time to connect.

Up to b9222, llama-server hangs up after a stream without saying so, and each idle connection blocks one of its few
threads. Nothing tells its version. So one stream at a time asks for its connection to be kept, until one has shown.
"""

import asyncio
import time
from enum import Enum, auto

IDLE = 2.0  # seconds for which a connection is kept; llama-server and uvicorn keep theirs for 5

_TO_HANG_UP = 0.1  # seconds


class _Verdict(Enum):
    UNKNOWN = auto()
    KEEPS = auto()
    CLOSES = auto()


class Reuse:
    """What one server's connections have shown so far."""

    def __init__(self) -> None:
        self._verdict = _Verdict.UNKNOWN
        self._since = 0.0  # connections from before may lead to another server
        self._next_trial = 0.0

    @property
    def is_established(self) -> bool:
        """Whether the server has been seen to keep its connections."""
        return self._verdict is _Verdict.KEEPS

    def ask(self) -> bool:
        """Return whether the next stream is to use a kept connection, and to keep its own."""
        if self._verdict is _Verdict.UNKNOWN and (now := time.monotonic()) >= self._next_trial:
            self._next_trial = now + IDLE
            return True
        return self.is_established

    def note_end(self, transport: asyncio.BaseTransport, began: float) -> None:
        """Take note of the connection of a stream that has ended properly."""

        def look() -> None:
            if began >= self._since:
                self._verdict = _Verdict.CLOSES if transport.is_closing() else _Verdict.KEEPS

        if began < self._since:
            transport.close()
        elif self._verdict is _Verdict.UNKNOWN:
            self._next_trial = time.monotonic() + IDLE  # or the next would take this connection just as it is closed
            asyncio.get_running_loop().call_later(_TO_HANG_UP, look)

    def forget(self) -> None:
        """Start over, as another server may have the address. The next trial waits for idle connections to expire."""
        self._verdict, self._since = _Verdict.UNKNOWN, time.monotonic()
        self._next_trial = self._since + IDLE
