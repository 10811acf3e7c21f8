"""Where in the answer's prose a call would stand. In code, or in the middle of a sentence, it may be a quotation."""

import re
from enum import Enum, auto

from proxy.core.buffers import text_buffer

_MARKS = re.compile(r"`+|~{3,}|\n")
_QUOTES = "\"'\u2018\u201c\u00ab("
_SENTENCE_ENDS = ".!?\u3002"
_FENCE = 3  # characters
_TAIL = 256


class Place(Enum):
    """The position of some markup in the prose around it."""

    START = auto()
    LINE = auto()
    """The markup begins a line."""
    JOINED = auto()
    """The markup follows a sentence, or has no space before it, as many templates write a call."""
    SENTENCE = auto()
    QUOTATION = auto()
    """The markup directly follows a quotation mark or a bracket."""
    CODE = auto()


class ProseTracker:
    """A tracker of code spans and sentences, which takes note of some text and reads it only when asked."""

    def __init__(self) -> None:
        self._unread = text_buffer()
        self.note = self._unread.write
        self._opener = ""  # of the code span or fence that is open
        self._ending = "\n"  # the last character that is not a space, and one space if any follows
        self._tail = ""

    @property
    def tail(self) -> str:
        """The last few hundred characters."""
        self._read()
        return self._tail

    @property
    def open_code(self) -> str:
        """The mark that has opened the code span or fence in which the text ends, or ""."""
        self._read()
        return self._opener

    def place(self, lead: str) -> Place:
        """Return the place of markup that comes next, after the white space `lead`."""
        self._read()
        if len(self._opener) >= _FENCE or (self._opener and "\n" not in lead):
            return Place.CODE
        last, is_apart = self._ending[0], len(self._ending) > 1 or bool(lead)
        if last == "\n" or "\n" in lead:
            return Place.LINE
        if is_apart:
            return Place.JOINED if last in _SENTENCE_ENDS else Place.SENTENCE
        return Place.QUOTATION if last in _QUOTES else Place.JOINED

    def _read(self) -> None:
        text = self._unread.getvalue()
        self._unread.seek(0)
        self._unread.truncate()
        for mark in _MARKS.findall(text):
            is_fenced = len(self._opener) >= _FENCE
            if mark == "\n":
                self._opener = self._opener if is_fenced else ""
            elif not self._opener:
                self._opener = mark
            elif mark.startswith(self._opener) if is_fenced else mark == self._opener:
                self._opener = ""
        self._tail = (self._tail + text[-_TAIL:])[-_TAIL:]
        ending = self._ending + text
        words = ending.rstrip(" \t")
        self._ending = ending[len(words) - 1 : len(words) + 1]
