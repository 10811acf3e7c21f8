"""Text in, events out.

- Every way of cutting the text gives the same events, once neighbours of one kind are joined.
- Text is held back only while it may still be markup, or belongs to a call that is still held.
- When the model ends its turn, all held text comes out. At a token limit, a held piece is dropped only
  where that markup was due: an opener where its region begins, and anything inside a call.
- What the model has copied from its `quotations`, or has spelt in place of one of its control `tokens`, stays text.
  Only for those tokens does it matter where the text is cut: one counts as such if it arrives in one piece.
- Nothing here does I/O, and no text makes it raise. What the parser does not understand is content.
"""

from collections.abc import Collection
from contextlib import suppress

from proxy.core.events import CallArguments, Event
from proxy.parse.calls import Tools
from proxy.parse.channels import ChannelParser
from proxy.parse.dialects import Dialect, Start
from proxy.parse.json_text import escape
from proxy.parse.mentions import Mentions
from proxy.parse.output import Output
from proxy.parse.quotations import Quotations
from proxy.parse.reader import CutOff, Reader
from proxy.parse.regions import RegionParser
from proxy.parse.spellings import with_common_syntaxes

_MOST_BYPASSED = 64  # pieces; a list takes more memory than the buffers do


class Parser:
    """An incremental parser for one answer. Without `tools` nothing is a call.

    A call comes out when it is complete, or once its arguments exceed `hold` bytes. None holds every call.
    """

    def __init__(
        self,
        dialect: Dialect,
        start: Start,
        tools: Tools,
        hold: int | None = None,
        quotations: Quotations | None = None,
        tokens: Collection[str] = (),
    ) -> None:
        reader = self._reader = Reader()
        output = self._output = Output(reader)
        mentions = Mentions(reader, quotations or Quotations(), tokens)
        self._note_piece = mentions.note if tokens else None
        kind = ChannelParser if dialect.channels else RegionParser
        self._steps = kind(reader, output, with_common_syntaxes(dialect), tools, hold, mentions).turn(start)
        next(self._steps, None)
        # The fast path through a long string argument: the characters that leave it, and the text that has taken it.
        self._ends_string: frozenset[str] | None = None
        self._bypassed: list[str] = []

    @property
    def thinking(self) -> bool:
        """Whether the model is in its reasoning, at a point where a closer could be put in."""
        return self._output.thinking and not self._reader.unread.strip()

    def feed(self, text: str) -> list[Event]:
        """Parse the next piece of text, and return the events that it settles. Raises ValueError after `finish`."""
        if self._reader.ended:
            raise ValueError("the parser has finished: each answer needs a new one")
        if self._ends_string is not None:
            if text and len(self._bypassed) < _MOST_BYPASSED and self._ends_string.isdisjoint(text):
                self._bypassed.append(text)
                return [CallArguments(escape(text))]
            self._catch_up()
        if self._note_piece:
            self._note_piece(text)
        if self._reader.feed(text):
            next(self._steps, None)
        elif self._output.arguments:  # text up to a marker can only be a string's, in a call that is live
            self._ends_string = self._reader.stops
        return self._output.drain()

    def finish(self, cut: bool) -> list[Event]:
        """End the text, and return the last events. `cut` says that the token limit ended it, not the model."""
        self._catch_up()
        self._reader.end(cut)
        with suppress(CutOff):
            next(self._steps, None)
        return self._output.drain()

    def _catch_up(self) -> None:
        """Show the parsers the text that has bypassed them, in one piece. Its events have gone out already."""
        if self._bypassed:
            self._reader.feed("".join(self._bypassed))
            self._bypassed.clear()
            self._output.arguments.clear()
        self._ends_string = None
