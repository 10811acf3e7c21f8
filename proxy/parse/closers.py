"""Recognising the end of a call, by looking ahead. Nothing here consumes text.

A model that loses its place there doubles a closer, swaps two, borrows a sibling's or invents one. So the closers
are read as a run, in any order, and what comes after the run says whether it was markup.
"""

import re
from functools import lru_cache

from proxy.parse.dialects import Calls, Dialect
from proxy.parse.dialects.markup import is_markup
from proxy.parse.headers import HeaderMatcher
from proxy.parse.reader import LONGEST_RUN, Found, Reader, Step
from proxy.parse.spellings import respelt

_TAG_NAME = re.compile(r"[\w:|｜.-]*")


class CloserMatcher:
    """A matcher for the ends of calls in one syntax."""

    def __init__(self, reader: Reader, headers: HeaderMatcher, syntax: Calls, in_section: bool) -> None:
        self.own = (*syntax.close.tags, *syntax.section.close.tags)
        """The closers that the syntax itself has."""
        self._reader = reader
        self._headers = headers
        self._dialect = headers.dialect
        self._syntax = syntax
        self._section_closer = syntax.section.close.parts if in_section else ()
        self._known = _closers(headers.dialect, syntax)

    def tag(self, at: int = 0) -> Step[Found | None]:
        """Return the closing tag at `at`, whatever its name and even without its `>`, or None."""
        opening = yield from self._reader.look(("</",), at)
        if not opening:
            return None
        name = yield from self._reader.look_over(_TAG_NAME, opening.end)
        bracket = ">" if (yield from self._reader.character(name.end)) == ">" else ""
        return Found(f"</{name.text}{bracket}", name.end + len(bracket)) if name.text else None

    def run(self, at: int) -> Step[list[Found]]:
        """Return the closers that follow one another from `at` on, up to any that ends the reasoning or the turn."""
        reader, reasoning, run = self._reader, self._dialect.reasoning, list[Found]()
        others = (*self._dialect.trailers, *(reasoning.close.words if reasoning else ()))
        while len(run) < LONGEST_RUN and not (yield from reader.look(others, at)):
            found = (yield from reader.look(self._known, at)) or (yield from self.tag(at))
            if not found:
                break
            run.append(found)
            at = found.end
        return run

    def strays(self, is_closed: bool) -> Step[list[Found]]:
        """Return the closers after a call that are markup.

        Punctuation is that only before a known tag, a call or the turn's end. So is a tag that the dialect does not
        know, but not if the call `is_closed` without it.
        """
        run = yield from self.run(0)
        is_idle = is_closed and any(found.text not in self._known for found in run)
        if run and not is_idle and (yield from self._nothing_but_calls(run[-1].end)):
            return run
        while run and not (run[-1].text in self._known and is_markup(run[-1].text)):
            run.pop()
        return run

    def call_ends(self, at: int, strictly: bool) -> Step[bool]:
        """Return whether the call ends at `at`.

        It does at all its closers. At some of them, or `strictly`, another call or the end must follow.
        """
        reader, syntax = self._reader, self._syntax
        closer = yield from reader.expect_parts(syntax.close.parts, at)
        if closer and not strictly:
            following = (*syntax.section.separator.words[:1], *syntax.open.words[:1])
            if (yield from reader.expect_parts(self._section_closer, closer.end)):
                return True
            if (yield from reader.expect(following, closer.end)):
                return True
        run = yield from self.run(at)
        words, own = [found.text for found in run], syntax.close.tags
        if syntax.tags and (value_closers := [i for i, word in enumerate(words) if word in syntax.tags.close.words]):
            last = value_closers[-1]  # which is the value's true end, unless it has changed places with the call's
            if not (own and own[0] in words[:last] and own[0] not in words[last:]):
                return False
        is_closed = set(own) <= set(words)
        end = run[-1].end if run else at
        if is_closed and not strictly and not self._section_closer:
            return True
        return (yield from self._nothing_but_calls(end) if is_closed or not strictly else self.turn_ends(end))

    def turn_ends(self, at: int) -> Step[bool]:
        """Return whether the turn ends at `at`, or the message that holds the call."""
        reader, dialect = self._reader, self._dialect
        at = yield from reader.look_past(dialect.trailers, at)
        next_message = dialect.channels and (yield from reader.look(dialect.channels.start.words, at))
        return bool(next_message) or (yield from reader.ends(at))

    def _nothing_but_calls(self, at: int) -> Step[bool]:
        header = yield from self._headers.first(at)
        return bool(header and (header.is_marked or header.syntax.members)) or (yield from self.turn_ends(at))


@lru_cache(maxsize=64)
def _closers(dialect: Dialect, syntax: Calls) -> frozenset[str]:
    """Return what may stand at the end of a call. A code fence is left out, since it may close a quotation."""
    own = [word for each in (syntax.close, syntax.section.close) for word in each.tags]
    words = {*own, *(spelling for word in own for spelling in respelt(word)), *syntax.section.separator.words}
    bracket = syntax.literals.close.strip() if syntax.literals else "}"
    words |= {*(syntax.tags.close.words if syntax.tags else bracket), *dialect.closing_tags}
    return frozenset(word for word in words if not word.startswith("`"))
