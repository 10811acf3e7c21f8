"""Arguments written as nested tags that are named by their keys, turned into a JSON object as they arrive."""

from proxy.core.events import Repair
from proxy.dialects import Calls
from proxy.parse.headers import HeaderMatcher
from proxy.parse.json_text import escape, ran_out
from proxy.parse.output import CallDraft
from proxy.parse.parameters import Parameters
from proxy.parse.reader import Malformed, PatternMatch, Reader, Step
from proxy.parse.values import STRING, ValueWriter

_Path = tuple[str | int, ...]

_EMPTY = {"string": '""', "array": "[]", "object": "{}", "null": "null"}  # all written alike; the first that fits
_DEEPEST = 50


class ElementReader:
    """A parser for one call's arguments in nested tags."""

    def __init__(
        self, reader: Reader, draft: CallDraft, headers: HeaderMatcher, syntax: Calls, parameters: Parameters
    ) -> None:
        assert syntax.elements
        self._reader = reader
        self._draft = draft
        self._headers = headers
        self._syntax = syntax
        self._tags = syntax.elements
        self._parameters = parameters

    def read(self) -> Step[None]:
        """Read the arguments into the draft as JSON. Raises `Malformed` or `CutOff` if they are not whole."""
        if not ((yield from self._opener()) or (yield from self._reader.expect_parts(self._syntax.close.parts))):
            raise Malformed
        yield from self._children((), is_array=False)

    def _opener(self) -> Step[PatternMatch | None]:
        if (yield from self._reader.expect(self._tags.closing.words)):
            return None
        return (yield from self._reader.expect_parts(self._tags.open.parts))

    def _children(self, path: _Path, is_array: bool) -> Step[None]:
        if len(path) > _DEEPEST:
            raise Malformed
        write, count = self._draft.arguments, 0
        write("[" if is_array else "{")
        while opener := (yield from self._opener()):
            self._reader.consume(opener.end)
            key = opener.fields["key"]
            write((", " if count else "") + ("" if is_array else f'"{escape(key)}": '))
            yield from self._element((*path, count if is_array else key), key)
            count += 1
        write("]" if is_array else "}")

    def _element(self, path: _Path, key: str) -> Step[None]:
        reader, types = self._reader, self._parameters.types_at(path)
        if types != STRING and (child := (yield from self._opener())):
            is_item = child.fields["key"] == self._tags.item
            yield from self._children(path, is_item and not (types and "array" not in types))
        else:
            yield from self._text(key, types or STRING)
        if (end := (yield from self._closer(key))) is None:
            raise Malformed
        if not end:
            self._draft.repairs.add(Repair.MISSING_CLOSER)
        reader.consume(end)

    def _text(self, key: str, types: frozenset[str]) -> Step[None]:
        reader, value, start = self._reader, ValueWriter(self._draft.arguments, types), self._reader.offset
        while found := (yield from reader.until((self._tags.closing,), value.add)):
            if (yield from self._closer(key)) is None:
                value.add(reader.consume(found[1]))
            elif reader.offset > start:
                return value.end()
            else:
                return self._draft.arguments(next((text for name, text in _EMPTY.items() if name in types), '""'))
        ran_out(reader)

    def _closer(self, key: str) -> Step[int | None]:
        """Return the end of the element's closer, or 0 where the call's closer comes in its place."""
        closer = yield from self._reader.expect_parts(self._tags.close.parts)
        if closer and closer.fields["key"] == key:
            return closer.end
        return 0 if (yield from self._call_ends()) else None

    def _call_ends(self) -> Step[bool]:
        """Return whether the call ends here. Its closer may be quoted, so a call or the turn's end must follow."""
        reader, syntax = self._reader, self._syntax
        if not (syntax.close and (closer := (yield from reader.expect_parts(syntax.close.parts)))):
            return False
        if (header := (yield from self._headers.first(closer.end))) and header.is_marked:
            return True
        end, _ = yield from reader.expect_some(syntax.section.close.words, closer.end)
        return (yield from reader.ends(end))
