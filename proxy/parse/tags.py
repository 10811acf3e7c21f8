"""Arguments written as tagged pairs, turned into a JSON object as they arrive.

A raw string may contain its own closing tag, so a closer counts only when the call's markup goes on after it.
Where the closer is missing, a value ends at the end of the call, or at the line that opens a required argument.
"""

from functools import lru_cache
from typing import NamedTuple

from proxy.core.events import Repair
from proxy.dialects import Calls
from proxy.dialects.blocks import Tags
from proxy.dialects.markup import Marker
from proxy.parse.headers import HeaderMatcher
from proxy.parse.json_text import escape, ran_out
from proxy.parse.output import CallDraft
from proxy.parse.parameters import Parameters
from proxy.parse.reader import Malformed, Reader, Step
from proxy.parse.values import STRING, ValueWriter

_NOT_STRING = frozenset({"number", "boolean", "null", "array", "object"})


class _Boundaries(NamedTuple):
    """The markers at which a value may end, or turn out to quote a call."""

    closer: Marker
    next_opener: Marker
    call_closer: Marker | None
    call_opener: Marker


@lru_cache(maxsize=32)
def _boundaries(syntax: Calls, tags: Tags, is_quoted: bool) -> _Boundaries:
    closer = Marker(tags.quote.close.text + tags.close.words[0]) if tags.quote and is_quoted else tags.close
    call_closer = Marker((tags.close.lead or tags.close.trail) + syntax.close.words[0]) if syntax.close else None
    return _Boundaries(closer, Marker.after_newline(tags.open.words[:1]), call_closer, syntax.trigger)


class TagReader:
    """A parser for one call's arguments in tagged pairs."""

    def __init__(
        self, reader: Reader, draft: CallDraft, headers: HeaderMatcher, syntax: Calls, parameters: Parameters
    ) -> None:
        assert syntax.tags
        self._reader = reader
        self._draft = draft
        self._headers = headers
        self._syntax = syntax
        self._tags = syntax.tags
        self._parameters = parameters
        self._keys: set[str] = set()
        self._guessed: set[str] = set()  # keys whose opener was taken for the end of the value before

    def read(self) -> Step[None]:
        """Read the arguments into the draft as JSON. Raises `Malformed` or `CutOff` if they are not whole."""
        reader, draft, tags, syntax = self._reader, self._draft, self._tags, self._syntax
        while opener := (yield from reader.expect_parts(tags.open.parts)):
            key = tags.read_key(opener.fields["key"])
            if key in self._keys and key in self._guessed:
                raise Malformed
            draft.arguments(f'{", " if self._keys else "{"}"{escape(key)}": ')
            self._keys.add(key)
            yield from reader.skip(opener.end, tags.open.trail)
            yield from self._value(ValueWriter(draft.arguments, self._types(key, opener.fields.get("type"))))
        if not (self._keys or (yield from reader.expect_some(syntax.close.words))[1]):
            raise Malformed
        draft.arguments("}" if self._keys else "{}")

    def _types(self, key: str, stated: str | None) -> frozenset[str]:
        if self._tags.is_typed:
            return STRING if stated == self._tags.string_type else _NOT_STRING
        return self._parameters.types_at([key]) or STRING

    def _value(self, value: ValueWriter) -> Step[None]:
        reader, quote = self._reader, self._tags.quote
        is_quoted = False
        if quote and (opener := (yield from reader.look(quote.open.words))) and opener.end == len(opener.text):
            is_quoted = bool(reader.consume(opener.end))
        boundaries = _boundaries(self._syntax, self._tags, is_quoted)
        markers = (boundaries.closer,) if is_quoted else tuple(filter(None, boundaries))
        quotes_a_call = False
        while found := (yield from reader.until(markers, value.add)):
            marker, size = found
            if marker is boundaries.closer:
                if (yield from self._markup_follows(size, quotes_a_call)):
                    reader.consume(size)
                    value.end()
                    return
            elif marker is boundaries.call_opener:
                quotes_a_call = True
            elif not quotes_a_call and (yield from self._lacks_closer(marker is boundaries.call_closer)):
                self._draft.repairs.add(Repair.MISSING_CLOSER)
                value.end()
                return
            value.add(reader.consume(1))  # the closer may begin inside what was found
        ran_out(reader)

    def _lacks_closer(self, at_call_closer: bool) -> Step[bool]:
        """Return whether the value ends here without its closer: at the call's end, or at a required key's opener.

        Should the guess at an opener be wrong, the true one is still to come, and makes the call malformed.
        """
        if at_call_closer:
            is_closed = yield from self._reader.expect_parts(self._syntax.close.parts)
            return bool(is_closed) and (yield from self._call_ends(0, strictly=True))
        opener = yield from self._reader.expect_parts(self._tags.open.parts)
        key = self._tags.read_key(opener.fields["key"]) if opener else None
        if key is None or key in self._keys or key not in self._parameters.required():
            return False
        self._guessed.add(key)
        return True

    def _markup_follows(self, at: int, quotes_a_call: bool) -> Step[bool]:
        """Return whether the call's markup goes on at `at`.

        A value that quotes a call may quote its markup too, so what follows must then fit more closely.
        """
        if opener := (yield from self._reader.expect_parts(self._tags.open.parts, at)):
            key = self._tags.read_key(opener.fields["key"])
            return not quotes_a_call or (key not in self._keys and bool(self._parameters.types_at([key])))
        return (yield from self._call_ends(at, strictly=quotes_a_call))

    def _call_ends(self, at: int, strictly: bool) -> Step[bool]:
        """Return whether the call ends at `at`.

        It does at all its closers. At some of them, or `strictly`, another call or the end must follow.
        """
        reader, dialect, syntax, section = self._reader, self._headers.dialect, self._syntax, self._syntax.section
        at, closers = yield from reader.expect_some(syntax.close.words, at)
        is_closed = len(closers) == len(syntax.close.words)
        if is_closed and not strictly:
            following = (*section.separator.words[:1], *syntax.open.words[:1])
            if (yield from reader.expect_parts(section.close.parts, at)) or (yield from reader.expect(following, at)):
                return True
        elif (is_closed or not strictly) and (header := (yield from self._headers.first(at))) and header.is_marked:
            return True
        at, _ = yield from reader.expect_some(section.close.words, at)
        at = yield from reader.look_past((*dialect.closing_tags, *dialect.trailers), at)
        next_message = dialect.channels and (yield from reader.look(dialect.channels.start.words, at))
        return bool(next_message) or (yield from reader.ends(at))
