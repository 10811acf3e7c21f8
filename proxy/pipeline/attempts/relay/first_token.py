"""Copies of a stream's first token. The first copy always goes on at once; the others go only on evidence.

LocalAI's llama.cpp backend opens a stream with a chunk of its own, the *slot*. It is meant to be empty. The fault fills
it with a copy of the first token, so that token is doubled only if a parser did not eat it.
"""

import json
from collections.abc import Callable
from contextlib import suppress

import msgspec

from proxy.backends.chat.delta import Delta, Field
from proxy.core.events import Note, Repair
from proxy.core.reading import without_lone_surrogates

CopyTest = Callable[[Field, bool], bool]
"""A function that says whether the second delta is a copy, given the first one's field and whether both are equal."""

_EARLY = 256  # characters within which most JSON shows how many copies it can have
_MOST_TRIED = 8  # copies in a run, and real tokens in a run that is mostly copies


class FirstTokenFilter:
    """A detector of the copies that the fault adds to a stream. Once it `is_over`, no delta is a copy."""

    def __init__(self, copy_test: CopyTest, note: Note) -> None:
        self.slot_was_empty = False
        self._copy_test = copy_test
        self._note = note
        self._first: Delta | None = None
        self._run = 1
        self.is_over = False

    def is_copy(self, delta: Delta) -> bool:
        """Take note of the stream's next delta, and return whether it is a copy to be dropped."""
        if self.is_over or (delta.has_role and not delta.has_text):
            return False
        if not (first := self._first):
            self._first = msgspec.structs.replace(delta, has_role=False)
            self.is_over = not delta.has_text
            self.slot_was_empty = self.is_over and not (delta.calls or delta.finish)
            return False

        is_same = (delta.reasoning, delta.content, delta.usage) == (first.reasoning, first.content, first.usage)
        if self._run > 1:
            is_copy = is_same and any(map(str.isalpha, delta.reasoning + delta.content))
        else:
            is_copy = delta.has_text and self._copy_test("reasoning" if first.reasoning else "content", is_same)
        if is_copy:
            self._run += 1
        else:
            self.finish()
        return is_copy

    def finish(self) -> None:
        """Stop looking for copies, and note the repair if there were any."""
        if self._run > 1 and not self.is_over:
            self._note(Repair.DOUBLED_FIRST_TOKEN if self._run == 2 else Repair.FIRST_TOKEN_RUN)
        self.is_over = True


class JsonFirstTokenFilter:
    """A filter that removes copies of the content's first delta where they make it impossible as JSON.

    `{{` is never JSON, but `[[` and `{"{"` may be. So all that follows a run of equal deltas is held until only one
    length of that run is left that JSON allows, which for brackets can be as late as the end.
    """

    def __init__(self, note: Note) -> None:
        self._note = note
        self._first = ""
        self._run = 1
        self._rest: list[str] = []
        self._length = 0
        self.is_over = False

    def feed(self, text: str) -> str:
        """Take a delta's content, and return what can go out now."""
        if self.is_over or not text:
            return text
        if not self._first:
            self._first = "" if text.isspace() else text
            return text
        if text == self._first and not self._rest:
            self._run += 1
            return ""
        self._rest.append(text)
        self._length += len(text)
        if self._length - len(text) < _EARLY:
            possible = self._possible(may_be_json)
            if len(possible) < 2:
                return self._release(possible)
        return ""

    def finish(self, cut: bool) -> str:
        """Return what is still held. `cut` says that the token limit ended the text."""
        if self.is_over:
            return ""
        return self._release(self._possible(may_be_json if cut else _begins_with_json))

    def _possible(self, fits: Callable[[str], bool]) -> list[int]:
        """Return the lengths that the run may really have, the longest first."""
        counts = range(self._run, 0, -1)
        tried = {*counts[: _MOST_TRIED + 1], *counts[-_MOST_TRIED:]}
        return [count for count in sorted(tried, reverse=True) if fits(self._text(count))]

    def _text(self, count: int) -> str:
        return self._first * count + "".join(self._rest)

    def _release(self, possible: list[int]) -> str:
        self.is_over = True
        count = possible[0] if possible else self._run
        if count < self._run:
            self._note(Repair.DOUBLED_FIRST_TOKEN)
        return self._text(count - 1)


def may_be_json(beginning: str) -> bool:
    """Return whether `beginning` is JSON, or more text could make it that."""
    return (fault := _fault_in(beginning)) is None or "truncated" in fault


def is_truncated(text: str) -> bool:
    """Return whether `text` is no JSON yet, and more text could make it that."""
    return "truncated" in (_fault_in(text) or "")


def _fault_in(beginning: str) -> str | None:
    printable = " ".join(beginning.splitlines())  # a raw newline in a string is mended later
    try:
        msgspec.json.decode(without_lone_surrogates((printable.rstrip("-+.eE") or "0").encode()), type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None


def _begins_with_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.JSONDecoder(strict=False).raw_decode(text.lstrip())
        return True
    return False
