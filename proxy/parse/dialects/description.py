"""What a dialect file says: one model family's output syntax, made of the blocks in `blocks.py`.

Output is laid out either as *regions* (reasoning, content and calls between markers) or as *channels*
(messages whose headers say what they hold).
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import Any

import msgspec

from proxy.parse.dialects.blocks import Block, Calls, Channels, Detect, Region, Wrapper
from proxy.parse.dialects.markup import Marker, Pattern, is_markup, tokens_in


class Start(Enum):
    """The part of its turn in which the end of the prompt leaves the model."""

    UNDECIDED = auto()
    UNPROMPTED = auto()
    """The template knows no reasoning. If the model opens some, that is read, but no grammar offers it."""
    REASONING = auto()
    CONTENT = auto()
    """The prompt ends after reasoning that was closed."""
    MID_ANSWER = auto()
    """The prompt holds the beginning of the answer, so no opener can follow."""


class Variant(Block, frozen=True):
    """The call syntax that a request chooses through the template's variables."""

    when: dict[str, str]
    calls: Calls


class Dialect(Block, frozen=True):
    """One model family's output syntax, which drives the parser, the grammar and the tokens to preserve."""

    name: str
    detect: Detect
    reasoning: Region | None = None
    content: Wrapper | None = None
    calls: Calls | None = None
    """The syntax of calls or, beside `channels`, of the body of a message that is a call."""
    siblings: tuple[Calls, ...] = ()
    """Call syntaxes that the model slips into."""
    variants: tuple[Variant, ...] = ()
    channels: Channels | None = None
    prompted: str = ""
    """The beginning of the turn's first markup, where the prompt ends with it."""
    end: Marker | None = None
    """The marker that the model may write after its answer or its calls."""
    preserve: tuple[str, ...] = ()
    """Control tokens that the backend must print, beyond the markers and words above."""
    efforts: dict[str, str] = {}
    """Reasoning efforts that the template does not know, and the nearest that it does."""
    effort_variable: str = "reasoning_effort"
    text_part: dict[str, str] | None = None
    """The members of a content part, where the template takes a user's text only as such a part."""

    def __post_init__(self) -> None:
        if self.channels and (self.reasoning or self.content or self.prompted):
            raise ValueError("channels excludes reasoning, content and prompted")
        if (self.siblings or self.variants) and not self.calls:
            raise ValueError("siblings and variants need calls")

    @property
    def has_calls(self) -> bool:
        return bool(self.calls or self.channels)

    def under(self, variables: Mapping[str, Any]) -> "Dialect":
        """Return this dialect, with the call syntax that the template's variables choose."""
        for variant, dialect in zip(self.variants, self._variants, strict=True):
            if all(variables.get(name) == value for name, value in variant.when.items()):
                return dialect
        return self

    @cached_property
    def _variants(self) -> list["Dialect"]:
        return [msgspec.structs.replace(self, calls=variant.calls) for variant in self.variants]

    # What the parser looks for

    @cached_property
    def syntaxes(self) -> tuple[Calls, ...]:
        """The dialect's own call syntax, then its siblings."""
        return (self.calls, *self.siblings) if self.calls else ()

    @cached_property
    def triggers(self) -> tuple[Marker, ...]:
        """The markers at which a call may begin: its opener, a sibling's, or a later word if the opener is missing."""
        if not self.calls:
            return ()
        own = self.calls.trigger
        words = dict.fromkeys(
            word
            for syntax in self.syntaxes
            for before, word in pairwise((">", *syntax.opening))
            if before[-1] in ">][" and word != own.text.strip()
        )
        tags = [own.lead + word for word in words if is_markup(word)]
        ordinary = [word for word in words if not is_markup(word)]
        return (
            own,
            *([Marker(*tags)] if tags else ()),
            *([Marker.after_newline(ordinary, own.lead)] if ordinary else ()),
        )

    @cached_property
    def closing_tags(self) -> tuple[str, ...]:
        """The tags that close calls, in any of the syntaxes."""
        closers = (closer for syntax in self.syntaxes for closer in (syntax.close, syntax.section.close))
        return tuple({word for closer in closers if all(tag[0] == "<" for tag in closer.tags) for word in closer.tags})

    @cached_property
    def trailers(self) -> tuple[str, ...]:
        """All the words that may stand between the last call and the end of the turn."""
        markers = (self.end, self.content and self.content.close, self.channels and self.channels.end)
        return tuple(word for marker in markers if marker for word in marker.words)

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """Every string that the parser needs to see, should the vocabulary hide it as a control token."""
        words = [word for mark in self._marks() if mark for word in mark.words]
        return tuple(dict.fromkeys([*words, *tokens_in(" ".join(words)), *self.preserve]))

    def _marks(self) -> Iterator[Marker | Pattern | None]:
        for calls in self.syntaxes:
            yield from (calls.section.open, calls.section.separator, calls.section.close, calls.open, calls.close)
            yield calls.literals.raw_quote if calls.literals else None
        for pair in (self.reasoning, self.content, *(calls.tags or calls.elements for calls in self.syntaxes)):
            yield from (pair.open, pair.close) if pair else ()
        if channels := self.channels:
            yield from (channels.body, channels.end, Pattern(" ".join((channels.start.text, *channels.header))))

    # Telltales: markup by which the text of an unknown model shows itself to be in this dialect. Prose has none.

    @property
    def telltale_openers(self) -> tuple[str, ...]:
        """The markup that opens reasoning, at the very beginning of an answer."""
        if channels := self.channels:
            openers = channels.openers or (channels.before_text(channels.reasoning).strip(),)
            return *openers, *filter(is_markup, channels.start.words)
        return tuple(filter(is_markup, self.reasoning.open.words)) if self.reasoning else ()

    @property
    def telltale_closers(self) -> tuple[str, ...]:
        """The markup that closes reasoning which the prompt may have opened."""
        return tuple(filter(is_markup, self.reasoning.close.words)) if self.reasoning else ()

    @cached_property
    def telltale_calls(self) -> tuple[Marker, ...]:
        """The markup that opens a call."""
        if self.channels or not self.calls or not is_markup(word := self.calls.opening[0]):
            return ()
        if word[-1] in ">]=":
            return (self.calls.trigger,)
        return (Marker((self.calls.section.open or self.calls.open).before_fields),)  # not half a tag

    # Between the prompt and the model's text

    def start_after(self, prompt: str) -> Start:
        """Return where `prompt` leaves the model.

        Only the very end counts: a marker anywhere else may be a user's text or an earlier turn.
        """
        if self.reasoning:
            tail = prompt[-256:].rstrip()
            if tail.endswith(self.reasoning.close.words):
                return Start.CONTENT
            if tail.endswith(self.reasoning.open.words):
                return Start.REASONING
        return Start.UNDECIDED

    def reasoning_prefix(self, start: Start) -> str | None:
        """Return the text that leads from `start` to the first character of reasoning, or None if there is no way."""
        if start is not Start.UNDECIDED:
            return "" if start is Start.REASONING else None
        if self.channels:
            return self.channels.before_text(self.channels.reasoning)
        return self.reasoning.open.text if self.reasoning else None

    def end_of_reasoning(self) -> str:
        """Return the text with which the model would stop thinking, still free to answer or to call a tool."""
        if self.channels:
            return self.channels.end.text + self.channels.start.text
        return self.reasoning.close.text if self.reasoning else ""

    def answer_prefix(self, start: Start) -> str:
        """Return the text that leads from `start` to the first character of the answer."""
        closer = self.end_of_reasoning() if start is Start.REASONING else ""
        if self.channels:
            return closer + self.channels.before_text(self.channels.answer)
        opener = self.content.open.text if self.content and self.content.always else ""
        return closer + opener.removeprefix(self.prompted)
