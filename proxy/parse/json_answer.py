"""The one JSON value in the content of an answer that must be JSON."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import NamedTuple

from proxy.core.buffers import text_buffer
from proxy.core.events import Content, Event, Repaired
from proxy.core.repairs import Repair
from proxy.parse.dialects.markup import squeezed
from proxy.parse.json_text import decode, read_container, read_string
from proxy.parse.quotations import Quotations
from proxy.parse.reader import CutOff, Malformed, Reader, Sink, Step

_PROSE = re.compile(r"[^{}\[\]]+")
_UNQUOTED = re.compile(r'[^"]+')
_OPENING = re.compile(r"\s*+(?:```[\w-]*+\s*+)?")
_REST = re.compile(r".+", re.DOTALL)
_FENCE = re.compile(r"```[\w-]*+[ \t]*+\n(.*?)```", re.DOTALL)
_AFTER = {"{": '"}', "[": '"{[]-0123456789tfn'}  # what tells JSON from a bracket in prose
_TYPES = {"{": "object", "[": "array"}


class _Candidate(NamedTuple):
    pieces: list[str]
    offset: int
    repairs: set[Repair]

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class JsonAnswer:
    """A filter that cuts content down to its one JSON value. `types` says what that may be.

    A value that opens the content goes on as it arrives. One that follows prose may be an example, so it waits for the
    end, and counts only if it is not among the `quotations`, and if no other `resembles` an answer. A number or a
    constant is taken only where it is the whole answer or in its one code fence, since prose is full of numbers.
    """

    def __init__(
        self,
        types: Collection[str],
        resembles: Callable[[str], bool] = lambda _: True,
        quotations: Quotations | None = None,
    ) -> None:
        self.doubt = ""
        """Why the answer cannot be told, once the text has ended."""
        self._written = text_buffer()
        self._types = types
        self._resembles = resembles
        self._quotations = quotations or Quotations()
        self._candidates: list[_Candidate] = []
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
        self._choose(may_doubt=not (cut or has_calls))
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
            yield from self._candidate(read_string, is_live=True)
            while (yield from reader.run(_UNQUOTED, self._drop)):
                yield from self._candidate(read_string, is_live=False)
        while (yield from self._find_container()):
            is_first = not self._candidates and _OPENING.fullmatch(self._written.getvalue(), 0, reader.offset)
            yield from self._candidate(read_container, is_live=bool(is_first))
        if not self._candidates:
            self._send_scalar()

    def _candidate(self, read: Callable[[Reader, Sink, set[Repair]], Step[None]], is_live: bool) -> Step[None]:
        candidate = _Candidate([], self._shift + self._reader.offset, self._repairs if is_live else set())
        self._candidates.append(candidate)

        def keep(text: str) -> None:
            candidate.pieces.append(text)
            if is_live:
                self._send(text)

        try:
            yield from read(self._reader, keep, candidate.repairs)
        except Malformed:  # validation will say what is wrong with it, and no part of it is another value
            yield from self._reader.run(_REST, self._drop)

    def _choose(self, may_doubt: bool) -> None:
        """Deliver the value that has waited for the end, or set `doubt`."""
        waiting = self._candidates[self._has_value :]
        if not waiting:
            return
        self._repairs.add(Repair.TEXT_AROUND_JSON)
        own = [each for each in waiting if not self._quotations.has(each.text)]
        likely = [each for each in own if self._resembles(each.text)]
        texts = {squeezed(each.text) for each in (*self._candidates[: self._has_value], *likely)}
        if self._has_value and not likely:
            return
        if len(texts) > 1 or not own:
            several = "it holds several JSON values, and must hold one"
            doubt = several if own else "its only JSON is a quotation, among other text"
            self.doubt = doubt if may_doubt else ""
        elif not self._has_value:
            chosen = (likely or own)[0]
            self._repairs |= chosen.repairs
            self._deliver(chosen.text, chosen.offset)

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
        if fenced and _FENCE.search(whole, fenced.end()):
            return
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
