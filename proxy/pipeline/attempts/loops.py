"""Finding the point at which a text has begun to repeat itself exactly.

A text *loops* where it ends in one passage, written at least `ROUNDS` times in a row and over at least `LEAST`
characters. A passage without words is what matrices and rules are made of, so it must fill `LEAST_WORDLESS`.

The text is examined once in `STRIDE` characters, at offsets that do not depend on the pieces in which it arrives.
Only its end is kept, so each look takes bounded time and memory.
"""

ROUNDS = 4
LEAST = 2048
LEAST_WORDLESS = 8192
LONGEST_PASSAGE = 8192
STRIDE = 256

_KEPT = ROUNDS * LONGEST_PASSAGE


class LoopDetector:
    """A reader of one text, which tells whether it loops."""

    def __init__(self) -> None:
        self._recent = ""  # backwards, since `find` takes linear time and `rfind` may not
        self._pending = ""

    @property
    def room(self) -> int:
        """The number of characters that must still arrive before the next look."""
        return STRIDE - len(self._pending)

    def feed(self, text: str) -> str:
        """Add text. If it reaches a further multiple of `STRIDE`, return the passage that loops there, or else ""."""
        text = self._pending + text
        size = len(text) - len(text) % STRIDE
        self._pending = text[size:]
        if not size:
            return ""
        self._recent = text[:size][::-1][:_KEPT] + self._recent[: max(_KEPT - size, 0)]
        return self._recent[: _period_of_loop(self._recent)][::-1]


def _period_of_loop(text: str) -> int:
    """Return the length of the passage with which a text loops at its beginning, or 0.

    The passage is whatever lies before the next occurrence of a sample from the beginning. A short sample may also
    occur inside the passage. One that is as long as the passage cannot, so the sample grows.
    """
    size = STRIDE
    while size <= LONGEST_PASSAGE and (period := text.find(text[:size], 1, LONGEST_PASSAGE + size)) > 0:
        length = max(ROUNDS * period, LEAST)
        if _repeats(text, period, length) and (_has_words(text[:period]) or _repeats(text, period, LEAST_WORDLESS)):
            return period
        size *= 2
    return 0


def _repeats(text: str, period: int, length: int) -> bool:
    return len(text) >= length and text.startswith(text[period:length])


def _has_words(passage: str) -> bool:
    """Tell whether there are two different letters, which `0x00` and `0.0e+00` lack."""
    return sum(map(str.isalpha, set(passage))) > 1
