"""The JSON text of a relayed call's arguments: where it ends, what it holds, and whether two are the same."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from proxy.core.reading import without_lone_surrogates
from proxy.core.repairs import Repair
from proxy.parse.dialects.markup import squeezed
from proxy.parse.json_text import encode, read_container, with_surrogates_escaped
from proxy.parse.reader import Malformed, Reader, Step

_SPACE = re.compile(r"[ \t\r\n]+")
_REST = re.compile(r".+", re.DOTALL)
_decode = msgspec.json.Decoder(dict[str, Any]).decode


class ObjectScanner:
    """A reader that follows JSON objects through their fragments in linear time, and escapes control characters."""

    def __init__(self) -> None:
        self.pieces: list[list[str]] = [[]]
        """The text of each object so far, with the white space around it."""
        self.ended = 0
        """The number of objects that have ended."""
        self.is_malformed = False
        self.repairs: set[Repair] = set()
        self._read_so_far = 0  # fragments
        self._reader = Reader()
        self._steps = self._read()

    def catch_up(self, fragments: list[str]) -> None:
        """Read those of `fragments` that are new."""
        text, self._read_so_far = "".join(fragments[self._read_so_far :]), len(fragments)
        if text and self._reader.feed(text):
            next(self._steps, None)

    def test_for_plain(self) -> Callable[[str], object] | None:
        """Return the test for further text that would only be added to the first object, as a string's letters are."""
        return self._reader.test_for(self.pieces[0].append)

    def _read(self) -> Step[None]:
        reader = self._reader
        with suppress(Malformed):
            while (yield from reader.run(_SPACE, self.pieces[-1].append)) == "{":
                if self.ended:
                    self.pieces.append([])
                yield from read_container(reader, self.pieces[-1].append, self.repairs)
                self.ended += 1
        self.is_malformed = True
        yield from reader.run(_REST, lambda _: None)


def value_of(text: str) -> dict[str, Any] | None:
    """Return the object that `text` is, or None if it is none."""
    try:
        return _decode(without_lone_surrogates(text.encode()) if "\\u" in text else text)
    except (ValueError, RecursionError):
        return None


def objects_in(text: str) -> tuple[list[str], set[Repair]]:
    """Return the JSON objects that make up `text`, if it is nothing else, and the repairs that they took.

    There may be several, they may hold raw newlines, and they may be encoded twice.
    """
    repairs = set()
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith('"'):
            text, repairs = with_surrogates_escaped(json.loads(text, strict=False)), {Repair.CALL_FORMAT}
    objects = ObjectScanner()
    objects.catch_up([text])
    found = ["".join(pieces) for pieces in objects.pieces]
    if objects.is_malformed or any(value_of(each) is None for each in found):
        return [], set()
    return found, repairs | objects.repairs | ({Repair.CALL_FORMAT} if len(found) > 1 else set())


def fingerprint(value: Any) -> str:
    """Return a text that is the same for equal JSON values, whatever the order of their keys."""
    try:
        return _canonical(_with_whole_numbers(_canonical(value)))
    except RecursionError:
        return ""


def loose_fingerprint(value: dict[str, Any] | None) -> str:
    """Return a text that is the same for arguments whose values two parsers have given different types."""
    members = (value or {}).items()
    return _canonical({key: squeezed(each if isinstance(each, str) else encode(each)).lower() for key, each in members})


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


_canonical = json.JSONEncoder(sort_keys=True).encode
_with_whole_numbers = json.JSONDecoder(parse_float=_number).decode
