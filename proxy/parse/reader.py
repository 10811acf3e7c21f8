"""The parser's view of text that arrives in pieces.

Parsers are generators. They call the methods here with `yield from`, and those yield whenever the answer
depends on text that has not arrived. No answer depends on where the pieces were cut.

`until` and `run` consume text. `look` and its relatives only peek, and never further than a fixed bound,
so each character is read a bounded number of times.
"""

import io
import re
from collections.abc import Callable, Collection, Generator, Sequence
from typing import NamedTuple, TypeVar

from proxy.core.buffers import text_buffer
from proxy.parse.dialects.markup import Field, Marker, tokens_in
from proxy.parse.search import search_for

T = TypeVar("T")
Step = Generator[None, None, T]
Sink = Callable[[str], None]

_GAP = re.compile(r"[ \t\r\n]{0,256}")  # between two pieces of markup; a longer one is text
_LONGEST_FIELD = 512
LONGEST_RUN = 8  # of markers, that are looked past at once
_IN_NAME = re.compile(r"[\w-]")


class CutOff(Exception):
    """The token limit fell inside markup."""


class Malformed(Exception):
    """What began like a call is not one."""


class Found(NamedTuple):
    """A piece of text that was found by peeking."""

    text: str
    end: int
    """The position after the text, counted from the reader's position."""


class PatternMatch(NamedTuple):
    """A match of a pattern: the text of each field, and the position after the match."""

    fields: dict[str, str]
    end: int


class Reader:
    """A cursor over text that arrives in pieces, with which parsers consume it and peek ahead."""

    def __init__(self) -> None:
        self.ended = False
        self.cut = False
        """Whether the end came from the token limit rather than from the model."""
        self._text = ""
        self._position = 0
        self._dropped = 0
        # While a parser waits with all text read: a test for what it would only pass on, where to, and `until`'s stops.
        self._passing: tuple[Callable[[str], object], Sink, frozenset[str] | None] | None = None
        self._tape: io.StringIO | None = None
        self._tape_start = 0
        self._taped = 0  # the position up to which the text is on the tape, or came before it

    def feed(self, text: str) -> bool:
        """Add text, and return whether the parser has to be resumed.

        It need not be for text that it would only pass to a sink, as most is: that goes to the sink from here.
        """
        if self._tape:
            self._tape.write(self._text[self._taped : self._position])
            self._taped = 0
        self._dropped += self._position
        if self._passing and self._passing[0](text):
            self._text, self._position = text, len(text)
            self._passing[1](text)
            return False
        self._text = self._text[self._position :] + text
        self._position, self._passing = 0, None
        return True

    def test_for(self, sink: Sink) -> Callable[[str], object] | None:
        """Return the test for further text that would go straight to `sink`, or None if none would."""
        return self._passing[0] if self._passing and self._passing[1] == sink else None

    @property
    def stops(self) -> frozenset[str] | None:
        """The characters with which a marker begins, while text is being passed on up to one."""
        return self._passing[2] if self._passing else None

    def end(self, cut: bool) -> None:
        """Mark the end of the text. `cut` says that it came from the token limit."""
        self.ended, self.cut = True, cut

    @property
    def offset(self) -> int:
        """The number of characters that have been consumed."""
        return self._dropped + self._position

    @property
    def unread(self) -> str:
        return self._text[self._position :]

    # Consuming

    def consume(self, size: int) -> str:
        """Consume `size` characters that have arrived, and return them."""
        start = self._position
        self._position += size
        return self._text[start : self._position]

    def until(self, markers: tuple[Marker, ...], sink: Sink) -> Step[tuple[Marker, int] | None]:
        """Pass text to `sink` up to the next marker. Return that marker, unconsumed, and its length."""
        whole, whole_or_begun, harmless, spellings, initials, beginnings = search_for(markers)
        while True:
            match = (whole if self.ended else whole_or_begun).search(self._text, self._position)
            start, self._position = self._position, match.start() if match else len(self._text)
            if start < self._position:
                sink(self._text[start : self._position])
            if match and (self.ended or match.end() < len(self._text) or match[0] not in beginnings):
                return spellings[match[0]], len(match[0])
            if self.ended:
                return None
            self._passing = None if match else (harmless.fullmatch, sink, initials)
            yield

    def run(self, characters: re.Pattern[str], sink: Sink) -> Step[str]:
        """Pass a run of `characters` to `sink`. Return the character after it, unconsumed; "" at the end."""
        while True:
            if match := characters.match(self._text, self._position):
                sink(self.consume(len(match[0])))
            if self._position < len(self._text) or self.ended:
                return self._text[self._position : self._position + 1]
            self._passing = characters.fullmatch, sink, None
            yield

    def skip(self, size: int, trail: str = "") -> Step[None]:
        """Consume markup, and as much of the white space `trail` as follows it."""
        self._position += size
        for character in trail:
            while self._position == len(self._text) and not self.ended:
                yield
            if not self._text.startswith(character, self._position):
                return
            self._position += 1

    def accept(self, marker: Marker) -> Step[bool]:
        """Consume `marker` if it comes next, and return whether it did."""
        if found := (yield from self.look(marker.words)):
            yield from self.skip(found.end, marker.trail)
        return found is not None

    # Peeking. `at` counts from the reader's position, and white space there is passed over.

    def peek(self, size: int) -> str:
        """Return up to `size` characters of the text that has arrived, white space and all."""
        return self._text[self._position : self._position + size]

    def wait_for(self, size: int) -> Step[None]:
        """Wait until `size` unread characters have arrived, or the text has ended."""
        while len(self._text) - self._position < size and not self.ended:
            yield

    def character(self, at: int) -> Step[str]:
        """Return the character at `at`, be it white space, or "" at the end."""
        yield from self.wait_for(at + 1)
        return self._text[self._position + at : self._position + at + 1]

    def word_ends(self, at: int) -> Step[bool]:
        """Return whether the character at `at` cannot be part of a name."""
        return not _IN_NAME.match((yield from self.character(at)))

    def look_over(self, characters: re.Pattern[str], at: int, longest: int = _LONGEST_FIELD) -> Step[Found]:
        """Return the run of `characters` that begins exactly at `at`, or as much of it as `longest` allows."""
        while True:
            start = self._position + at
            run = characters.match(self._text, start, start + longest)
            assert run, "a run may be empty"
            if run.end() < len(self._text) or len(run[0]) == longest or self.ended:
                return Found(run[0], at + len(run[0]))
            yield

    def look(self, words: Collection[str], at: int = 0) -> Step[Found | None]:
        """Return the longest of `words` that comes next, or None."""
        while True:
            text, start, longest, may_grow = self._text, self._after_gap(at), None, False
            left = len(text) - start
            for word in words:
                if len(word) > left:
                    may_grow = may_grow or word.startswith(text[start:])
                elif text.startswith(word, start) and (longest is None or len(word) > len(longest)):
                    longest = word
            if self.ended or not may_grow:
                return None if longest is None else Found(longest, start + len(longest) - self._position)
            yield

    def look_past(self, words: Collection[str], at: int = 0) -> Step[int]:
        """Return the end of a run of `words`, which may be empty."""
        for _ in range(LONGEST_RUN):
            found = yield from self.look(words, at)
            if not found:
                break
            at = found.end
        return at

    def expect(self, words: Collection[str], at: int = 0) -> Step[Found | None]:
        """Do as `look` does, for markup that is due. Raises `CutOff` if the token limit fell inside or before it."""
        found = yield from self.look(words, at)
        if not found and self.cut and self._runs_out_in(words, at):
            raise CutOff
        return found

    def expect_some(self, words: Sequence[str], at: int = 0) -> Step[tuple[int, list[str]]]:
        """Look for each of `words` in turn, and return where those that are present end, and which they are."""
        present = []
        for word in words:
            if found := (yield from self.expect((word,), at)):
                at = found.end
                present.append(word)
        return at, present

    def expect_line(self, closers: Collection[str], at: int = 0) -> Step[Found | None]:
        """Return the text before one of `closers`, which must come soon and on the same line, or else None.

        The result ends where the closer begins. Raises `CutOff` if the token limit comes first.
        """
        while True:
            start = self._after_gap(at)
            window = self._text[start : start + _LONGEST_FIELD]
            text = min((window.partition(closer)[0] for closer in closers), key=len)
            if "\n" in text or len(text) == _LONGEST_FIELD:
                return None
            if len(text) < len(window):
                return Found(text, start + len(text) - self._position)
            if self.cut:
                raise CutOff
            if self.ended:
                return None
            yield

    def expect_parts(
        self, parts: Sequence[str | Field], at: int = 0, names: Collection[str] = (), field: str = "name"
    ) -> Step[PatternMatch | None]:
        """Match the parts of a pattern, in which the text of `field` is one of `names`."""
        fields = {}
        for index, part in enumerate(parts):
            if not isinstance(part, Field):
                found = yield from self.expect((part,), at)
            elif part.name == field:
                found = yield from self.expect(names, at)
            else:
                found = yield from self.expect_line((str(parts[index + 1]),), at)
                if found and part.name != "key" and tokens_in(found.text):
                    return None  # its own closer is missing, and a later call's was found
            if not found:
                return None
            if isinstance(part, Field):
                fields[part.name] = found.text
            at = found.end
        return PatternMatch(fields, at)

    def ends(self, at: int = 0) -> Step[bool]:
        """Return whether nothing but white space is left."""
        while self._after_gap(at) == len(self._text):
            if self.ended:
                return True
            yield
        return False

    def is_cut_inside(self, marker: Marker) -> bool:
        """Return whether the token limit left a beginning of `marker`, and nothing else."""
        return self.cut and bool(self.unread.strip()) and self._runs_out_in(marker.words, 0)

    def _after_gap(self, at: int) -> int:
        gap = _GAP.match(self._text, self._position + at)
        assert gap, "a gap may be empty"
        return gap.end()

    def _runs_out_in(self, words: Collection[str], at: int) -> bool:
        start = self._after_gap(at)
        left = len(self._text) - start
        return any(len(word) > left and word.startswith(self._text[start:]) for word in words)

    # Recording, so that what turns out not to be a call can be given back as text

    def record(self) -> None:
        """Start to keep the text that is consumed."""
        self._tape, self._tape_start, self._taped = text_buffer(), self.offset, self._position

    def recorded(self, since: int) -> str:
        """Return what was consumed from the offset `since` on, which must be while text was kept."""
        tape = self._flushed_tape()
        tape.seek(since - self._tape_start)
        return tape.read()

    def stop_recording(self, since: int | None = None) -> str:
        """Stop keeping text, and return what was consumed from the offset `since` on, or "" without one."""
        text = self.recorded(since) if self._tape and since is not None else ""
        self._tape = None
        return text

    def give_back(self, text: str) -> None:
        """Make the text that was consumed last unread again."""
        if self._tape:
            tape = self._flushed_tape()
            tape.truncate(tape.seek(tape.tell() - len(text)))
        if len(text) <= self._position:
            self._position -= len(text)
        else:
            self._dropped = self.offset - len(text)
            self._text = text + self.unread
            self._position = 0
        self._taped = self._position

    def _flushed_tape(self) -> io.StringIO:
        assert self._tape
        self._tape.write(self._text[self._taped : self._position])
        self._taped = self._position
        return self._tape
