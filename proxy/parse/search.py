"""Finding markers in text."""

import re
from functools import lru_cache
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

from proxy.parse.dialects.markup import Marker


class Search(NamedTuple):
    """The patterns that find any of several markers, with the white space that each owns before it."""

    whole: re.Pattern[str]
    whole_or_begun: re.Pattern[str]
    """The pattern that also finds the beginning of a marker, at the end of the text."""
    harmless: re.Pattern[str]
    """The pattern for text in which no marker begins."""
    spellings: dict[str, Marker]
    initials: frozenset[str]
    beginnings: frozenset[str]


@lru_cache(maxsize=256)
def search_for(markers: tuple[Marker, ...]) -> Search:
    """Compile the patterns that find any of `markers`."""
    spellings = {
        marker.lead[skipped:] + word: marker
        for marker in markers
        for word in marker.words
        for skipped in range(len(marker.lead) + 1)
    }
    beginnings = frozenset(spelling[:size] for spelling in spellings for size in range(1, len(spelling)))
    initials = frozenset(spelling[0] for spelling in spellings)
    whole, whole_or_begun = (re.compile(_any_of(sorted(spellings), end) or "(?!)") for end in ("", r"|\Z"))
    harmless = re.compile(f"[^{re.escape(''.join(sorted(initials)))}]+" if initials else "(?s).+")
    return Search(whole, whole_or_begun, harmless, spellings, initials, beginnings)


def _any_of(words: list[str], or_end: str) -> str:
    """Return a pattern for the longest of sorted `words`. With `or_end`, the text may end after any character.

    Words that begin alike share a branch, since there can be hundreds and each branch is tried in turn.
    """
    branches = []
    for initial, group in groupby(words, key=lambda word: word[:1]):
        alike = list(group)
        shared = commonprefix(alike)
        branch = re.escape(initial) + "".join(f"(?:{re.escape(each)}{or_end})" for each in shared[1:])
        if len(alike) > 1:
            branch += f"(?:{_any_of([word[len(shared) :] for word in alike], or_end)}{or_end})"
        branches.append(branch)
    return "|".join(reversed(branches))  # the empty word is sorted first, and must be tried last


def position_of(marker: Marker, text: str) -> int:
    """Return where `marker` first begins in `text`, with the white space that it owns, or else the text's length."""
    match = search_for((marker,)).whole.search(text)
    return match.start() if match else len(text)
