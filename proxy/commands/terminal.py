"""Tables for a terminal, of text that came from a model, a server or a stranger's file."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

_GAP = "  "
_LONGEST_QUOTE = 100


def printable(text: str) -> str:
    """Return `text` with an escape for each character that a terminal would act on, or hide. Newlines stay."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def quoted(text: str, around: int = 0) -> str:
    """Return `text` in backticks on one line, shortened to the part `around` a position."""
    start = max(min(around - _LONGEST_QUOTE // 2, len(text) - _LONGEST_QUOTE), 0)
    part = text[start : start + _LONGEST_QUOTE]
    shown = json.dumps(part, ensure_ascii=False)[1:-1].replace('\\"', '"')
    return f"{'…' * bool(start)}`{shown}`{'…' * (start + len(part) < len(text))}"


def side_by_side(cells: Sequence[str], widths: Sequence[int], keeps_spaces: bool = False) -> Iterator[str]:
    """Yield the lines of one row of a table, with each cell wrapped to its width."""

    def wrapped(text: str, width: int) -> Iterator[str]:
        for line in printable(text).split("\n"):
            yield from textwrap.wrap(line, width, drop_whitespace=not keeps_spaces, break_on_hyphens=False) or [""]

    for parts in zip_longest(*map(wrapped, cells, widths), fillvalue=""):
        yield _GAP.join(map(str.ljust, parts, widths)).rstrip()
