"""A schema's regular expressions, which are ECMA-262's: `$` is the very end, and `\\d` an ASCII digit.

The libraries are imported when they are first needed, which in the gateway's own process is seldom.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
# Without the Unicode flag, JavaScript reads these as plain characters, which no author means.
_MEANT_FOR_PYTHON = re.compile(r"(?<!\\)(?:\\\\)*\\[AZzapPNU]|\{,\d|\[:\w+:\]")
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_REPETITION = re.compile(r"[*+{]")
_CHOICE = re.compile(r"\||(?<!\()\?")
_LONGEST_QUICK = 200  # characters of a pattern
_MOST_QUICK_STEPS = 1_000_000  # of the matcher, which take a few milliseconds


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Callable[[str], object]:
    """Return a function that searches a text for `pattern`. Raises ValueError.

    The Unicode flag is on, as JSON Schema asks. A pattern that needs it off, such as `[\\w-.]`, is read so. One that is
    no JavaScript, such as `(?i)a\\Z` from a pydantic model, is read as Python's.
    """
    if search := _as_javascript(pattern):
        return search
    import regex

    try:
        return regex.compile(pattern).search
    except (regex.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


def most_steps(pattern: str, text: str) -> int | None:
    """Return a bound on the steps of a search, from how the pattern can backtrack, or None if it may not be quick."""
    if len(pattern) > _LONGEST_QUICK or _REPEATED_GROUP.search(pattern):
        return None
    is_anchored = pattern.startswith("^") and "|" not in pattern
    loops = len(_REPETITION.findall(pattern)) + (0 if is_anchored else 1)
    steps: int = len(pattern) * (len(text) + 1) ** loops << len(_CHOICE.findall(pattern))
    return steps if steps <= _MOST_QUICK_STEPS else None


def matches(pattern: str, text: str) -> bool | None:
    """Return whether `text` has a match, or None if the pattern is not JavaScript. Ask `most_steps` first."""
    search = _as_javascript(pattern)
    return bool(search(text)) if search else None


def _as_javascript(pattern: str) -> Callable[[str], object] | None:
    import regress

    with suppress(regress.RegressError):
        return regress.Regex(_ESCAPE.sub(_by_number, pattern), "u").find
    if not _MEANT_FOR_PYTHON.search(pattern):
        with suppress(regress.RegressError):
            return regress.Regex(pattern).find
    return None


def _by_number(escape: re.Match[str]) -> str:
    """Respell escaped punctuation by its number: authors escape any, and the Unicode flag allows that only for some."""
    return escape[0] if escape[1].isalnum() else f"\\u{{{ord(escape[1]):x}}}"
