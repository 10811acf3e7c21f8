"""What happens during one answer. A whole answer is these events, folded.

Calls never overlap: `CallArguments` and `CallEnded` belong to the latest `CallStarted`.
A call with no `CallEnded` was cut off.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from enum import StrEnum
from itertools import groupby
from typing import Any, Literal

import msgspec

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class Repair(StrEnum):
    """Each way in which the gateway departs from what it was given. docs/answers.md explains them."""

    ANSWER_IN_REASONING = "answer_in_reasoning"
    CALL_IN_REASONING = "call_in_reasoning"
    CUT_OFF_CALL = "cut_off_call"
    DOUBLED_OPENER = "doubled_opener"
    ENCODED_ARGUMENTS = "encoded_arguments"
    FENCED_CALL = "fenced_call"
    HISTORY_ARGUMENTS = "history_arguments"
    HISTORY_ID = "history_id"
    HISTORY_NAME = "history_name"
    HISTORY_ROLES = "history_roles"
    LONE_SURROGATE = "lone_surrogate"
    MISSING_CLOSER = "missing_closer"
    MISSING_OPENER = "missing_opener"
    MISSPELT_MARKUP = "misspelt_markup"
    NOISY_HEADER = "noisy_header"
    OTHER_SYNTAX = "other_syntax"
    QUALIFIED_NAME = "qualified_name"
    REPEATED_ARGUMENT = "repeated_argument"
    REQUOTED_VALUE = "requoted_value"
    STRAY_CLOSER = "stray_closer"
    SURPLUS_CALL = "surplus_call"
    TEXT_AFTER_CALLS = "text_after_calls"
    TEXT_AROUND_JSON = "text_around_json"
    UNESCAPED_CONTROL = "unescaped_control"
    WITHHELD_CALL = "withheld_call"
    WRAPPED_ARGUMENTS = "wrapped_arguments"

    CONTROL_TEXT = "control_text"  # docs/llama-server.md

    # Of a value under a schema: docs/limits.md
    FALSE_NULL = "false_null"
    GUIDED_VALUE = "guided_value"
    RESPELT_VALUE = "respelt_value"

    # Of an agent's conversation: docs/agents.md, docs/conversations.md and docs/recovery.md
    DROPPED_MESSAGES = "dropped_messages"
    NO_ANSWER = "no_answer"
    REASONING_LOOP = "reasoning_loop"
    RESTORED_REASONING = "restored_reasoning"
    UNAVAILABLE_TOOL = "unavailable_tool"
    UNREADABLE_PART = "unreadable_part"

    # Of a backend's chat route: docs/relay.md
    CALL_FORMAT = "call_format"
    DOUBLED_FIRST_TOKEN = "doubled_first_token"
    FINISH_REASON = "finish_reason"
    FIRST_TOKEN_RUN = "first_token_run"
    LEAKED_CALL = "leaked_call"
    LEAKED_REASONING = "leaked_reasoning"
    LOST_ANSWER = "lost_answer"
    REFUSED_FIELD = "refused_field"
    REPEATED_CALL = "repeated_call"
    REPEATED_TEXT = "repeated_text"
    RESTARTED_ANSWER = "restarted_answer"
    UNDECLARED_CALL = "undeclared_call"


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
    """llama.cpp's `prompt_progress` and `timings` so far, for a client that asked for them."""

    fields: dict[str, Any]


class Finished(_Event, frozen=True):
    """The answer has ended. This is the last event of a choice."""

    reason: FinishReason
    usage: Usage
    timings: dict[str, Any] | None = None
    """The timings as llama.cpp reports them."""
    stop: str | None = None
    """The stop string that ended the answer."""


Event = Reasoning | Content | CallStarted | CallArguments | CallEnded | CallBroken | Repaired | Progress | Finished
TEXTS = (Reasoning, Content, CallArguments)
"""The events that are only a further piece of text."""
Note = Callable[[Repair], None]
"""A function that is told of each repair that is made."""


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
