"""Parsing the text of a model whose dialect is not known, by the markup that gives a dialect away."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache

import msgspec

from proxy.core.events import CallBroken, CallStarted, Content, Event
from proxy.parse import Parser, Quotations
from proxy.parse.calls import Tools
from proxy.parse.dialects import Dialect, Start
from proxy.parse.dialects.markup import Marker, is_markup
from proxy.parse.reader import Reader, Step
from proxy.pipeline.attempts.relay.trailers import TrailingCloserFilter

NewParser = Callable[[Dialect, Start, Tools], Parser]

_COMMONEST = "think"
_LONGEST_GAP = 256  # of white space, before the markup that opens an answer


class DialectSignatures:
    """The markup that gives each of several dialects away. Where two share some, the commonest dialect is meant."""

    def __init__(self, dialects: Iterable[Dialect]) -> None:
        # Without its siblings, so that no dialect claims another's calls.
        own = (msgspec.structs.replace(dialect, siblings=()) for dialect in dialects)
        self.dialects = sorted(own, key=lambda dialect: dialect.name != _COMMONEST)
        backwards = self.dialects[::-1]
        self.openers = {word: dialect for dialect in backwards for word in dialect.telltale_openers}
        self.closers = {word: dialect for dialect in backwards for word in dialect.telltale_closers}
        self._calls = {dialect: _call_markers(dialect) for dialect in self.dialects}
        self._with_call_opener: dict[str, list[Dialect]] = {}
        self.calls = tuple(marker for markers in self._calls.values() for marker in markers)
        regions = [dialect.reasoning for dialect in set(self.closers.values()) if dialect.reasoning]
        self.starts_of_reasoning = tuple(region.open for region in regions)
        self.ends_of_reasoning = tuple(region.close for region in regions)

    def with_call_opener(self, word: str) -> list[Dialect]:
        """Return the dialects whose calls may begin with `word`, which is a word of some marker."""

        def opens(marker: Marker) -> bool:
            return word.startswith(marker.words)

        if word not in self._with_call_opener:
            self._with_call_opener[word] = [each for each, markers in self._calls.items() if any(map(opens, markers))]
        return self._with_call_opener[word]

    def unopened(self, text: str, is_quoted: Callable[[str], bool]) -> Dialect | None:
        """Return the dialect of reasoning that `text` closes and never opened. A mere mention of a closer is none."""
        for word, dialect in self.closers.items():
            before, found, after = text.partition(word)
            if not found or not before.strip() or any(opener in before for opener in dialect.telltale_openers):
                continue
            in_code = before.count("`") % 2 == 1 or before.count("~~~") % 2 == 1 or before.endswith(("\n    ", "\t"))
            in_prose = before.endswith((" ", '"', "'", "(")) and not after.startswith("\n")
            in_prose |= before.rstrip().endswith(":") or after.startswith((".", ",", ")"))
            in_call = any(each in before for marker in self.calls for each in marker.words)
            if not (in_code or in_prose or in_call or _is_json(text) or is_quoted(word)):
                return dialect
        return None


def _call_markers(dialect: Dialect) -> tuple[Marker, ...]:
    """Return a dialect's opener of calls, and the tags at which a call begins that lacks it."""
    inner = (marker for marker in dialect.triggers[1:] if all(map(is_markup, marker.words)))
    return (*dialect.telltale_calls, *inner) if dialect.telltale_calls else ()


@lru_cache(maxsize=16)
def signatures_of(*dialects: Dialect) -> DialectSignatures:
    """Return the telltales of these dialects, from a cache if they were asked for lately."""
    return DialectSignatures(dialects)


class Sniffer:
    """A stand-in for `Parser` where the dialect is unknown. It finds the reasoning, then the calls in what is left.

    `dialect` is the one whose reasoning is open at the start, if any is.
    """

    def __init__(
        self,
        signatures: DialectSignatures,
        start: Start,
        dialect: Dialect,
        tools: Tools,
        new_parser: NewParser,
        quotations: Quotations,
    ) -> None:
        self._signatures = signatures
        self._tools = tools
        self._new_parser = new_parser
        self._ending = TrailingCloserFilter(signatures.ends_of_reasoning, signatures.starts_of_reasoning, quotations)
        self._opening: str | None = None if start is Start.REASONING else ""
        self._parser = new_parser(dialect, start, {}) if start is Start.REASONING else None
        self._calls = _CallSniffer(signatures, tools, new_parser) if tools else None

    def feed(self, text: str) -> list[Event]:
        if self._opening is not None:
            text = self._opening = self._opening + text
            if self._may_become_markup(text):
                return []
            self._decide(text)
        if self._parser:
            return self._with_calls(self._parser.feed(text))
        return self._with_calls(self._ending.feed(text))

    def finish(self, cut: bool = False) -> list[Event]:
        events = []
        opening = self._opening
        if opening is not None:
            self._decide(opening)
            events = self.feed(opening)
        events += self._with_calls((self._parser or self._ending).finish(cut))
        return events + (self._calls.finish(cut) if self._calls else [])

    def _may_become_markup(self, text: str) -> bool:
        head, words = text.lstrip(), (*self._signatures.openers, *self._signatures.closers)
        is_near = len(text) - len(head) <= _LONGEST_GAP
        return is_near and any(word.startswith(head) and word != head for word in words)

    def _decide(self, text: str) -> None:
        self._opening = None
        known = self._signatures.closers | self._signatures.openers
        head = text[:_LONGEST_GAP].lstrip() + text[_LONGEST_GAP:]
        if word := max(filter(head.startswith, known), key=len, default=None):
            dialect = known[word]
            self._parser = self._new_parser(dialect, Start.UNPROMPTED, self._tools if dialect.channels else {})

    def _with_calls(self, events: list[Event]) -> list[Event]:
        calls = self._calls
        if not calls:
            return events
        return [out for event in events for out in (calls.feed(event.text) if isinstance(event, Content) else [event])]


class _TextState(Enum):
    """How far the model's text has come."""

    OPEN = auto()
    ENDED = auto()
    """The model ended it."""
    CUT = auto()
    """The token limit ended it."""


_OPEN = _TextState.OPEN  # it is tested for each token, and looking a member up on its class is slow


class _Trial:
    """One dialect's reading of the content. It is brought up to date only when one of its openers appears."""

    def __init__(self, parser: Parser) -> None:
        self.events: deque[Event] = deque()
        """The events that no verdict has passed over."""
        self.passed: list[Event] = []
        """The events that the latest verdict has passed over."""
        self._parser = parser
        self._fed = 0
        self._is_finished = False

    def catch_up(self, pieces: Sequence[str], state: _TextState) -> None:
        """Give the parser the pieces that it has not seen, and the end of the text if that has come."""
        if self._fed < len(pieces):
            self.events += self._parser.feed("".join(pieces[self._fed :]))
            self._fed = len(pieces)
        if state is not _OPEN and not self._is_finished:
            self.events += self._parser.finish(cut=state is _TextState.CUT)
            self._is_finished = True

    def finds_call(self, opener_end: int) -> bool | None:
        """Return whether a call comes before the opener turns out to be text, or None if neither has happened yet."""
        while self.events:
            event = self.events[0]
            if isinstance(event, CallStarted):
                return True
            if isinstance(event, Content) and event.offset + len(event.text) >= opener_end:
                return False
            self.passed.append(self.events.popleft())
        return None

    def drain(self, sent: int) -> list[Event]:
        """Return its events without the content up to the offset `sent`."""
        events: list[Event] = []
        for event in (*self.passed, *self.events):
            if not isinstance(event, Content):
                events.append(event)
            elif (skipped := max(sent - event.offset, 0)) < len(event.text):
                events.append(Content(event.text[skipped:], event.offset + skipped))
        self.passed, self.events = [], deque()
        return events


class _CallSniffer:
    """A parser for calls in an unknown dialect.

    At an opener, the dialects that have it read on, in turn. The first to find a call has the rest of the answer.
    """

    def __init__(self, signatures: DialectSignatures, tools: Tools, new_parser: NewParser) -> None:
        self._signatures = signatures
        self._tools = tools
        self._new_parser = new_parser
        self._trials: dict[Dialect, _Trial] = {}
        self._pieces: list[str] = []
        self._state = _OPEN
        self._reader = Reader()
        self._watched = 0  # pieces that the reader has been given; it gets none while trials run
        self._is_watching = True
        self._events: list[Event] = []
        self._steps = self._watch()

    def feed(self, text: str) -> list[Event]:
        self._pieces.append(text)
        return self._go_on()

    def finish(self, cut: bool) -> list[Event]:
        self._state = _TextState.CUT if cut else _TextState.ENDED
        return self._go_on()

    def _go_on(self) -> list[Event]:
        if self._is_watching:
            self._catch_up()
        next(self._steps, None)
        events, self._events = self._events, []
        return events

    def _catch_up(self) -> None:
        if self._watched < len(self._pieces):
            self._reader.feed("".join(self._pieces[self._watched :]))
            self._watched = len(self._pieces)
        if self._state is not _OPEN:
            self._reader.end(cut=self._state is _TextState.CUT)

    def _send(self, text: str) -> None:
        self._events.append(Content(text))

    def _watch(self) -> Step[None]:
        reader = self._reader
        while found := (yield from reader.until(self._signatures.calls, self._send)):
            self._is_watching = False
            size = found[1]
            dialects = self._signatures.with_call_opener(reader.peek(size).strip())
            if winner := (yield from self._try(dialects, reader.offset + size)):
                yield from self._follow(winner)
                return
            self._send(reader.consume(size))
            self._is_watching = True
            self._catch_up()

    def _try(self, dialects: list[Dialect], opener_end: int) -> Step[_Trial | None]:
        """Return the trial of the first dialect that finds a call here or, failing that, is cut off inside one.

        Each has its turn only once those before it have failed, so that it does not matter which is quickest.
        """
        undecided, broken = None, list[Event]()
        for dialect in dialects:
            if dialect not in self._trials:
                self._trials[dialect] = _Trial(self._new_parser(dialect, Start.MID_ANSWER, self._tools))
            trial = self._trials[dialect]
            trial.catch_up(self._pieces, self._state)
            while (verdict := trial.finds_call(opener_end)) is None and self._state is _OPEN:
                yield
                trial.catch_up(self._pieces, self._state)
            if verdict:
                return trial
            if verdict is None:  # the token limit fell inside a call
                undecided = undecided or trial
            else:
                broken += (event for event in trial.passed if isinstance(event, CallBroken))
                trial.passed.clear()
        self._events += broken  # for a strict tool, that is an error
        return undecided

    def _follow(self, winner: _Trial) -> Step[None]:
        while True:
            self._events += winner.drain(self._reader.offset)
            yield
            winner.catch_up(self._pieces, self._state)


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text, strict=False)
        return True
    return False
