"""Numbers in text: in digits, with a currency or with separators, and in English words up to ninety-nine."""

import re
from decimal import Decimal

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: number for number, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_WORDS |= {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6}

_IN_WORDS = rf"(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_SMALL.split()[1:10])})|{'|'.join(_WORDS)}"
_IN_DIGITS = r"[1-9]\d{0,2}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?"
_WHOLE_TEXT = re.compile(rf"([-+]?)[$€£¥]? ?({_IN_DIGITS}|{_IN_WORDS}) ?[$€£¥]?", re.IGNORECASE | re.ASCII)
_ANYWHERE = re.compile(rf"{_IN_DIGITS}|\b(?:{_IN_WORDS})\b", re.IGNORECASE | re.ASCII)
_CONTINENTAL = re.compile(r"(?<![\d.])(?:\d{1,3}(?:[. ]\d{3}){1,6}(?:,\d+)?|\d+,\d+)", re.ASCII)  # 1.250,50


def number_of(text: str) -> Decimal | None:
    """Return the number that all of `text` spells, or None if it spells none."""
    found = _WHOLE_TEXT.fullmatch(text.strip(" "))
    if not found:
        return None
    number = _value_of(found[2])
    return number.copy_negate() if found[1] == "-" else number


def numbers_in(text: str) -> set[Decimal]:
    """Return each number that a text may state, without its sign, which is as often said in words."""
    continental = (re.sub("[. ]", "", each).replace(",", ".") for each in _CONTINENTAL.findall(text))
    return set(map(_value_of, {*_ANYWHERE.findall(text), *continental}))


def _value_of(spelling: str) -> Decimal:
    if spelling[0].isdigit():
        return Decimal(spelling.replace(",", ""))
    return Decimal(sum(_WORDS[word] for word in re.split("[- ]", spelling.lower())))
