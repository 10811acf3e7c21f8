"""The building blocks of a dialect file. docs/adding-a-family.md describes each for authors."""

from functools import cached_property

import msgspec

from proxy.parse.dialects.markup import Marker, Pattern, is_markup

_NOTHING = Pattern("")


class Block(msgspec.Struct, frozen=True, eq=False, kw_only=True, forbid_unknown_fields=True, dict=True):
    """The base of every part of a dialect file: it is frozen, compared by identity, and refuses unknown fields."""


class Detect(Block, frozen=True):
    """The substrings that a chat template's source must have, and must not have, to be in this dialect."""

    all: tuple[str, ...] = ()
    none: tuple[str, ...] = ()
    rank: int = 0
    """The dialect's precedence: of those that match, the highest wins."""

    def matches(self, template: str) -> bool:
        """Return whether a template's source has every substring in `all`, and none of those in `none`."""
        return all(text in template for text in self.all) and not any(text in template for text in self.none)


class Region(Block, frozen=True):
    """A stretch of text between two markers."""

    open: Marker
    close: Marker


class Wrapper(Block, frozen=True):
    """Markup around the answer."""

    open: Marker
    close: Marker | None = None
    always: bool = False
    """Whether every answer has it, so that one which is begun for the model needs it too."""


class Section(Block, frozen=True):
    """The envelope around all the calls of a turn."""

    open: Pattern = _NOTHING
    separator: Pattern = _NOTHING
    close: Pattern = _NOTHING


class Members(Block, frozen=True):
    """A call that is one JSON object: the keys of its name and its arguments, the usual spelling first."""

    name: tuple[str, ...]
    arguments: tuple[str, ...]
    id: str = ""
    """The key of an id, where the model writes one."""

    def __post_init__(self) -> None:
        if not (self.name and self.arguments):
            raise ValueError("name and arguments each need a key")


class Tags(Block, frozen=True):
    """Arguments as tagged pairs. Strings are raw and other values JSON; the schema or `{type}` tells which is which."""

    open: Pattern
    close: Marker
    string_type: str = ""
    """The value that `{type}` has for a string."""
    other_types: tuple[str, ...] = ()
    quote: Region | None = None
    """Optional markup just inside the tags, around a string that has markup in it."""
    escapes: dict[str, str] = {}
    """Characters that a key cannot hold, each with what stands for it."""

    def __post_init__(self) -> None:
        if "key" not in self.open.fields or not self.open.head:
            raise ValueError("open needs fixed text and then {key}")
        if (self.string_type or self.other_types) and not (self.is_typed and "type" in self.open.fields):
            raise ValueError("string_type, other_types and {type} in open need each other")

    @property
    def is_typed(self) -> bool:
        """Whether the tags themselves say which values are strings."""
        return bool(self.string_type and self.other_types)

    def spell_key(self, key: str) -> str:
        """Return a key as the model writes it, with `escapes` applied."""
        return "".join(self.escapes.get(character, character) for character in key)

    def read_key(self, text: str) -> str:
        """Return the key that `text` spells, with `escapes` undone."""
        for character, spelling in reversed(self.escapes.items()):
            text = text.replace(spelling, character)
        return text


class Elements(Block, frozen=True):
    """Arguments as nested tags, each named by its key. Only the schema tells their types."""

    open: Pattern
    close: Pattern
    item: str
    """The key of each member of an array."""

    def __post_init__(self) -> None:
        if not all(tag.head and tag.fields == ("key",) for tag in (self.open, self.close)):
            raise ValueError("open and close each need fixed text and then {key}")

    @cached_property
    def closing(self) -> Marker:
        """The text with which every closing tag begins."""
        return Marker(self.close.before_fields)


class Literals(Block, frozen=True):
    """Values as Python writes them or as JSON, with keys that need no quotes."""

    open: str = "{"
    assign: str = ":"
    close: str = "}"
    """`open`, `assign` and `close` punctuate the arguments themselves. Objects inside them have braces and colons."""
    raw_quote: Marker | None = None
    """The quote around a string that has no escapes."""

    def __post_init__(self) -> None:
        if {len(mark.strip()) for mark in (self.open, self.assign, self.close)} != {1}:
            raise ValueError("open, assign and close are one character each")


class Calls(Block, frozen=True):
    """One syntax for tool calls, in which a call is `open`, a body and `close`.

    The body is a JSON object of arguments, unless a block says otherwise.
    """

    bare: bool = False
    """Whether the opener is ordinary text, such as a bracket, so that it announces no call by itself."""
    section: Section = Section()
    open: Pattern = _NOTHING
    members: Members | None = None
    tags: Tags | None = None
    elements: Elements | None = None
    literals: Literals | None = None
    """The syntax of arguments as literals or, beside `tags`, of the values that are not strings."""
    code: tuple[str, ...] = ()
    """Tools whose one argument may be written bare, as the rest of the turn."""
    close: Pattern = _NOTHING
    history_id: str = ""
    """The id that the model expects to see on a past call, from `{name}` and `{index}`."""

    def __post_init__(self) -> None:
        if ("name" in self.open.fields) == (self.members is not None) and (self.members or not self.code):
            raise ValueError("the tool's name must come from either {name} in open, or members")
        bodies = [body for body in (self.members, self.elements, self.tags or self.literals) if body]
        if len(bodies) > 1:
            raise ValueError("members, elements and tags or literals exclude each other")
        if not ((self.section.open or self.open).head or self._is_lone_object):
            raise ValueError("calls must begin with fixed text, in section.open or open")

    @property
    def is_bare(self) -> bool:
        """Whether no markup comes before a call, so that it looks like prose or code."""
        return self.bare or self._is_lone_object

    @property
    def _is_lone_object(self) -> bool:
        return bool(self.members) and not (self.section.open or self.open)

    @property
    def has_json_arguments(self) -> bool:
        return not (self.tags or self.elements or self.literals)

    @cached_property
    def opening(self) -> tuple[str, ...]:
        """The fixed words with which the first call begins."""
        words = self.section.open.head + (() if self.section.open.fields else self.open.head)
        return (*words, "{") if self.members and not (self.section.open.fields or self.open.fields) else words

    @cached_property
    def trigger(self) -> Marker:
        """The marker that announces, in the middle of free text, that a call may follow."""
        if self.is_bare:
            return Marker.after_newline(self.opening[:1])
        return Marker((self.section.open or self.open).lead + self.opening[0])


class Channels(Block, frozen=True, kw_only=True):
    """A turn as messages: a header, `body`, text, `end`. The header is read whole, and selects the field."""

    start: Marker
    """The marker that begins each message. That of the first is usually in the prompt."""
    header: tuple[str, ...] = ()
    """The other words that a header can begin with. Without any, it can begin with anything."""
    body: Marker
    """The marker between a header and its text. Where each kind of message has its own, they are listed here, and the
    headers below end with them.
    """
    end: Marker
    reasoning: str
    """The text that, in a header, makes the message reasoning."""
    recipient: str = ""
    """The text that, in a header, comes before a tool's name and makes the message a call."""
    answer: str
    """The header of the final answer."""
    calls: tuple[str, ...]
    """Each header that a grammar allows for a call to `{name}`. The parser takes any with the recipient."""
    preambles: tuple[str, ...] = ()
    """The headers of content that comes before a call."""
    labels: tuple[str, ...] = ()
    """The words that may end the header of an answer or a call."""

    @cached_property
    def openers(self) -> tuple[str, ...]:
        """The markup with which a header can begin, `start` aside."""
        return tuple(filter(is_markup, self.header or self.body.words))

    def before_text(self, header: str) -> str:
        """Return `header` with the `body` marker after it, unless it already ends with one."""
        return header if header.endswith(self.body.words) else header + self.body.text
