"""A schema's regular expressions, which are ECMA-262's: `$` is the very end, and `\\d` an ASCII digit."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import regex
import regress

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
# Without the Unicode flag, JavaScript reads these as plain characters, which no author means.
_MEANT_FOR_PYTHON = re.compile(r"(?<!\\)(?:\\\\)*\\[AZzapPNU]|\{,\d|\[:\w+:\]")


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Callable[[str], object]:
    """Return a function that searches a text for `pattern`. Raises ValueError.

    The Unicode flag is on, as JSON Schema asks. A pattern that needs it off, such as `[\\w-.]`, is read so. One that is
    no JavaScript, such as `(?i)a\\Z` from a pydantic model, is read as Python's.
    """
    with suppress(regress.RegressError):
        return regress.Regex(_ESCAPE.sub(_by_number, pattern), "u").find
    if not _MEANT_FOR_PYTHON.search(pattern):
        with suppress(regress.RegressError):
            return regress.Regex(pattern).find
    try:
        return regex.compile(pattern).search
    except (regex.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


def _by_number(escape: re.Match[str]) -> str:
    """Respell escaped punctuation by its number: authors escape any, and the Unicode flag allows that only for some."""
    return escape[0] if escape[1].isalnum() else f"\\u{{{ord(escape[1]):x}}}"
