"""Telling a marker that the model only shows from one that it means."""

import re
from collections.abc import Collection

from proxy.parse.quotations import CONTEXT, Quotations
from proxy.parse.reader import Reader, Step


class Mentions:
    """The evidence about the markers of one answer: how each was tokenized, and what the prompt lets it quote.

    `tokens` are the markers that are known to be control tokens. One that arrives in pieces was spelt with others.
    """

    def __init__(self, reader: Reader, quotations: Quotations, tokens: Collection[str] = ()) -> None:
        self.quotations = quotations
        self._reader = reader
        self._tokens = tokens
        self._token = re.compile("|".join(map(re.escape, tokens)))
        self._shortest = min(map(len, tokens), default=0)
        self._whole: set[int] = set()  # the offsets of the tokens that have arrived in one piece

    def note(self, piece: str) -> None:
        """Take note of the piece that the reader is about to get. This is needed only where there are `tokens`."""
        if len(piece) >= self._shortest and self._token.search(piece):
            start = self._reader.offset + len(self._reader.unread)
            self._whole.update(start + found.start() for found in self._token.finditer(piece))

    def is_next(self, size: int, before: str) -> Step[bool]:
        """Return whether the marker in the next `size` characters is only mentioned. `before` is the text so far."""
        reader = self._reader
        spelled = reader.peek(size)
        word = spelled.strip()
        if word in self._tokens:
            start = reader.offset + spelled.index(word)
            return start >= 0 and start not in self._whole  # what comes before 0 is the prompt's
        if not self.quotations.has_marker(word):
            return False
        yield from reader.wait_for(size + CONTEXT)
        return self.quotations.surrounds(before, word, reader.peek(size + CONTEXT)[size:])
