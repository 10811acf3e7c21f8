"""What happens during one answer. A whole answer is these events, folded.

Calls never overlap: `CallArguments` and `CallEnded` belong to the latest `CallStarted`.
A call with no `CallEnded` was cut off.
"""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from itertools import groupby
from typing import Any, Literal

import msgspec

from proxy.core.repairs import Repair

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that an answer has cost."""

    prompt: int = 0
    cached: int = 0
    completion: int = 0
    reasoning: int = 0
    """The part of `completion` that was reasoning."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class _Event(msgspec.Struct, frozen=True, gc=False):
    """The base of all events. One is made for each token, and a dataclass would take ten times as long."""


class Reasoning(_Event, frozen=True):
    """The next piece of the model's reasoning."""

    text: str


class Content(_Event, frozen=True):
    """The next piece of the answer's text."""

    text: str
    offset: int = 0
    """Where the text begins in the model's raw output. It is not compared."""
    logprobs: tuple[dict[str, Any], ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and (self.text, self.logprobs) == (other.text, other.logprobs)

    __ne__ = object.__ne__

    def __hash__(self) -> int:
        return hash(self.text)


class CallStarted(_Event, frozen=True):
    """The model has begun a call to a tool."""

    name: str


class CallArguments(_Event, frozen=True):
    """The next piece of one JSON object."""

    text: str


class CallEnded(_Event, frozen=True):
    """The latest call is complete."""


class CallBroken(_Event, frozen=True):
    """A call to a declared tool turned out to be malformed. Unless some of it was `sent`, its text follows."""

    name: str
    sent: bool


class Repaired(_Event, frozen=True):
    """The gateway has made a repair, which is counted and not sent."""

    kind: Repair


class Progress(_Event, frozen=True):
    """A server's own reports of its work so far, for a client that asked for them."""

    fields: dict[str, Any]

    def __hash__(self) -> int:
        return hash(frozenset(self.fields))


class Finished(_Event, frozen=True):
    """The answer has ended. This is the last event of a choice."""

    reason: FinishReason
    usage: Usage
    timings: dict[str, Any] | None = None
    """The timings as llama.cpp reports them."""
    stop: str | None = None
    """The stop string that ended the answer."""
    is_context_full: bool = False
    """Whether the reason `length` is the context's, and not a limit on the answer."""

    def __hash__(self) -> int:
        return hash((self.reason, self.usage, self.stop))


Event = Reasoning | Content | CallStarted | CallArguments | CallEnded | CallBroken | Repaired | Progress | Finished
TEXTS = (Reasoning, Content, CallArguments)
"""The events that are only a further piece of text."""


def joined(events: Iterable[Event]) -> Iterator[Event]:
    """Yield the events with each run of one kind of text as a single event."""
    for kind, group in groupby(events, type):
        if kind not in TEXTS:
            yield from group
            continue
        run: list[Any] = list(group)
        fields: dict[str, Any] = {"text": "".join([event.text for event in run])}
        if kind is Content:
            fields["logprobs"] = tuple(token for event in run for token in event.logprobs)
        yield msgspec.structs.replace(run[0], **fields)
