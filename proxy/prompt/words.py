"""Markup that no dialect describes, cut into words so that two renderings are never compared in the middle of a tag."""

import re
from collections.abc import Sequence
from itertools import takewhile
from os.path import commonprefix

TAG = r"(?:<[^<>\n]{1,80}>|\[/?\w[\w ]{1,40}\])"

# Two tags around a name, as in <|open|>think<|sep|>, are one word.
_WORD = re.compile(rf"{TAG}(?:[a-z]+{TAG})?|\s+|[\[\]{{}}(),;]|.(?:(?!{TAG})[^\s<\[\]{{}}(),;])*")
_FIRST = re.compile(rf"\s*({TAG}(?:[a-z]+{TAG})?|(?:(?!{TAG})\S)*)")
_SIDES = frozenset({"begin", "start", "open", "prefix", "end", "stop", "close", "suffix"})


def words(text: str) -> list[str]:
    """Return the tags, brackets, runs of white space and other words that make up `text`."""
    return _WORD.findall(text)


def first_word(text: str) -> str:
    """Return the tag with which `text` begins, or else what stands before its first tag or white space."""
    found = _FIRST.match(text)
    return found[1] if found else ""


def is_tag(word: str) -> bool:
    """Return whether `word` begins with a tag, in angle brackets or square ones."""
    return bool(re.match(TAG, word))


def common_start(one: str, other: str) -> str:
    """Return the whole words with which both texts begin."""
    return "".join(_shared(words(one), words(other)))


def shared_size(prompt: str, whole: str) -> int:
    """Return how much of `whole` has the words with which `prompt` begins, whatever white space is between them."""
    ones, others = ([each for each in _WORD.finditer(text) if not each[0].isspace()] for text in (prompt, whole))
    count = len(_shared([each[0] for each in ones], [each[0] for each in others]))
    if not count:
        return 0
    gaps = leading_space(prompt[ones[count - 1].end() :]), leading_space(whole[others[count - 1].end() :])
    return others[count - 1].end() + len(commonprefix(gaps))


def common_end(one: str, other: str) -> str:
    """Return the whole words with which both texts end."""
    return "".join(reversed(_shared(words(one)[::-1], words(other)[::-1])))


def closes(word: str, opening: str) -> bool:
    """Return whether `word` is named like one in `opening`: `</a>` like `<a>`, or `<a_end>` like `<a_begin>`."""
    return bool(stem := _stem(word)) and stem in map(_stem, words(opening))


def leading_space(text: str) -> str:
    """Return the white space with which `text` begins."""
    return text[: len(text) - len(text.lstrip())]


def _stem(word: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", word.lower())) - _SIDES


def _shared(ones: Sequence[str], others: Sequence[str]) -> list[str]:
    return [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(ones, others, strict=False))]
