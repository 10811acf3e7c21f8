"""Recognising the beginning of a call, by looking ahead. Nothing here consumes text.

The words before a call's name may each be missing, the markup may be misspelt or a sibling's, and the name may be
misspelt. A header notes such slips as repairs; whether there is evidence enough for them is decided once the call
has been read.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from proxy.core.repairs import Repair
from proxy.parse.dialects import Calls, Dialect
from proxy.parse.dialects.markup import Field, is_markup
from proxy.parse.names import meant_name, repairs_of
from proxy.parse.reader import PatternMatch, Reader, Step
from proxy.parse.spellings import near_headers

_NAME = Field("name")
_WRITTEN_NAME = re.compile(r"[\w.:/-]*")
_WORD_END = re.compile(r"\w(?=[.:/]|$)")


class Header(NamedTuple):
    """The beginning of a call, as it was found by looking ahead."""

    syntax: Calls
    name: str
    """The tool's name, or "" where the call's body holds it."""
    end: int
    is_marked: bool
    """Whether the header has any markup, as against text that only resembles a call."""
    repairs: frozenset[Repair]


class HeaderMatcher:
    """A matcher for the beginnings of calls, in any of a dialect's syntaxes."""

    def __init__(self, reader: Reader, dialect: Dialect, names: Collection[str]) -> None:
        self.dialect = dialect
        self._reader = reader
        self._names = names

    def first(self, at: int = 0) -> Step[Header | None]:
        """Return the header of a first call at `at`, or None.

        The syntax that explains most of what comes next wins, then the one with fewest repairs, then the first.
        """
        found = []
        for syntax in self.dialect.syntaxes:
            found.append((yield from self._match(syntax, (*syntax.section.open.parts, *syntax.open.parts), at)))
        best = _best(found)
        own = self.dialect.calls
        if own and (not best or best.repairs):
            for parts in (yield from self._near_headers(own, at)):
                found.append((yield from self._match(own, parts, at, is_misspelt=True)))
        return _best(found)

    def _near_headers(self, syntax: Calls, at: int) -> Step[list[Sequence[str | Field]]]:
        spellings = near_headers(syntax)
        begun = yield from self._reader.look([str(parts[0]) for parts in spellings], at)
        return [parts for parts in spellings if begun and begun.text.startswith(str(parts[0]))]

    def next_in(self, syntax: Calls) -> Step[Header | None]:
        """Return the header of a further call in the same section, or None."""
        if not (syntax.section.open or syntax.section.separator):
            return (yield from self.first())
        separator = yield from self._reader.expect_parts(syntax.section.separator.parts)
        return (yield from self._match(syntax, syntax.open.parts, separator.end if separator else 0))

    def _match(
        self, syntax: Calls, parts: Sequence[str | Field], at: int, is_misspelt: bool = False
    ) -> Step[Header | None]:
        reader = self._reader
        size = next((index for index, part in enumerate(parts) if isinstance(part, Field)), len(parts))
        at, present = yield from reader.expect_some(list(map(str, parts[:size])), at)
        is_whole = len(present) == size
        if not (is_whole or (not is_misspelt and _may_lack_words(present, parts[size:]))):
            return None
        repairs = set() if is_whole else {Repair.MISSING_OPENER}
        repairs |= set() if syntax is self.dialect.calls else {Repair.OTHER_SYNTAX}
        repairs |= {Repair.MISSPELT_MARKUP} if is_misspelt else set()
        rest = yield from self._named(parts[size:], at, self._names)
        if not (rest or repairs) and any(map(is_markup, present)) and parts[size] == _NAME:
            rest = yield from self._misnamed(parts[size:], at)
        if not rest:
            return None
        written, fits = rest.fields.get("name", ""), True
        name = meant_name(written, self._names) or ""
        repairs |= repairs_of(written, name)
        if syntax.members:
            fits = bool((yield from reader.expect_parts('{"', rest.end)))
        elif not name:
            name = next((name for name in syntax.code if name in self._names), "")
            fits = bool(name) and is_whole and not (yield from reader.expect("{", rest.end))
        if not fits:
            return None
        is_marked = any(isinstance(word, str) and is_markup(word) for word in (*present, *parts[size:]))
        return Header(syntax, name, rest.end, is_marked, frozenset(repairs))

    def _named(self, parts: Sequence[str | Field], at: int, names: Collection[str]) -> Step[PatternMatch | None]:
        """Match parts from the first field on. A name that ends them must not be the beginning of a longer one."""
        reader = self._reader
        match = yield from reader.expect_parts(parts, at, names)
        if match and parts and parts[-1] == _NAME:
            is_qualifier = (yield from reader.character(match.end)) in (".", ":")
            return match if not is_qualifier and (yield from reader.word_ends(match.end)) else None
        return match

    def _misnamed(self, parts: Sequence[str | Field], at: int) -> Step[PatternMatch | None]:
        """Match parts that begin with another spelling of a tool's name, which markup such as `:0` may follow."""
        word = (yield from self._reader.look_over(_WRITTEN_NAME, at)).text
        beginnings = (word[: found.end()] for found in _WORD_END.finditer(word))
        return (yield from self._named(parts, at, [each for each in beginnings if meant_name(each, self._names)]))


def _best(headers: Sequence[Header | None]) -> Header | None:
    return max(filter(None, headers), key=lambda header: (header.end, -len(header.repairs)), default=None)


def _may_lack_words(present: Sequence[str], rest: Sequence[str | Field]) -> bool:
    """Return whether a header may count although some of its words are missing.

    It may not where what is left is a code fence, or begins with a field that would take any text.
    """
    return not present[0].startswith("`") if present else not rest or rest[0] == _NAME
