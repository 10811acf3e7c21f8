"""The interface of a server that takes a finished prompt, and gives back the model's text as it was written."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from proxy.backends.templates import Templates
from proxy.core.turn import Json, Turn
from proxy.prompt.control_text import ControlText
from proxy.transport.server import BackendClient

R = TypeVar("R")

Spelled = list[str | int]
"""A prompt in parts: text, in which special tokens count, and token ids."""


class Piece(msgspec.Struct, gc=False):
    """One event of a raw stream: a token's text, progress on the prompt, or the end. The names are llama.cpp's."""

    content: str = ""
    stop: bool = False
    stop_type: str = ""
    tokens_predicted: int = 0
    tokens_evaluated: int = 0
    timings: Json | None = None
    prompt_progress: Json | None = None
    completion_probabilities: list[Json] | None = None
    error: Any = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RawRequest:
    """One request for raw text. Of the turn, only the sampling and the log probabilities still matter."""

    turn: Turn
    prompt: str | Spelled
    grammar: str | None
    markers: Sequence[str]
    """The control tokens that must show in the text."""
    max_tokens: int | None
    may_hang_up: bool
    """Whether the gateway may end the answer itself, and so needs the counts before the last event."""


@dataclass(frozen=True)
class RawRoute(ABC):
    """The way to one model's raw text. Its methods raise GatewayError."""

    templates: Templates
    control_text: ControlText

    @abstractmethod
    async def spell(self, client: BackendClient, prompt: str, mark: str) -> Spelled:
        """Return the prompt with token ids in place of each stretch that holds `mark`, so that it stays text."""

    @abstractmethod
    async def count(self, client: BackendClient, prompt: str | Spelled) -> int:
        """Return the number of tokens in a prompt."""

    @abstractmethod
    def body(self, request: RawRequest) -> Json:
        """Return what `complete` is to send."""

    @abstractmethod
    def complete(
        self, client: BackendClient, body: Json, handle: Callable[[list[Piece]], R | None]
    ) -> AsyncGenerator[R]:
        """Stream the model's text through `handle`, as `BackendClient.stream` does."""
