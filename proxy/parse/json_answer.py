"""The one JSON value in the content of an answer that must be JSON."""

import re
from collections.abc import Collection
from contextlib import suppress

from proxy.core.buffers import text_buffer
from proxy.core.events import Content, Event, Repair, Repaired
from proxy.parse.json_text import decode, read_container, read_string
from proxy.parse.reader import CutOff, Malformed, Reader, Step

_PROSE = re.compile(r"[^{}\[\]]+")
_REST = re.compile(r".+", re.DOTALL)
_FENCE = re.compile(r"```[\w-]*+[ \t]*+\n(.*?)```", re.DOTALL)
_AFTER = {"{": '"}', "[": '"{[]-0123456789tfn'}  # what tells JSON from a bracket in prose
_TYPES = {"{": "object", "[": "array"}


class JsonAnswer:
    """A filter that holds content until the JSON value starts, passes the value on as it arrives, and drops the rest.

    `types` says what the value may be. A number or a constant is taken only where it is the whole answer,
    perhaps in a code fence, since prose is full of numbers.
    """

    def __init__(self, types: Collection[str]) -> None:
        self._written = text_buffer()
        self._types = types
        self._reader = Reader()
        self._events: list[Event] = []
        self._repairs: set[Repair] = set()
        self._shift = 0  # from an offset in the content to one in the raw output
        self._pieces: list[str] = []  # of the value, to go out as one event
        self._offset = 0  # of the first of them
        self._has_value = False
        self._steps = self._read()

    def feed(self, events: list[Event]) -> list[Event]:
        """Return the events with their content cut down to the JSON value."""
        for event in events:
            if isinstance(event, Content):
                self._written.write(event.text)
                self._shift = event.offset - self._reader.offset - len(self._reader.unread)
                self._reader.feed(event.text)
                self._read_on()
            else:
                self._events.append(event)
        events, self._events = self._events, []
        return events

    def finish(self, cut: bool, has_calls: bool = False) -> list[Event]:
        """Return the last events, with the repairs made. `cut` says that the token limit ended the text.

        A whole turn with neither a value nor a call will be refused, so dropping its text has repaired nothing.
        """
        self._reader.end(cut)
        with suppress(CutOff):
            self._read_on()
        repairs = self._repairs if self._has_value or has_calls or cut else ()
        return self.feed([*map(Repaired, sorted(repairs))])

    def _read_on(self) -> None:
        try:
            next(self._steps, None)
        finally:
            if self._pieces:
                self._deliver("".join(self._pieces), self._offset)
                self._pieces.clear()

    def _read(self) -> Step[None]:
        reader = self._reader
        if "string" in self._types and (quote := (yield from reader.look('"'))):
            reader.consume(quote.end - 1)
            with suppress(Malformed):
                yield from read_string(reader, self._send, self._repairs)
        elif (yield from self._find_container()):
            with suppress(Malformed):  # validation will say what is wrong with it
                yield from read_container(reader, self._send, self._repairs)
        else:
            self._send_scalar()
        yield from reader.run(_REST, self._drop)

    def _find_container(self) -> Step[bool]:
        """Drop text up to an object or array that may be the answer, and return whether there is one.

        It is never inside other brackets: a part of a wrong or malformed value must not be taken for the answer.
        """
        reader, depth = self._reader, 0
        while bracket := (yield from reader.run(_PROSE, self._drop)):
            begins_json = bracket in _AFTER and (
                (yield from reader.look(_AFTER[bracket], 1)) or (reader.cut and (yield from reader.ends(1)))
            )
            if not begins_json:
                depth = depth + 1 if bracket in _AFTER else max(depth - 1, 0)
                self._drop(reader.consume(1))
            elif not depth and _TYPES[bracket] in self._types:
                return True
            else:
                try:
                    yield from read_container(reader, self._drop, set())
                except Malformed:
                    depth += 1
        return False

    def _send_scalar(self) -> None:
        whole = self._written.getvalue()
        fenced = _FENCE.search(whole)
        text = (fenced[1] if fenced else whole).strip()
        with suppress(Malformed):
            if not isinstance(decode(text), dict | list):
                self._repairs = {Repair.TEXT_AROUND_JSON} if fenced else set()
                self._deliver(text, self._shift + whole.index(text, fenced.start(1) if fenced else 0))

    def _deliver(self, text: str, offset: int) -> None:
        self._has_value = True
        self._events.append(Content(text, offset))

    def _send(self, text: str) -> None:
        if not self._pieces:
            self._offset = self._shift + self._reader.offset - len(text)
        self._pieces.append(text)

    def _drop(self, text: str) -> None:
        if not text.isspace():
            self._repairs.add(Repair.TEXT_AROUND_JSON)
