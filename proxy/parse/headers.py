"""Recognising the beginning of a call, by looking ahead. Nothing here consumes text.

The words before a call's name may each be missing, and the call may be in a sibling's syntax. A header notes
such slips as repairs; whether there is evidence enough for them is decided once the call has been read.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from proxy.core.events import Repair
from proxy.dialects import Calls, Dialect
from proxy.dialects.markup import Field, is_markup
from proxy.parse.reader import Reader, Step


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

        The syntax that explains most of what comes next wins, and in a tie the dialect's own.
        """
        best = None
        for syntax in self.dialect.syntaxes:
            header = yield from self._match(syntax, (*syntax.section.open.parts, *syntax.open.parts), at)
            if header and (not best or header.end > best.end):
                best = header
        return best

    def next_in(self, syntax: Calls) -> Step[Header | None]:
        """Return the header of a further call in the same section, or None."""
        separator = yield from self._reader.expect_parts(syntax.section.separator.parts)
        return (yield from self._match(syntax, syntax.open.parts, separator.end if separator else 0))

    def _match(self, syntax: Calls, parts: Sequence[str | Field], at: int) -> Step[Header | None]:
        reader = self._reader
        size = next((index for index, part in enumerate(parts) if isinstance(part, Field)), len(parts))
        at, present = yield from reader.expect_some(list(map(str, parts[:size])), at)
        is_whole = len(present) == size
        if not (is_whole or _may_lack_words(present, parts[size:])):
            return None
        if not (rest := (yield from reader.expect_parts(parts[size:], at, self._names))):
            return None
        name = rest.fields.get("name", "")
        if syntax.members:
            fits = bool((yield from reader.expect_parts('{"', rest.end)))
        elif not name:
            name = next((name for name in syntax.code if name in self._names), "")
            fits = bool(name) and is_whole and not (yield from reader.expect("{", rest.end))
        else:
            fits = isinstance(parts[-1], str) or (yield from reader.word_ends(rest.end))
        if not fits:
            return None
        repairs = set() if is_whole else {Repair.MISSING_OPENER}
        repairs |= set() if syntax is self.dialect.calls else {Repair.OTHER_SYNTAX}
        is_marked = any(isinstance(word, str) and is_markup(word) for word in (*present, *parts[size:]))
        return Header(syntax, name, rest.end, is_marked, frozenset(repairs))


def _may_lack_words(present: Sequence[str], rest: Sequence[str | Field]) -> bool:
    """Return whether a header may count although some of its words are missing.

    It may not where what is left is a code fence, or begins with a field that would take any text.
    """
    return not present[0].startswith("`") if present else not rest or rest[0] == Field("name")
