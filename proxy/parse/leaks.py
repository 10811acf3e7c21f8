"""Whether a call's markup has leaked into its values, where strings have no escapes to tell the two apart.

A string may hold markup, as a file about this syntax does. But markup in a string, together with any other sign that
the model has lost its place, more likely means a slip that no rule has caught. Such a call must not be run.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from proxy.core.turn import Json
from proxy.parse.arguments import Signature
from proxy.parse.dialects import Calls
from proxy.parse.dialects.markup import Field, Pattern, is_control_token, is_markup, tokens_in

_NEVER = "(?!)"


class _Signs(NamedTuple):
    """The patterns of one syntax's markup, each of which passes over what is only mentioned in a sentence."""

    whole_tag: re.Pattern[str]
    tag: re.Pattern[str]
    """The first word of any tag."""
    control_token: re.Pattern[str]
    opener: re.Pattern[str]
    closer: re.Pattern[str]
    around_calls: re.Pattern[str]


def has_leaked(syntax: Calls, signature: Signature, arguments: Json, is_repaired: bool) -> bool:
    """Return whether the values of a call hold what was meant as its markup."""
    signs, missing = _signs(syntax), signature.required - arguments.keys()
    for key, value in arguments.items():
        is_mistyped = isinstance(value, str) and "string" not in (signature.parameters.types_at([key]) or ("string",))
        for text in _strings_in(value):
            if (is_repaired or missing or is_mistyped) and signs.tag.search(text):
                return True
            if _spans_two_calls(text, signs) or _assigns(text, missing, syntax):
                return True
            if signs.control_token.search(text) and signs.control_token.search(signs.whole_tag.sub("", text)):
                return True
    return False


def _spans_two_calls(text: str, signs: _Signs) -> bool:
    """Return whether a text closes a value that it has not opened, leaves the call, and opens another value."""
    closer = signs.closer.search(text)
    if not closer or signs.opener.search(text, 0, closer.start()):
        return False
    border = signs.around_calls.search(text, closer.end())
    return bool(border and signs.opener.search(text, border.end()))


def _assigns(text: str, keys: set[str], syntax: Calls) -> bool:
    """Return whether a text gives one of `keys` a value, as the arguments themselves would."""
    assign = syntax.literals.assign.strip() if syntax.literals and not syntax.tags else ""
    return bool(assign) and any(f"{before}{key}{assign}" in text for key in keys for before in (",", " "))


def _strings_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value


@lru_cache(maxsize=64)
def _signs(syntax: Calls) -> _Signs:
    pair = syntax.tags or syntax.elements
    inner = [pair.open, Pattern(pair.close.text)] if pair else [Pattern(""), Pattern("")]
    outer = [syntax.section.open, syntax.open, syntax.close, syntax.section.close]
    quotes = syntax.literals.raw_quote.words if syntax.literals and syntax.literals.raw_quote else ()
    tokens = filter(is_control_token, tokens_in("".join(each.text for each in (*inner, *outer))))

    def beginnings(*patterns: Pattern) -> list[str]:
        return list(filter(is_markup, (each.before_fields.strip().partition("\n")[0] for each in patterns)))

    return _Signs(
        whole_tag=re.compile("|".join(map(_spelled, filter(None, (*inner, *outer)))) or _NEVER),
        tag=_unmentioned(*beginnings(*inner, *outer), *quotes),
        control_token=_unmentioned(*tokens, *quotes),
        opener=_unmentioned(*beginnings(inner[0])),
        closer=_unmentioned(*beginnings(inner[1])),
        around_calls=_unmentioned(*beginnings(*outer)),
    )


def _spelled(pattern: Pattern) -> str:
    return r"\s{0,8}".join(r"[^<>\n]{0,99}" if isinstance(part, Field) else re.escape(part) for part in pattern.parts)


def _unmentioned(*words: str) -> re.Pattern[str]:
    """Return a pattern for `words` where they have no space, quote or backtick on either side."""
    return re.compile(
        "|".join(rf"""{re.escape(word)}(?<![ `'"]{re.escape(word)})(?![ `'"])""" for word in words) or _NEVER
    )
