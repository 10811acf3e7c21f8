"""Copies of a stream's first token. The first copy always goes on at once; the others go only on evidence.

LocalAI's llama.cpp backend opens a stream with a chunk of its own, the *slot*. It is meant to be empty. The fault fills
it with a copy of the first token, so that token is doubled only if a parser did not eat it.
"""

from collections.abc import Callable

import msgspec

from proxy.backends.chat.delta import Delta, Field
from proxy.core.repairs import Note, Repair

CopyTest = Callable[[Field, bool], bool]
"""A function that says whether the second delta is a copy, given the first one's field and whether both are equal."""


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
        first = self._first
        if not first:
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
