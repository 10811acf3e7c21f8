"""What a model writes in place of its own markup: another family's syntax, or its own with one thing wrong."""

import re
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from proxy.parse.dialects import Calls, Dialect, shipped
from proxy.parse.dialects.blocks import Section
from proxy.parse.dialects.markup import Field, Marker, Pattern, is_markup

Parts = tuple[str | Field, ...]

_SLIPS = (  # each is a pattern in the text of some markup, and what the model writes there
    (r"(?i)(call)s(.*)", r"\1\2"),
    (r"(call)(?!s)(.*)", r"\1s\2"),
    (r'\s\w+="\{(?!name|key)\w+\}"|<[^<>]+>\{type\}<[^<>]+>|:\{index\}', ""),
    (r'"', ""),
    (r'"', "'"),
    (r"=(\{\w+\})", r'="\1"'),
    (r"=(\{\w+\})", r' name="\1"'),
    (r' name=("\{\w+\}")', r"=\1"),
    (r' name="(\{\w+\})"', r"=\1"),
)


@lru_cache(maxsize=256)
def respelt(text: str) -> tuple[str, ...]:
    """Return markup with the other number, without an optional field, or with its attributes written another way."""
    spellings = (re.sub(pattern, slip, text, flags=re.DOTALL) for pattern, slip in _SLIPS)
    return tuple(spelling for spelling in dict.fromkeys(spellings) if spelling != text)


@lru_cache(maxsize=256)
def near(text: str) -> tuple[Parts, ...]:
    """Return the parts of every pattern that is one slip away from the pattern `text`."""
    parts = Pattern(text).parts
    first_field = next((index for index, part in enumerate(parts) if isinstance(part, Field)), len(parts))

    def spellings() -> Iterator[Parts]:
        yield from (Pattern(spelling).parts for spelling in respelt(text))
        for index, word in enumerate(parts):
            if isinstance(word, str) and is_markup(word):
                yield (*parts[:index], word, *parts[index:])
            if isinstance(word, str) and index > first_field:
                yield (*parts[:index], *parts[index + 1 :])

    return tuple(filter(_is_delimited, dict.fromkeys(spellings())))


def _is_delimited(parts: Parts) -> bool:
    """Return whether each field has a word after it. Only a name or a key, which must be declared, may come last."""
    pairs = zip(parts, (*parts[1:], None), strict=True)
    return all(
        isinstance(after, str) or (after is None and part.name in ("name", "key"))
        for part, after in pairs
        if isinstance(part, Field)
    )


@lru_cache(maxsize=64)
def near_headers(syntax: Calls) -> tuple[Parts, ...]:
    """Return the near spellings of a first call's header. Each begins with markup, so that prose never fits."""
    section = syntax.section.open
    doubled = [(*section.parts, *section.parts, *syntax.open.parts)] if section else []
    spellings = (*near(f"{section.text} {syntax.open.text}"), *doubled)
    return tuple(parts for parts in spellings if isinstance(parts[0], str) and is_markup(parts[0]))


@lru_cache(maxsize=64)
def triggers_of(dialect: Dialect) -> tuple[Marker, ...]:
    """Return the dialect's triggers, and one more for the near spellings of its opener that those would miss."""
    if not (dialect.calls and dialect.siblings):
        return dialect.triggers
    known = tuple(word for trigger in dialect.triggers for word in trigger.words)
    words = dict.fromkeys(str(parts[0]) for parts in near_headers(dialect.calls))
    others = [dialect.calls.trigger.lead + word for word in words if not word.startswith(known)]
    return (*dialect.triggers, Marker(*others)) if others else dialect.triggers


@lru_cache(maxsize=64)
def with_common_syntaxes(dialect: Dialect) -> Dialect:
    """Return a dialect that has siblings with those added that any model has seen in training."""
    if not dialect.siblings:
        return dialect
    added = (syntax for syntax in _common_syntaxes() if syntax not in dialect.syntaxes)
    return msgspec.structs.replace(dialect, siblings=(*dialect.siblings, *added))


@lru_cache(maxsize=1)
def _common_syntaxes() -> tuple[Calls, ...]:
    *others, invoke = (shipped()[name].syntaxes[0] for name in ("qwen3-coder", "glm", "minimax-m2"))
    section = Section(open=Pattern("<function_calls>\n"), close=Pattern("</function_calls>"))
    return *others, msgspec.structs.replace(invoke, section=section)
