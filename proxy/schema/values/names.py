"""Names and codes: when two texts are the same but for their spelling, and when one is short for the other."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

SEPARATORS = " -_:().,/#"
"""The characters that another spelling may add or leave out, wherever `is_same_text` ignores them."""

_MANY_DIGITS = 6  # with fewer, `3-5`, `1/2` and `1:30` are not 35, 12 and 130
_BETWEEN_DIGITS = re.compile(r"(?<=\d)([ ().,/:_-]+)(?=\d)")
_DECIMAL = re.compile(r"\D*\d+[.,]\d+\D*")
# A hyphen is a minus at the start before a digit, and a grade at the end.
_IGNORED = re.compile(r"[ _:(),]|^#|\.$|(?!^-\d)-(?!$)")
_CODE = re.compile(r"[A-Z]{1,3}|[a-z]{1,2}")
_LONGEST_ABBREVIATION = 3


def _skeleton(text: str) -> str:
    """Return what all spellings of a text have in common: it has no case, no accents, and only telling marks."""
    letters = unicodedata.normalize("NFKD", text.strip(" ").casefold())
    plain = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", letters)
    if sum(map(str.isdigit, plain)) >= _MANY_DIGITS and not _DECIMAL.fullmatch(plain):
        plain = _BETWEEN_DIGITS.sub("", plain)
    return _IGNORED.sub("", _BETWEEN_DIGITS.sub(lambda found: found[1].encode().hex().join("<>"), plain))


def is_same_text(first: str, second: str) -> bool:
    """Tell whether two texts differ only in their spelling. Groups of digits may be joined or split, but not both."""

    def borders(text: str) -> set[int]:
        return set(accumulate(map(len, re.findall(r"\d+", text))))

    ours, theirs = borders(first), borders(second)
    return _skeleton(first) == _skeleton(second) != "" and (ours <= theirs or theirs <= ours)


def is_code(text: object) -> bool:
    """Tell whether a value looks like the code of a country, a currency, a size or a unit."""
    return isinstance(text, str) and bool(_CODE.fullmatch(text))


def standard_names(text: str) -> list[str]:
    """Return the ISO codes and names of the countries, languages, currencies and US states that `text` names."""
    key = _skeleton(text)
    entries = _standards().get(key) or (_standards().get(key.removesuffix("s")) if len(key) > 4 else None)
    return list(dict.fromkeys(name for entry in entries or () for name in entry))


def abbreviations(word: str, listed: Sequence[str]) -> list[str]:
    """Return those of `listed` that are the first letters of `word`, as `F` is of `Fahrenheit`.

    Another of them must be as short, so that the list is seen to abbreviate: beside `km`, `m` is not `miles`.
    """
    if not word.isalpha() or word.isupper() or standard_names(word):
        return []
    short = [each for each in listed if 0 < len(each) <= min(_LONGEST_ABBREVIATION, len(word) - 2)]
    lengths = [len(each) for each in listed]
    return [each for each in short if word.casefold().startswith(each.casefold()) and lengths.count(len(each)) > 1]


@cache
def _standards() -> dict[str, list[tuple[str, ...]]]:
    import pycountry  # only a worker needs its tables, and only for a value that does not fit

    fields = ("alpha_2", "alpha_3", "name", "common_name")
    languages = (each for each in pycountry.languages if hasattr(each, "alpha_2"))
    records = (*pycountry.countries, *pycountry.currencies, *languages)
    entries = [tuple(getattr(record, name) for name in fields if name in dict(record)) for record in records]
    entries += (
        (each.code.removeprefix("US-"), each.name) for each in pycountry.subdivisions if each.country_code == "US"
    )
    by_name: dict[str, list[tuple[str, ...]]] = {}
    for entry in entries:
        for name in entry:
            by_name.setdefault(_skeleton(name), []).append(entry)
    return by_name
