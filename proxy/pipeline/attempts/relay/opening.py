"""Content that may be reasoning which the prompt has opened, and white space that belongs to a closer."""

import re

from proxy.core.buffers import text_buffer
from proxy.pipeline.attempts.relay.sniffer import DialectSignatures

_AFTER_CLOSER = 2  # characters that tell a closer from the mention of one
_WINDOW = 64  # characters, which is more than any marker has
_MAY_BE_JSON = re.compile(r'\s*[{\["]')


class DoubtedOpening:
    """The beginning of some content, which is held until it shows whether it is reasoning, or has `most` characters."""

    def __init__(self, signatures: DialectSignatures, most: int, expects_json: bool) -> None:
        self._expects_json = expects_json
        self._signatures = signatures
        self._most = most
        self._text = text_buffer()
        self._head = ""
        self._tail = ""

    @property
    def text(self) -> str:
        return self._text.getvalue()

    def is_settled_by(self, piece: str) -> bool:
        """Add a piece, and tell whether the text opens its own reasoning, or may have closed the prompt's."""
        self._text.write(piece)
        self._head = (self._head + piece).lstrip()[:_WINDOW]
        window, self._tail = self._tail + piece, (self._tail + piece)[-_WINDOW:]
        if self._text.tell() > self._most or self._head.startswith(tuple(self._signatures.openers)):
            return True
        if _MAY_BE_JSON.match(self._head):  # only its end can show whether a closer stands in one of its strings
            return self._expects_json
        return any(word in window[:-_AFTER_CLOSER] for word in self._signatures.closers)


class GapTrimmer:
    """A filter for the line breaks after a closer, which some servers leave at the beginning of the content.

    Such a server also leaves the one before the closer at the end of the reasoning.
    """

    def __init__(self) -> None:
        self._room = 0
        self.is_over = False

    def note_reasoning(self, text: str) -> None:
        """Take note of a piece of the backend's reasoning."""
        self._room = 2 if text.endswith("\n") else 0

    def trimmed(self, content: str) -> str:
        """Return a piece of content without its part of the gap."""
        size = min(len(content) - len(content.lstrip("\n")), self._room)
        self._room -= size
        self.is_over = size < len(content)
        return content[size:]
