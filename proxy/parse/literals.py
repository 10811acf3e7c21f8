"""Values written as Python or Gemma writes them, turned into JSON as they arrive.

Templates write such strings without escaping their quotes, so a quote ends one only where the syntax goes on after it.
"""

import codecs
import json
import re
from functools import cache

from proxy.dialects.blocks import Literals
from proxy.dialects.markup import Marker
from proxy.parse.json_text import decode, escape, move_past, move_to, ran_out
from proxy.parse.reader import Malformed, Reader, Sink, Step

_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_QUOTES = ('"', "'", '"""', "'''")
_BRACKETS = {"[": "]", "(": ")"}
_SCALAR = re.compile(r"[-+.\w]+")
_BARE_KEY = re.compile(r"""[^:=,(){}\[\]"'<\n]+""")
_SPACE = re.compile(r"\s+")
_BACKSLASH = Marker("\\")
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtv]|[0-3]?[0-7]{1,2}|x[0-9a-fA-F]{2}|(?:u|U000[0-9a-fA-F])[0-9a-fA-F]{4})""")
_LONGEST_ESCAPE = 10
_DEEPEST = 100

_marker = cache(Marker)


def as_json(text: str) -> str:
    """Return the JSON for one whole literal. Raises `Malformed`."""
    reader, pieces = Reader(), list[str]()
    reader.feed(text)
    reader.end(cut=False)
    next(LiteralReader(reader, pieces.append, Literals()).value(), None)
    if reader.unread.strip():
        raise Malformed
    decode(spelled := "".join(pieces))
    return spelled


class LiteralReader:
    """A parser that passes literals to a sink as JSON, and raises `Malformed` or `CutOff` where one is not whole.

    Whether a number or a constant is valid is left to whoever decodes the result.
    """

    def __init__(self, reader: Reader, sink: Sink, syntax: Literals) -> None:
        self._reader = reader
        self._sink = sink
        self._syntax = syntax
        self._quotes = (*_QUOTES, *(syntax.raw_quote.words if syntax.raw_quote else ()))

    def arguments(self) -> Step[None]:
        """Read a call's arguments, with their brackets, as a JSON object."""
        yield from move_past(self._reader, self._syntax.open.strip())
        yield from self._members(self._syntax.close.strip(), self._syntax.assign.strip(), 0)

    def value(self, depth: int = 0) -> Step[None]:
        """Read one value of any type."""
        reader = self._reader
        if depth > _DEEPEST:
            raise Malformed
        yield from reader.run(_SPACE, _drop)
        if not (found := (yield from reader.expect((*self._quotes, "{", *_BRACKETS)))):
            scalar = yield from self._word(_SCALAR)
            self._sink(_CONSTANTS.get(scalar, scalar))
            return
        reader.consume(found.end)
        if found.text == "{":
            yield from self._members("}", ":", depth + 1)
        elif found.text in _BRACKETS:
            yield from self._members(_BRACKETS[found.text], None, depth + 1)
        else:
            yield from self._string(found.text, ",)]}" + self._syntax.close.strip())

    def _members(self, closer: str, assign: str | None, depth: int) -> Step[None]:
        """Read the members of an object, or without `assign` those of an array. A comma may follow the last."""
        reader, separator = self._reader, ""
        self._sink("{" if assign else "[")
        while not (yield from reader.expect(closer)):
            self._sink(separator)
            if assign:
                yield from self._key(assign)
            yield from self.value(depth)
            separator = ", "
            if (yield from move_to(reader, (",", closer))) == ",":
                reader.consume(1)
        yield from move_past(reader, closer)
        self._sink("}" if assign else "]")

    def _key(self, assign: str) -> Step[None]:
        reader = self._reader
        yield from reader.run(_SPACE, _drop)
        if quote := (yield from reader.expect(self._quotes)):
            reader.consume(quote.end)
            yield from self._string(quote.text, assign)
        else:
            self._sink(f'"{escape((yield from self._word(_BARE_KEY)).rstrip())}"')
        yield from move_past(reader, assign)
        self._sink(": ")

    def _word(self, characters: re.Pattern[str]) -> Step[str]:
        pieces: list[str] = []
        if not (yield from self._reader.run(characters, pieces.append)) and self._reader.cut:
            ran_out(self._reader)
        if not pieces:
            raise Malformed
        return "".join(pieces)

    def _string(self, quote: str, followers: str) -> Step[None]:
        reader = self._reader
        markers = (_marker(quote), _BACKSLASH) if quote in _QUOTES else (_marker(quote),)
        self._sink('"')
        while found := (yield from reader.until(markers, self._text)):
            marker, size = found
            if marker is _BACKSLASH:
                yield from self._escape()
            elif (yield from reader.expect(followers, size)) or (yield from reader.ends(size)):
                reader.consume(size)
                self._sink('"')
                return
            else:
                self._text(reader.consume(1))
        ran_out(reader)

    def _escape(self) -> Step[None]:
        """Read an escape sequence. As in Python, a backslash that begins none stands for itself."""
        yield from self._reader.wait_for(_LONGEST_ESCAPE)
        if match := _ESCAPE.match(self._reader.peek(_LONGEST_ESCAPE)):
            # Beyond ASCII it stays an escape: it may be half of a surrogate pair.
            self._sink(json.dumps(codecs.decode(self._reader.consume(match.end()), "unicode_escape"))[1:-1])
        else:
            self._text(self._reader.consume(1))

    def _text(self, text: str) -> None:
        self._sink(escape(text))


def _drop(_: str) -> None:
    pass
