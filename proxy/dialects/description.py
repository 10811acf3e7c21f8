"""What a dialect file says: one model family's output syntax, as building blocks.

Output is laid out either as *regions* (reasoning, content and calls between markers) or as *channels*
(messages whose headers say what they hold). docs/dialects.md describes each block for authors.
"""

from enum import Enum, auto
from functools import cached_property

import msgspec

from proxy.dialects.markup import Marker, Pattern

_NOTHING = Pattern("")


class Start(Enum):
    """Where the end of the prompt leaves the model."""

    UNDECIDED = auto()
    UNPROMPTED = auto()
    """The template knows no reasoning. The model may still open some, but no opener is due."""
    REASONING = auto()
    CONTENT = auto()
    """After reasoning that was closed."""
    MID_ANSWER = auto()
    """The prompt holds the beginning of the answer, so no opener can follow."""


class _Block(msgspec.Struct, frozen=True, eq=False, kw_only=True, forbid_unknown_fields=True, dict=True):
    pass


class Detect(_Block, frozen=True):
    """Substrings of the chat template's source."""

    all: tuple[str, ...] = ()
    none: tuple[str, ...] = ()
    rank: int = 0
    """Of the dialects that match, the highest wins."""

    def matches(self, template: str) -> bool:
        return all(text in template for text in self.all) and not any(text in template for text in self.none)


class Region(_Block, frozen=True):
    open: Marker
    close: Marker


class Section(_Block, frozen=True):
    """The envelope around all the calls of a turn."""

    open: Pattern = _NOTHING
    separator: Pattern = _NOTHING
    close: Pattern = _NOTHING


class Members(_Block, frozen=True):
    """A call that is one JSON object: the keys of its name and its arguments, the usual spelling first."""

    name: tuple[str, ...]
    arguments: tuple[str, ...]


class Tags(_Block, frozen=True):
    """Arguments as tagged pairs. Strings are raw, other values JSON, and only the schema tells which is which."""

    open: Pattern
    close: Marker

    def __post_init__(self) -> None:
        if "key" not in self.open.fields or not isinstance(self.open.parts[0], str):
            raise ValueError("open needs fixed text and then {key}")


class Calls(_Block, frozen=True):
    """A call is `open`, a body and `close`. The body is a JSON object of arguments, unless a block says otherwise."""

    section: Section = Section()
    open: Pattern = _NOTHING
    members: Members | None = None
    tags: Tags | None = None
    close: Pattern = _NOTHING
    history_id: str = ""
    """The id that the model expects to see on a past call, from `{name}` and `{index}`."""

    def __post_init__(self) -> None:
        if ("name" in self.open.fields) == (self.members is not None):
            raise ValueError("the tool's name must come from either {name} in open, or members")
        if self.members and self.tags:
            raise ValueError("members and tags exclude each other")
        if not (first := self.section.open or self.open) or not isinstance(first.parts[0], str):
            raise ValueError("calls must begin with fixed text, in section.open or open")

    @cached_property
    def trigger(self) -> Marker:
        """What announces, in the middle of free text, that a call may follow."""
        first = self.section.open or self.open
        return Marker(first.lead + first.words[0])


class Channels(_Block, frozen=True):
    """A turn as messages: a header, `body`, text, `end`. The header is read whole, and selects the field."""

    start: Marker
    """Begins each message but the first, whose start is in the prompt."""
    header: tuple[str, ...]
    """What else a header can begin with."""
    body: Marker
    end: Marker
    reasoning: str
    """In a header, makes the message reasoning."""
    recipient: str
    """In a header, comes before a tool's name and makes the message a call."""
    answer: str
    """The header of the final answer."""
    calls: tuple[str, ...]
    """Each header that a grammar allows for a call to `{name}`. The parser takes any with the recipient."""
    preambles: tuple[str, ...] = ()
    """The headers of content that comes before a call."""
    labels: tuple[str, ...] = ()
    """What may end the header of an answer or a call."""


class Dialect(_Block, frozen=True):
    name: str
    detect: Detect
    reasoning: Region | None = None
    content: Region | None = None
    calls: Calls | None = None
    channels: Channels | None = None
    preserve: tuple[str, ...] = ()
    """Control tokens that the backend must print, beyond the markers and words above."""
    efforts: dict[str, str] = {}
    """Reasoning efforts that the template does not know, and the nearest that it does."""

    def __post_init__(self) -> None:
        if self.channels and (self.reasoning or self.content or self.calls):
            raise ValueError("channels excludes reasoning, content and calls")

    @property
    def has_calls(self) -> bool:
        return bool(self.calls or self.channels)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """Every string that the parser needs to see, should the vocabulary hide it as a control token."""
        marks: list[Marker | Pattern] = []
        for region in filter(None, (self.reasoning, self.content, self.calls and self.calls.tags)):
            marks += region.open, region.close
        if calls := self.calls:
            marks += calls.section.open, calls.section.separator, calls.section.close, calls.open, calls.close
        if channels := self.channels:
            marks += channels.body, channels.end, Pattern(" ".join((channels.start.text, *channels.header)))
        return tuple(dict.fromkeys([*(word for mark in marks for word in mark.words), *self.preserve]))

    # Telltales: markup by which the text of an unknown model shows itself to be in this dialect. Prose has none.

    @property
    def telltale_openers(self) -> tuple[str, ...]:
        """Of reasoning, at the very beginning of an answer."""
        if self.channels:
            return self.channels.header[0], self.channels.start.words[0]
        return self.reasoning.open.words if self.reasoning else ()

    @property
    def telltale_closers(self) -> tuple[str, ...]:
        """Of reasoning that the prompt may have opened."""
        return self.reasoning.close.words if self.reasoning else ()

    @property
    def telltale_calls(self) -> tuple[Marker, ...]:
        return (self.calls.trigger,) if self.calls else ()

    def start_after(self, prompt: str) -> Start:
        """Only the very end counts: a marker anywhere else may be a user's text or an earlier turn."""
        if self.reasoning:
            tail = prompt[-256:].rstrip()
            if tail.endswith(self.reasoning.close.words):
                return Start.CONTENT
            if tail.endswith(self.reasoning.open.words):
                return Start.REASONING
        return Start.UNDECIDED

    def end_of_reasoning(self) -> str:
        """The text with which the model would stop thinking, still free to answer or to call a tool."""
        if self.channels:
            return self.channels.end.text + self.channels.start.text
        return self.reasoning.close.text if self.reasoning else ""

    def way_to_answer(self, start: Start) -> str:
        """The text that leads from `start` to the first character of the answer."""
        closer = self.end_of_reasoning() if start is Start.REASONING else ""
        return closer + (self.channels.answer + self.channels.body.text if self.channels else "")
