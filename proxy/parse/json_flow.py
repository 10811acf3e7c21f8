"""How much of a JSON value may go to the client while it is being written.

Text flows, up to a value that has a limit. That one is held until it is complete, and then until it has been checked.
"""

import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.core.turn import TEXT_KEY, JsonPath
from proxy.parse.json_text import decode, encode, read_container, read_string
from proxy.parse.reader import Malformed, Reader, Sink, Step
from proxy.parse.shapes.places import Gap, Places, ValuePlace

_BETWEEN = re.compile(r"[\s,:]+")
_SCALAR = re.compile(r'[^\s,:"{}\[\]]+')
_WHOLE = re.compile(r"-?\d+")
_TYPES = {"{": "object", "[": "array", '"': "string"}
_CONSTANTS = {"true": "boolean", "false": "boolean", "null": "null"}
_DEEPEST = 32  # levels; anything deeper is held
_MOST_TAGS, _LONGEST_TAG = 4, 100  # members that tell the alternatives of a union apart, and their characters


class _HoldTheRest(Exception):
    """Nothing more can be judged before the whole value is there."""


class HeldValue(NamedTuple):
    """A limited value that is complete, inside just enough of what surrounds it to be validated by itself."""

    start: int
    document: str
    path: JsonPath
    """Its place in `document`."""


@dataclass(slots=True)
class _Level:
    """An object or an array that is open."""

    lacks_tag: bool
    """Whether it is one of several objects, and has not said which."""
    step: str | int = 0
    tags: list[str] = field(default_factory=list)

    def around(self, text: str) -> str:
        if isinstance(self.step, int):
            return f"[{text}]"
        return "{" + ", ".join([*self.tags, f"{encode(self.step)}: {text}"]) + "}"


class JsonFlow:
    """A reader of one value as it arrives. It holds all that follows an empty place that a question `may_fill`."""

    def __init__(self, places: Places, may_fill: Callable[[Gap | None], bool] = lambda _: False) -> None:
        self.unchecked: deque[HeldValue] = deque()
        """The values that have to be validated. Each is held, with all that follows it, until it is taken from here."""
        self._places = places
        self._may_fill = may_fill
        self._reader = Reader()
        self._levels: list[_Level] = []
        self._held_from: int | None = None
        self._steps = self._read()

    @property
    def sound(self) -> int:
        """The number of characters that no repair will change."""
        if self.unchecked:
            return self.unchecked[0].start
        return self._reader.offset if self._held_from is None else self._held_from

    @property
    def is_in_text(self) -> bool:
        """Whether it is inside a string that flows, so that it need not be shown text without quotes or backslashes."""
        test = self._reader.test_for(_flowing)
        return not self.unchecked and test is not None and bool(test("a"))  # after a backslash, nothing passes

    def feed(self, text: str) -> None:
        """Read the next piece of the value."""
        if self._reader.feed(text):
            next(self._steps, None)

    def _read(self) -> Step[None]:
        with suppress(Malformed, _HoldTheRest):
            yield from self._value(self._places.root)
        if self._held_from is None:
            self._held_from = self._reader.offset
        while True:
            self._reader.consume(len(self._reader.unread))
            yield

    def _value(self, place: ValuePlace) -> Step[None]:
        kind = _TYPES.get((yield from self._reader.run(_BETWEEN, _ignore)))
        is_free = kind in place.free and len(self._levels) < _DEEPEST
        if is_free and place.needs_content:
            is_free = not (yield from self._reader.look('"' if kind == "string" else "]", 1))
        if not is_free:
            yield from self._held(place, kind)
        elif kind == "string":
            yield from read_string(self._reader, _flowing, set())
        else:
            self._levels.append(_Level(lacks_tag=kind == "object" and bool(place.tags)))
            self._reader.consume(1)
            yield from self._members(place) if kind == "object" else self._items(place)
            self._reader.consume(1)
            self._levels.pop()

    def _items(self, place: ValuePlace) -> Step[None]:
        while (yield from self._reader.run(_BETWEEN, _ignore)) != "]":
            yield from self._value(self._places.part_of(place, 0))

    def _members(self, place: ValuePlace) -> Step[None]:
        missing = {key for key in place.optional if self._may_fill(self._places.part_of(place, key).gap)}
        may_be_renamed = place is self._places.root and place.members.keys() == {TEXT_KEY}
        while True:
            self._held_from = self._reader.offset if missing else None  # where a missing member would be added
            following = yield from self._reader.run(_BETWEEN, _ignore)
            if following == "}" and not missing:
                return
            if following != '"':
                raise _HoldTheRest
            self._held_from = self._reader.offset if may_be_renamed else None
            pieces: list[str] = []
            yield from read_string(self._reader, pieces.append, set())
            key = self._levels[-1].step = decode("".join(pieces))
            if may_be_renamed and key != TEXT_KEY:
                raise _HoldTheRest
            self._held_from = None
            self._levels[-1].lacks_tag &= key not in place.tags
            missing.discard(key)
            yield from self._value(self._places.part_of(place, key))

    def _held(self, place: ValuePlace, kind: str | None) -> Step[None]:
        start = self._held_from = self._reader.offset
        pieces: list[str] = []
        yield from self._whole(kind, pieces.append)
        text = "".join(pieces)
        if not text or (text == "null" and self._may_fill(place.gap)):
            raise _HoldTheRest
        if kind or _type_of(text) not in place.free:
            self._check(start, text)
        self._held_from = None

    def _whole(self, kind: str | None, sink: Sink) -> Step[None]:
        if kind == "string":
            yield from read_string(self._reader, sink, set())
        elif kind:
            yield from read_container(self._reader, sink, set())
        else:
            yield from self._reader.run(_SCALAR, sink)

    def _check(self, start: int, text: str) -> None:
        if any(level.lacks_tag for level in self._levels):
            raise _HoldTheRest
        document = text
        for level in reversed(self._levels):
            document = level.around(document)
        self.unchecked.append(HeldValue(start, document, tuple(level.step for level in self._levels)))
        if self._levels and len(text) <= _LONGEST_TAG and len(self._levels[-1].tags) < _MOST_TAGS:
            self._levels[-1].tags.append(f"{encode(self._levels[-1].step)}: {text}")


def _type_of(scalar: str) -> str:
    return _CONSTANTS.get(scalar) or ("integer" if _WHOLE.fullmatch(scalar) else "number")


def _flowing(text: str) -> None:
    """Take a piece of a string that flows. The reader tells by this sink where it is."""


def _ignore(text: str) -> None:
    pass
