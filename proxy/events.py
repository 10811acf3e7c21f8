"""What happens during one answer. A whole answer is these events, folded.

Calls never overlap: `CallArguments` and `CallEnded` belong to the latest `CallStarted`.
A call with no `CallEnded` was cut off.
"""

from dataclasses import astuple, dataclass, field
from enum import StrEnum
from typing import Any, Literal

FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]


class Repair(StrEnum):
    """Each way in which the gateway departs from what it was given. docs/answers.md explains them."""

    ANSWER_IN_REASONING = "answer_in_reasoning"
    CALL_IN_REASONING = "call_in_reasoning"
    CUT_OFF_CALL = "cut_off_call"
    DOUBLED_OPENER = "doubled_opener"
    ENCODED_ARGUMENTS = "encoded_arguments"
    HISTORY_ARGUMENTS = "history_arguments"
    HISTORY_ID = "history_id"
    HISTORY_ROLES = "history_roles"
    MISSING_CLOSER = "missing_closer"
    MISSING_OPENER = "missing_opener"
    NOISY_HEADER = "noisy_header"
    OTHER_SYNTAX = "other_syntax"
    STRAY_CLOSER = "stray_closer"
    SURPLUS_CALL = "surplus_call"
    TEXT_AROUND_JSON = "text_around_json"
    UNESCAPED_CONTROL = "unescaped_control"

    CONTROL_TEXT = "control_text"  # docs/llama-server.md

    # Of a backend's chat route: docs/relay.md
    CALL_FORMAT = "call_format"
    DOUBLED_FIRST_TOKEN = "doubled_first_token"
    FINISH_REASON = "finish_reason"
    FIRST_TOKEN_RUN = "first_token_run"
    LEAKED_CALL = "leaked_call"
    LEAKED_REASONING = "leaked_reasoning"
    LOST_ANSWER = "lost_answer"
    REPEATED_CALL = "repeated_call"
    REPEATED_TEXT = "repeated_text"
    RESTARTED_ANSWER = "restarted_answer"
    UNDECLARED_CALL = "undeclared_call"


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int = 0
    cached: int = 0
    completion: int = 0
    reasoning: int = 0
    """Of the completion."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class Content:
    text: str
    offset: int = field(default=0, compare=False, repr=False)
    """Where the text begins in the model's raw output."""
    logprobs: tuple[dict[str, Any], ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class CallStarted:
    name: str


@dataclass(frozen=True, slots=True)
class CallArguments:
    """The next piece of one JSON object."""

    text: str


@dataclass(frozen=True, slots=True)
class CallEnded:
    pass


@dataclass(frozen=True, slots=True)
class CallBroken:
    """A call to a declared tool turned out to be malformed. Unless some of it was `sent`, its text follows."""

    name: str
    sent: bool


@dataclass(frozen=True, slots=True)
class Repaired:
    kind: Repair


@dataclass(frozen=True, slots=True)
class Progress:
    """llama.cpp's `prompt_progress` and `timings` so far, for a client that asked for them."""

    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Finished:
    reason: FinishReason
    usage: Usage
    timings: dict[str, Any] | None = None
    """llama.cpp's own, unchanged."""
    stop: str | None = None
    """The stop string that ended the answer."""


Event = Reasoning | Content | CallStarted | CallArguments | CallEnded | CallBroken | Repaired | Progress | Finished
