"""An answer as a list of blocks that never overlap, which is how Responses and Messages both see it."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from proxy.core.buffers import text_buffer
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Event, Finished, Reasoning
from proxy.core.turn import Json

Kind = Literal["reasoning", "text", "call"]
Step = Literal["open", "add", "close"]

TEXT, NUMBER = msgspec.Raw(b"%b"), msgspec.Raw(b"%d")
"""In an event, these make its frame a template for the next pieces of the block."""

_EVENTS: dict[Kind, type] = {"reasoning": Reasoning, "text": Content, "call": CallArguments}
encode = msgspec.json.Encoder().encode


class OutputBlock:
    """One unbroken run of reasoning, of text, or of a call's arguments."""

    def __init__(self, index: int, kind: Kind, name: str) -> None:
        self.index = index
        self.kind = kind
        self.name = name
        """The tool's name, if the block is a call."""
        self.logprobs: list[Json] = []
        self.last: tuple[str, tuple[Json, ...]] = "", ()
        """The piece of text that was added last, with its logprobs."""
        self.is_cut = False
        self._text = text_buffer()
        self.write = self._text.write

    @property
    def text(self) -> str:
        return self._text.getvalue()


class OutputBlocks:
    """The blocks of one answer, built from its events as they arrive."""

    def __init__(self, shows_reasoning: bool, has_logprobs: bool = False) -> None:
        self._has_logprobs = has_logprobs
        self.all: list[OutputBlock] = []
        self.finished: Finished | None = None
        self._shows_reasoning = shows_reasoning
        self._open: OutputBlock | None = None
        self._continuation: type | None = None  # the kind of event that only adds to the open block

    def extend(self, events: list[Event]) -> str:
        """Add a lone piece of text to the open block, and return it.

        For any other batch, return "" and leave the events to `steps`.
        """
        if len(events) == 1 and type(event := events[0]) is self._continuation and (block := self._open):
            text: str = event.text  # type: ignore[union-attr]
            block.write(text)
            return text
        return ""

    def steps(self, events: list[Event]) -> Iterator[tuple[Step, OutputBlock]]:
        """Apply the events, and yield each step with its block. An `add` refers to the block's `last` piece."""
        for event in events:
            match event:
                case Content(text, logprobs=logprobs):
                    yield from self._add("text", text, logprobs)
                case Reasoning(text) if self._shows_reasoning:
                    yield from self._add("reasoning", text)
                case CallArguments(text):
                    yield from self._add("call", text)
                case CallStarted(name):
                    yield from self._begin("call", name)
                case CallEnded():
                    yield from self._close()
                case Finished(reason):
                    self.finished = event
                    yield from self._close(is_cut=reason in ("length", "content_filter"))

    def _add(self, kind: Kind, text: str, logprobs: tuple[Json, ...] = ()) -> Iterator[tuple[Step, OutputBlock]]:
        if not self._open or self._open.kind != kind:
            yield from self._begin(kind)
        block = self.all[-1]
        block.write(text)
        block.logprobs += logprobs
        block.last = text, logprobs
        self._continuation = None if self._has_logprobs else _EVENTS[kind]
        yield "add", block

    def _begin(self, kind: Kind, name: str = "") -> Iterator[tuple[Step, OutputBlock]]:
        yield from self._close(is_cut=self._open is not None and self._open.kind == "call")  # it has had no end
        self._open = OutputBlock(len(self.all), kind, name)
        self.all.append(self._open)
        yield "open", self._open

    def _close(self, is_cut: bool = False) -> Iterator[tuple[Step, OutputBlock]]:
        block, self._open, self._continuation = self._open, None, None
        if block:
            block.is_cut = is_cut
            yield "close", block


def named_frame(event: Json) -> bytes:
    """Encode an event as an SSE frame that is named after the event's type."""
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event))
