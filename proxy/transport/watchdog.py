"""Making sure that whoever reads a response's body does not wait for ever."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

_LONGEST_TICK = 1.0  # seconds


@dataclass(slots=True)
class Filler:
    """The bytes of a body that have said nothing, such as the comments that a server sends while its model is stuck."""

    size: int = 0


class Watchdog:
    """A timer that fails a body after `silence` seconds without news, or when the connection closes under it.

    It looks once a tick, where aiohttp's own time-out would set a new timer for every token. And when a chunk's
    framing is broken, aiohttp 3.14 closes the connection but never tells the body's reader.
    """

    def __init__(
        self, response: aiohttp.ClientResponse, silence: float, on_life: Callable[[], None], filler: Filler
    ) -> None:
        self._content = response.content
        self._filler = filler
        self._transport = response.connection.transport if response.connection else None
        self._silence = silence
        self._on_life = on_life
        self._size = 0
        self._since = time.monotonic()
        self._was_closed = False
        self._wait()

    def close(self) -> None:
        """Stop watching."""
        self._timer.cancel()

    def _wait(self) -> None:
        tick = min(self._silence / 4, _LONGEST_TICK)
        # All watchdogs look at the same moments, since waking the process costs more than a look.
        delay = 1.5 * tick - (time.monotonic() + tick / 2) % tick
        self._timer = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        content, transport, now = self._content, self._transport, time.monotonic()
        size = content.total_bytes - self._filler.size
        if content.is_eof() or content.exception():
            return
        if not transport or transport.is_closing():
            if self._was_closed:  # a proper end has had a tick to show
                content.set_exception(aiohttp.ClientPayloadError("the connection was closed"))
            self._was_closed = True
        elif size != self._size:
            self._size, self._since = size, now
            self._on_life()
        elif not transport.is_reading():  # our client is the slow one
            self._since = now
        elif now - self._since > self._silence:
            content.set_exception(TimeoutError())
        self._wait()
