"""What the terminals of GBNF match. Each function takes one as it is written, and raises ValueError for a bad one."""

import re
import sys
from functools import lru_cache

Terminal = tuple[tuple[int, int], ...]
"""The code points that match, as inclusive ranges. There is none if no token can ever match."""

TOKEN: Terminal = ((-1, -1),)
"""A token that is named as such. Only the backend knows its text."""

_CHARACTER = r'[^\\]|\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|[trn\\"\[\]])'
_IN_LITERAL = re.compile(rf"({_CHARACTER})|.", re.DOTALL)
_IN_CLASS = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?|.", re.DOTALL)
_IDS = re.compile(r"!?<\[([0-9]{1,9})(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*+\]>")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"}
_BEYOND_ANY_VOCABULARY = 1 << 21
# llama.cpp allows a token that ends the turn only once the grammar is complete, so as a terminal it never matches.
_END_TOKENS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>", "<end_of_turn>", "<|return|>", "<|call|>")


def literal(written: str) -> list[Terminal]:
    """Return a terminal for each character of a quoted string."""
    return [_single(character) for character in _IN_LITERAL.findall(written, 1, len(written) - 1)]


def character_class(written: str) -> list[Terminal]:
    """Return the one terminal of a class or of `.`. An empty class, even a negated one, is none at all to llama.cpp."""
    if written == ".":
        return [((1, sys.maxunicode),)]
    is_negated = written.startswith("[^")
    members = _IN_CLASS.findall(written, 1 + is_negated, len(written) - 1)
    ranges = [(_code_point(low), _code_point(high or low)) for low, high in members]
    if not ranges:
        return []
    return [_matchable(_complement(ranges) if is_negated else ranges)]


def token(written: str) -> list[Terminal]:
    """Return the one terminal of a token, which matches nothing if it ends the turn or no vocabulary has it."""
    ids = _IDS.fullmatch(written)
    if not ids and written.lstrip("!").startswith("<["):
        raise ValueError("Expected a token's id")
    is_unknown = ids and written.startswith("<") and int(ids[1]) >= _BEYOND_ANY_VOCABULARY
    return [() if is_unknown or written in _END_TOKENS else TOKEN]


@lru_cache(1024)
def _single(character: str) -> Terminal:
    point = _code_point(character)
    return _matchable([(point, point)])


def _code_point(character: str) -> int:
    if not character:
        raise ValueError("This holds an escape that llama.cpp does not know")
    return int(character[2:], 16) if len(character) > 2 else ord(_ESCAPES.get(character[1:], character[-1]))


def _complement(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    gaps, start = [], 0
    for low, high in sorted(each for each in ranges if each[0] <= each[1]):
        gaps.append((start, low - 1))
        start = max(start, high + 1)
    return [*gaps, (start, sys.maxunicode)]


def _matchable(ranges: list[tuple[int, int]]) -> Terminal:
    """Leave out NUL, with which llama.cpp ends a token's text, and what lies beyond Unicode."""
    cut = ((max(low, 1), min(high, sys.maxunicode)) for low, high in ranges)
    return tuple((low, high) for low, high in cut if low <= high)
