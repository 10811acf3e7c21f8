"""Arguments written as nested tags that are named by their keys, turned into a JSON object as they arrive.

A string may contain tags, so only its own closer is sure to end it. Where that is missing, it ends with the call.
If the tags have a prefix that text does not have, it also ends at the opener of another member or its parent's closer.
"""

from functools import lru_cache

from proxy.core.repairs import Repair
from proxy.parse.arguments import Signature
from proxy.parse.closers import CloserMatcher
from proxy.parse.dialects import Calls
from proxy.parse.dialects.blocks import Elements
from proxy.parse.dialects.markup import Marker, is_markup
from proxy.parse.json_text import escape, ran_out
from proxy.parse.output import CallDraft
from proxy.parse.parameters import Path
from proxy.parse.reader import Malformed, PatternMatch, Reader, Step
from proxy.parse.values import STRING, ValueWriter

_EMPTY = {"string": '""', "array": "[]", "object": "{}", "null": "null"}  # all written alike; the first that fits
_DEEPEST = 50


class ElementReader:
    """A parser for one call's arguments in nested tags."""

    def __init__(
        self, reader: Reader, draft: CallDraft, closers: CloserMatcher, syntax: Calls, signature: Signature
    ) -> None:
        assert syntax.elements
        self._reader = reader
        self._draft = draft
        self._closers = closers
        self._syntax = syntax
        self._tags = syntax.elements
        self._signature = signature
        self._is_prefixed = is_markup(syntax.elements.open.before_fields)
        self._open: list[str] = []  # the keys of the elements that are open

    def read(self) -> Step[None]:
        """Read the arguments into the draft as JSON. Raises `Malformed` or `CutOff` if they are not whole."""
        if not (yield from self._opener()):
            closer = yield from self._reader.expect_parts(self._syntax.close.parts)
            if not closer or (yield from self._opener(closer.end)):
                raise Malformed
        yield from self._children((), is_array=False)
        if not ((yield from self._reader.expect(self._closers.own)) or (yield from self._closers.call_ends(0, False))):
            raise Malformed

    def _opener(self, at: int = 0) -> Step[PatternMatch | None]:
        if (yield from self._reader.expect(self._tags.closing.words, at)):
            return None
        opener = yield from self._reader.expect_parts(self._tags.open.parts, at)
        return None if opener and '"' in opener.fields["key"] else opener  # a tag with attributes opens a call

    def _children(self, path: Path, is_array: bool) -> Step[None]:
        if len(path) > _DEEPEST:
            raise Malformed
        draft, keys, count, start = self._draft, set[str](), 0, self._draft.position
        draft.arguments("[" if is_array else "{")
        while opener := (yield from self._opener()):
            self._reader.consume(opener.end)
            key = opener.fields["key"]
            keys.add(key)
            separator = ", " if count else ""
            draft.arguments(separator if is_array else f'{separator}"{escape(key)}": ')
            yield from self._element((*path, count if is_array else key), key)
            count += 1
        draft.arguments("]" if is_array else "}")
        if len(keys) < count and not is_array:
            draft.repairs.add(Repair.REPEATED_ARGUMENT)
            draft.rewrite(lambda text: self._signature.gathered(path, text), start)

    def _element(self, path: Path, key: str) -> Step[None]:
        reader, types = self._reader, self._signature.parameters.types_at(path)
        self._open.append(key)
        child = yield from self._opener()
        if child and child.fields["key"] == key and self._is_prefixed and types and not types & {"object", "array"}:
            reader.consume(child.end)
            self._draft.repairs.add(Repair.DOUBLED_OPENER)
            child = None
        if child and types != STRING:
            is_item = child.fields["key"] == self._tags.item
            yield from self._children(path, is_item and not (types and "array" not in types))
        else:
            yield from self._text(path, types or STRING)
        end = yield from self._end(path)
        if end is None:
            raise Malformed
        if not end:
            self._draft.repairs.add(Repair.MISSING_CLOSER)
        reader.consume(end)
        self._open.pop()
        if key not in self._open and (again := (yield from self._closer())) and again.fields["key"] == key:
            reader.consume(again.end)
            self._draft.repairs.add(Repair.STRAY_CLOSER)

    def _text(self, path: Path, types: frozenset[str]) -> Step[None]:
        reader, value, start = self._reader, ValueWriter(self._draft.arguments, types), self._reader.offset
        markers = (self._tags.closing, *_opening(self._tags))
        while found := (yield from reader.until(markers, value.add)):
            if (yield from self._end(path)) is None:
                value.add(reader.consume(found[1]))
            elif reader.offset > start:
                return value.end()
            else:
                return self._draft.arguments(next((text for name, text in _EMPTY.items() if name in types), '""'))
        ran_out(reader)

    def _closer(self, at: int = 0) -> Step[PatternMatch | None]:
        return self._reader.expect_parts(self._tags.close.parts, at)

    def _end(self, path: Path) -> Step[int | None]:
        """Return the end of the innermost element's closer, or 0 where the markup goes on without it, or else None."""
        closer = yield from self._closer()
        if closer and closer.fields["key"] == self._open[-1]:
            return closer.end
        if self._is_prefixed:
            if closer and closer.fields["key"] in self._open[-2:]:
                return 0
            opener = yield from self._opener()
            if opener and self._is_member(path, opener.fields["key"]):
                return 0
        if not (self._syntax.close and (of_call := (yield from self._reader.expect_parts(self._syntax.close.parts)))):
            return None
        if self._is_prefixed and (own := (yield from self._closer(of_call.end))) and own.fields["key"] == path[-1]:
            raise Malformed  # the two closers have changed places
        return 0 if (yield from self._closers.call_ends(0, strictly=True)) else None

    def _is_member(self, path: Path, key: str) -> bool:
        """Return whether `key` may open a further member beside the one at `path`."""
        if isinstance(path[-1], int):
            return key == self._tags.item
        return bool(self._signature.parameters.types_at([*path[:-1], key]))


@lru_cache(maxsize=32)
def _opening(tags: Elements) -> tuple[Marker, ...]:
    """Return the marker with which every opening tag begins, if text does not have it too."""
    return (Marker(tags.open.before_fields),) if is_markup(tags.open.before_fields) else ()
