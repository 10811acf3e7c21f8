"""Values written as Python or Gemma writes them, turned into JSON as they arrive.

Templates write such strings without escaping their quotes, so a quote ends one only where the syntax goes on after it.
Where a quote is missing, the schema tells that a value is a string, and the next member that it declares ends that.
"""

import codecs
import json
import re
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from proxy.core.repairs import Repair
from proxy.parse.dialects.blocks import Literals
from proxy.parse.dialects.markup import Marker
from proxy.parse.json_text import decode, escape, move_past, move_to, ran_out
from proxy.parse.parameters import Parameters, Path, type_of
from proxy.parse.reader import Malformed, Reader, Sink, Step

_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_QUOTES = ('"', "'", '"""', "'''")
_BRACKETS = {"[": "]", "(": ")"}
_SCALAR = re.compile(r"[-+.\w]*")
_PLAIN_TEXT = re.compile(r"""(?!.*,\s*\w+\s*[:=])[^(){}\[\]"<\n]+""")  # which can hide no member and no markup
_BARE_KEY = re.compile(r"""[^:=,(){}\[\]"'<\n]+""")
_SPACE = re.compile(r"\s+")
_BACKSLASH, _COMMA = Marker("\\"), Marker(",")
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtv]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|(?:u|U000[0-9a-fA-F])[0-9a-fA-F]{4})""")
_LONGEST_ESCAPE = 10
_LONGEST_NUMBER = 4096  # characters
_DEEPEST = 100

_marker = cache(Marker)


def as_json(text: str) -> str:
    """Return the JSON for one whole literal. Raises `Malformed`."""
    reader, pieces = Reader(), list[str]()
    reader.feed(f"{text}]")  # a number is known to be whole by what follows it
    reader.end(cut=False)
    next(LiteralReader(reader, pieces.append, Literals(), Parameters({}), set()).value((), _Container("]")), None)
    if reader.unread.strip() != "]":
        raise Malformed
    decode(spelled := "".join(pieces))
    return spelled


class _Container(NamedTuple):
    """The object or array that is being read."""

    closer: str
    assign: str = ""
    """The mark after a key, which an array does not have."""
    keys: frozenset[str] = frozenset()
    """The keys that the schema declares, and that have not been given."""


class LiteralReader:
    """A parser that passes literals to a sink as JSON, and raises `Malformed` or `CutOff` where one is not whole.

    Whether a number or a constant is valid is left to whoever decodes the result.
    """

    def __init__(
        self, reader: Reader, sink: Sink, syntax: Literals, parameters: Parameters, repairs: set[Repair]
    ) -> None:
        self._reader = reader
        self._sink = sink
        self._syntax = syntax
        self._parameters = parameters
        self._repairs = repairs
        self._raw_quotes = syntax.raw_quote.words if syntax.raw_quote else ()
        self._quotes = (*_QUOTES, *self._raw_quotes)
        self._followers = ",)]}" + syntax.close.strip()

    def arguments(self) -> Step[None]:
        """Read a call's arguments, with their brackets, as a JSON object."""
        yield from move_past(self._reader, self._syntax.open.strip())
        yield from self._members((), self._syntax.close.strip(), self._syntax.assign.strip())

    def value(self, path: Path, container: _Container) -> Step[None]:
        """Read the value at `path`, of any type."""
        reader = self._reader
        if len(path) > _DEEPEST:
            raise Malformed
        yield from reader.run(_SPACE, _drop)
        found = yield from reader.expect((*self._quotes, "{", *_BRACKETS))
        if not found:
            yield from self._unquoted(path, container)
            return
        reader.consume(found.end)
        if found.text == "{":
            yield from self._members(path, "}", ":")
        elif found.text in _BRACKETS:
            yield from self._members(path, _BRACKETS[found.text])
        elif (types := self._parameters.types_at(path)) and "string" not in types:
            yield from self._needlessly_quoted(found.text, container, types)
        else:
            yield from self._string(found.text, self._followers, container, self._sink)

    def _members(self, path: Path, closer: str, assign: str = "") -> Step[None]:
        """Read the members of an object, or without `assign` those of an array. A comma may follow the last."""
        reader, count = self._reader, 0
        container = _Container(closer, assign, self._parameters.keys_at(path) if assign else frozenset())
        self._sink("{" if assign else "[")
        while not (yield from reader.expect(closer)):
            self._sink(", " if count else "")
            step = (yield from self._key(assign)) if assign else count
            container = container._replace(keys=container.keys - {step}) if step in container.keys else container
            yield from self.value((*path, step), container)
            count += 1
            if (yield from move_to(reader, (",", closer))) == ",":
                reader.consume(1)
        yield from move_past(reader, closer)
        self._sink("}" if assign else "]")

    def _key(self, assign: str) -> Step[str]:
        reader, pieces = self._reader, list[str]()
        yield from reader.run(_SPACE, _drop)
        if quote := (yield from reader.expect(self._quotes)):
            reader.consume(quote.end)
            yield from self._string(quote.text, assign, _Container(assign), pieces.append)
        else:
            if not (yield from reader.run(_BARE_KEY, pieces.append)):
                ran_out(reader)
            if not pieces:
                raise Malformed
            pieces = [f'"{escape("".join(pieces).rstrip())}"']
        yield from move_past(reader, assign)
        self._sink("".join(pieces) + ": ")
        return str(decode("".join(pieces)))

    # Strings

    def _string(self, quote: str, followers: str, container: _Container, sink: Sink) -> Step[None]:
        """Pass a string to `sink` as JSON. Its opening quote has been read."""
        reader, is_raw, start = self._reader, quote in self._raw_quotes, self._reader.offset
        opening = _marker(self._syntax.assign.strip() + quote)
        escapes = () if is_raw else (_BACKSLASH,)
        commas = (_COMMA,) if container.keys else ()
        markers = (_marker(quote), opening, *escapes, *commas)
        opens_at, is_left_open = -1, False
        sink('"')
        while found := (yield from reader.until(markers, lambda text: sink(escape(text)))):
            marker, size = found
            if marker is _BACKSLASH:
                yield from self._escape(sink)
            elif marker is _COMMA and (yield from self._opens_member(container, size, quote)):
                self._repairs.add(Repair.REQUOTED_VALUE)
                return sink('"')
            elif marker in (_COMMA, opening):
                sink(escape(reader.consume(1)))
                opens_at = reader.offset if marker is opening else opens_at
            elif (yield from reader.expect(followers, size)) or (yield from reader.ends(size)):
                if is_left_open:
                    raise Malformed  # this quote closes a later string, and its own is missing
                reader.consume(size)
                return sink('"')
            elif (yield from self._opens_member(container, size)):
                raise Malformed  # the comma is missing, or else the quote is text
            elif is_raw and (reader.offset == start or (yield from self._is_doubled(quote))):
                reader.consume(size)
                self._repairs.add(Repair.REQUOTED_VALUE)
            else:
                is_left_open = reader.offset == opens_at
                sink(escape(reader.consume(1)))
        ran_out(reader)

    def _is_doubled(self, quote: str) -> Step[bool]:
        again = yield from self._reader.look((quote,), len(quote))
        return bool(again and again.end == 2 * len(quote))

    def _opens_member(self, container: _Container, at: int, *then: str) -> Step[bool]:
        """Return whether a key that is due stands at `at`, with its mark and `then` the given words."""
        key = yield from self._reader.look(container.keys, at)
        return bool(key and (yield from self._reader.expect_parts((container.assign, *then), key.end)))

    def _needlessly_quoted(self, quote: str, container: _Container, types: frozenset[str]) -> Step[None]:
        """Read a string where the schema allows none. It loses its quotes if it spells a value of one of `types`."""
        pieces: list[str] = []
        yield from self._string(quote, self._followers, container, pieces.append)
        spelled = "".join(pieces)
        with suppress(Malformed):
            inner = as_json(decode(spelled))
            if type_of(decode(inner)) in types:
                self._repairs.add(Repair.REQUOTED_VALUE)
                spelled = inner
        self._sink(spelled)

    def _unquoted(self, path: Path, container: _Container) -> Step[None]:
        """Read a number or a constant, or else a string that lacks its quotes or the first of them."""
        reader = self._reader
        word = yield from reader.look_over(_SCALAR, 0, _LONGEST_NUMBER)
        if (yield from reader.expect(self._followers, word.end)):
            with suppress(Malformed):
                decode(scalar := _CONSTANTS.get(word.text, word.text))
                reader.consume(word.end)
                return self._sink(scalar)
        if "string" not in (self._parameters.types_at(path) or ()):
            raise Malformed
        if not _PLAIN_TEXT.fullmatch(text := (yield from self._rest_of_value(container))):
            raise Malformed
        self._repairs.add(Repair.REQUOTED_VALUE)
        return self._sink(f'"{escape(text)}"')

    def _rest_of_value(self, container: _Container) -> Step[str]:
        """Consume text up to a closing quote, the next member or the end of the container, and return it."""
        reader, pieces, quote = self._reader, list[str](), _marker(*self._quotes)
        while found := (yield from reader.until((_COMMA, _marker(container.closer), quote), pieces.append)):
            marker, size = found
            if marker is quote:
                if (yield from reader.expect(self._followers, size)):
                    reader.consume(size)
                    return "".join(pieces)
            elif marker is not _COMMA or not container.assign or (yield from self._opens_member(container, size)):
                return "".join(pieces).rstrip()
            pieces.append(reader.consume(1))
        ran_out(reader)

    def _escape(self, sink: Sink) -> Step[None]:
        """Read an escape sequence. As in Python, a backslash that begins none stands for itself."""
        yield from self._reader.wait_for(_LONGEST_ESCAPE)
        if match := _ESCAPE.match(self._reader.peek(_LONGEST_ESCAPE)):
            # Beyond ASCII it stays an escape: it may be half of a surrogate pair.
            sink(json.dumps(codecs.decode(self._reader.consume(match.end()), "unicode_escape"))[1:-1])
        else:
            sink(escape(self._reader.consume(1)))


def _drop(_: str) -> None:
    pass
