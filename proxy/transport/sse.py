"""Server-sent events, in every framing that the standard allows and in two that it does not."""

import codecs
from itertools import repeat

from proxy.core.errors import BackendError

LONGEST_EVENT = 64 << 20


class EventDecoder:
    """A reader of server-sent events."""

    def __init__(self) -> None:
        self._begun: list[bytes] = []  # of a line
        self._size = 0  # of the event so far
        self._data: list[bytes] = []
        self._is_error = False
        self._after_return = False
        self.is_between = True
        """Whether nothing of the next event has come yet."""

    def feed(self, data: bytes) -> list[tuple[bytes, bool]]:
        """Return the data of each event that is now complete, and whether it reports an error. Raises BackendError."""
        if self.is_between and data.startswith(b"data: ") and data.endswith(b"\n\n") and b"\r" not in data:
            plain = data[6:-2].split(b"\n\ndata: ")
            if data.count(b"\n") == 2 * len(plain):  # whole events of one line each, as nearly all tokens come
                return list(zip(plain, repeat(False)))

        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._size += len(data)
        if self._size > LONGEST_EVENT:
            raise BackendError(f"the backend sent an event of over {LONGEST_EVENT} bytes")

        *lines, rest = data.split(b"\n")
        if lines and self._begun:
            lines[0], self._begun = b"".join([*self._begun, lines[0]]), []
        if rest:
            self._begun.append(rest)
        events = []
        for line in lines:
            if line:
                self._read_field(line)
                continue
            if self._data:
                events.append((b"\n".join(self._data), self._is_error))
            self._data, self._is_error, self._size = [], False, len(rest)
        self.is_between = not (self._begun or self._data or self._is_error or self._after_return)
        return events

    def finish(self) -> list[tuple[bytes, bool]]:
        """Return the last event, after which some servers leave out the blank line."""
        self._after_return = False
        return self.feed(b"\n\n")

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        value = value.removeprefix(b" ")
        if name in (b"data", b"error"):  # llama-server b6441 has a field of the second name
            self._data.append(value)
        if name == b"error" or (name, value) == (b"event", b"error"):
            self._is_error = True
