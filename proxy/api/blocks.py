"""An answer as a list of blocks that never overlap, which is how Responses and Messages both see it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from proxy.events import CallArguments, CallEnded, CallStarted, Content, Event, Finished, Reasoning
from proxy.turn import Json

Kind = Literal["reasoning", "text", "call"]
Step = Literal["open", "add", "close"]

_encode = msgspec.json.Encoder().encode


@dataclass(slots=True)
class Block:
    index: int
    kind: Kind
    name: str = ""
    """Of the tool."""
    parts: list[str] = field(default_factory=list)
    logprobs: list[tuple[Json, ...]] = field(default_factory=list)
    """For each part."""
    is_cut: bool = False

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Blocks:
    def __init__(self, shows_reasoning: bool) -> None:
        self.all: list[Block] = []
        self.finished: Finished | None = None
        self._shows_reasoning = shows_reasoning
        self._open: Block | None = None

    def steps(self, events: list[Event]) -> Iterator[tuple[Step, Block]]:
        """`add` is of the block's last part."""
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

    def _add(self, kind: Kind, text: str, logprobs: tuple[Json, ...] = ()) -> Iterator[tuple[Step, Block]]:
        if not self._open or self._open.kind != kind:
            yield from self._begin(kind)
        block = self.all[-1]
        block.parts.append(text)
        block.logprobs.append(logprobs)
        yield "add", block

    def _begin(self, kind: Kind, name: str = "") -> Iterator[tuple[Step, Block]]:
        yield from self._close(is_cut=self._open is not None and self._open.kind == "call")  # it has had no end
        self._open = Block(len(self.all), kind, name)
        self.all.append(self._open)
        yield "open", self._open

    def _close(self, is_cut: bool = False) -> Iterator[tuple[Step, Block]]:
        block, self._open = self._open, None
        if block:
            block.is_cut = is_cut
            yield "close", block


def named_frame(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), _encode(event))
