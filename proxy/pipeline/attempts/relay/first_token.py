"""Copies of the first token in an answer that must be JSON, which rules them out on any backend."""

import json
from collections.abc import Callable
from contextlib import suppress

from proxy.core.repairs import Note, Repair
from proxy.parse.bare_json import may_be_json

_EARLY = 256  # characters within which most JSON shows how many copies it can have
_MOST_TRIED = 8  # copies in a run, and real tokens in a run that is mostly copies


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


def _begins_with_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.JSONDecoder(strict=False).raw_decode(text.lstrip())
        return True
    return False
