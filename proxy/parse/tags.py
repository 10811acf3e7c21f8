"""Arguments written as tagged pairs, turned into a JSON object as they arrive.

A raw string may contain its own closing tag, so a closer counts only when the call's markup goes on after it.
"""

from proxy.dialects.description import Calls, Tags
from proxy.parse.json_text import escape
from proxy.parse.output import Draft
from proxy.parse.reader import CutOff, Malformed, Reader, Step
from proxy.parse.values import Parameters, to_json

_STRING = frozenset({"string"})
_NULLABLE_STRING = frozenset({"string", "null"})


class _Value:
    """Streams a value from the moment that it can only be a string; any other is converted whole."""

    def __init__(self, draft: Draft, types: frozenset[str]) -> None:
        self._draft = draft
        self._types = types
        self._held: list[str] | None = []

    def add(self, text: str) -> None:
        if self._held is None:
            self._draft.arguments(escape(text))
            return
        self._held.append(text)
        if self._types == _STRING or (self._types == _NULLABLE_STRING and len("".join(self._held)) > len("null")):
            self._draft.arguments('"' + escape("".join(self._held)))
            self._held = None

    def end(self) -> None:
        self._draft.arguments('"' if self._held is None else to_json("".join(self._held), self._types))


class TagReader:
    def __init__(self, reader: Reader, draft: Draft, syntax: Calls, tags: Tags, parameters: Parameters) -> None:
        self._reader = reader
        self._draft = draft
        self._syntax = syntax
        self._tags = tags
        self._parameters = parameters
        self._keys: set[str] = set()

    def read(self) -> Step[None]:
        reader, draft = self._reader, self._draft
        draft.arguments("{")
        while key := (yield from reader.expect_pattern(self._tags.open)):
            draft.arguments(f'{", " if self._keys else ""}"{escape(key.text)}": ')
            self._keys.add(key.text)
            yield from reader.skip(key.end, self._tags.open.trail)
            yield from self._value(_Value(draft, self._parameters.types_of(key.text) or _STRING))
        closed = yield from reader.expect(self._syntax.close.words[:1])
        if not (closed or (self._keys and (yield from reader.ends()))):
            raise Malformed
        draft.arguments("}")

    def _value(self, value: _Value) -> Step[None]:
        reader, closer = self._reader, self._tags.close
        quotes_a_call = False
        while found := (yield from reader.until((closer, self._syntax.trigger), value.add)):
            marker, size = found
            if marker is not closer:
                quotes_a_call = True
            elif (yield from self._markup_follows(size, quotes_a_call)):
                reader.take(size)
                value.end()
                return
            value.add(reader.take(size))
        raise CutOff if reader.cut else Malformed

    def _markup_follows(self, at: int, quotes_a_call: bool) -> Step[bool]:
        """A value that quotes a call may quote its markup too, so what follows must then fit more closely."""
        reader, syntax = self._reader, self._syntax
        if key := (yield from reader.expect_pattern(self._tags.open, at)):
            return not quotes_a_call or (key.text not in self._keys and bool(self._parameters.types_of(key.text)))
        for word in syntax.close.words:
            if not (found := (yield from reader.expect((word,), at))):
                return (yield from reader.ends(at))
            at = found.end
        section = syntax.section
        if section.close or quotes_a_call:
            if (yield from reader.look((*section.separator.words[:1], *syntax.open.words[:1]), at)):
                return True
            if section.close and (found := (yield from reader.expect_pattern(section.close, at))):
                return not quotes_a_call or (yield from reader.ends(found.end))
            return (yield from reader.ends(at))
        return True
